/*
 * fanwire run -n 4 -- ./checkpoint: members send each other coins. At a checkpoint none is
 * in flight, so what all have sent adds up to what all have received.
 */
#include <fanwire/fanwire.h>
#include <stdio.h>
#include <stdlib.h>

static unsigned long sent, received;

static void check(fanwire_status status)
{
    if (status) {
        fprintf(stderr, "%s\n", fanwire_last_error());
        exit(1);
    }
}

static void on_coin(void *, uint32_t, const void *, size_t)
{
    received++;
}

int main(void)
{
    fanwire_config *config = fanwire_config_new();
    fanwire_context *context;
    uint32_t rank;

    fanwire_config_set_message_handler(config, on_coin, NULL);
    check(fanwire_open(config, &context));
    fanwire_config_free(config);
    rank = fanwire_rank(context);
    for (int step = 1; step <= 3; step++) {
        for (uint32_t i = 0; i < 1000 * (rank + 1); i++, sent++)
            check(fanwire_send(context, i % fanwire_size(context), "$", 1));
        check(fanwire_drain_all(context, NULL, 0, NULL, NULL));
        printf("checkpoint %d: rank %u sent %lu received %lu\n", step, rank, sent, received);
        fanwire_restart(context);
    }
    check(fanwire_close(context));
}

/* fanwire run -n 4 -- ./event_loop: a token goes round, driven by the program's own epoll loop. */
#include <fanwire/fanwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

enum { LAPS = 100 };

static fanwire_context *context;
static unsigned laps;

static void check(fanwire_status status)
{
    if (status) {
        fprintf(stderr, "%s\n", fanwire_last_error());
        exit(1);
    }
}

static void pass_on(void)
{
    check(fanwire_send(context, (fanwire_rank(context) + 1) % fanwire_size(context), "", 0));
}

static void on_token(void *, uint32_t, const void *, size_t)
{
    if (++laps < LAPS || fanwire_rank(context) != 0)
        pass_on();
}

int main(void)
{
    fanwire_config *config = fanwire_config_new();
    struct epoll_event event = {.events = EPOLLIN};
    int epoll = epoll_create1(EPOLL_CLOEXEC);

    check(fanwire_config_set(config, "progress", "manual"));
    fanwire_config_set_message_handler(config, on_token, NULL);
    check(fanwire_open(config, &context));
    fanwire_config_free(config);
    epoll_ctl(epoll, EPOLL_CTL_ADD, fanwire_fd(context), &event); /* beside the program's others */
    if (fanwire_rank(context) == 0)
        pass_on();
    for (fanwire_progress(context); laps < LAPS; fanwire_progress(context))
        epoll_wait(epoll, &event, 1, fanwire_arm(context));
    printf("rank %u saw the token %u times\n", fanwire_rank(context), laps);
    check(fanwire_close(context));
}

/* fanwire run -n 4 -- ./multicast: rank 0 sends 64 MiB to all the others. */
#include <fanwire/fanwire.h>
#include <stdio.h>
#include <string.h>

static char weights[64 << 20];

int main(void)
{
    fanwire_context *context;
    fanwire_group *group;
    int failed = fanwire_open(NULL, &context) || fanwire_group_create(context, NULL, &group);

    if (!failed && fanwire_rank(context) == 0)
        memset(weights, 42, sizeof(weights));
    if (failed || (failed = fanwire_broadcast(group, weights, sizeof(weights))))
        fprintf(stderr, "%s\n", fanwire_last_error());
    else
        printf("rank %u ends with %d\n", fanwire_rank(context), weights[sizeof(weights) - 1]);
    fanwire_close(context);
    return failed != 0;
}

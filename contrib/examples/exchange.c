/* fanwire run -n 4 -- ./exchange: each member writes into its neighbour's memory. */
#include <fanwire/fanwire.h>
#include <stdio.h>
#include <stdlib.h>

static void check(fanwire_status status)
{
    if (status) {
        fprintf(stderr, "%s\n", fanwire_last_error());
        exit(1);
    }
}

int main(void)
{
    fanwire_context *context;
    fanwire_region *region;
    struct fanwire_handle *handles;
    uint32_t rank, size, *words;

    check(fanwire_open(NULL, &context));
    rank = fanwire_rank(context);
    size = fanwire_size(context);
    handles = calloc(size, sizeof(*handles));
    check(fanwire_region_allocate(context, 2 * sizeof(*words), FANWIRE_WRITE, (void **)&words,
                                  &region));
    check(fanwire_exchange(context, NULL, 0, region, handles));

    words[0] = rank; /* goes to the second word of the next member */
    check(fanwire_put(region, 0, &handles[(rank + 1) % size], sizeof(*words), sizeof(*words), NULL,
                      NULL));
    check(fanwire_barrier(context, NULL, 0));
    printf("rank %u was written to by rank %u\n", rank, words[1]);
    free(handles);
    check(fanwire_close(context));
}

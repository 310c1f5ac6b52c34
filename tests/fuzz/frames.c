/*
 * A channel's frames, packed handles, and the messages of every component but multicast: puts and
 * gets by copy, natively and through a mapping, keys, notices, bundles, exchange, buffers and
 * drain.
 */
#include "stage.h"

enum { SIZE = 3, SMALL = 100, LENGTH = 3000, LARGE = 70000, GUARDED = 0x5a };

struct player {
    fanwire_context *context;
    uint32_t next;
    fanwire_region *local;
    uint8_t *local_bytes;
};

static void on_message(void *, uint32_t, const void *data, size_t length)
{
    REQUIRE(length <= FANWIRE_MAX_MESSAGE && (uintptr_t)data % 8 == 0);
    stage_look_at(data, length);
}

static void on_notice(void *, uint32_t from, uint32_t)
{
    REQUIRE(from < SIZE);
}

static void send_messages(const struct player *self)
{
    static const size_t lengths[] = {0, 8, SMALL, FANWIRE_MAX_MESSAGE};

    for (size_t i = 0; i < COUNT(lengths); i++)
        TRY(fanwire_send(self->context, self->next, self->local_bytes, lengths[i]));
    /* What is held leaves in a bundle. */
    TRY(fanwire_drain_all(self->context, NULL, 0, NULL, NULL));
    for (size_t length = 1; length < SMALL; length *= 3)
        TRY(fanwire_send(self->context, self->next, self->local_bytes, length));
    fanwire_restart(self->context);
    TRY(fanwire_flush(self->context, FANWIRE_NOBODY));
}

static void access_region(const struct player *self, struct fanwire_handle handle, size_t length,
                          bool writable)
{
    struct fanwire_handle_info info = {.size = sizeof(info)};
    fanwire_table *table;

    tamper_in_place(LAYER_PACKED, 0, &handle, sizeof(handle), sizeof(handle));
    if (!TRY(fanwire_handle_query(&handle, &info)))
        return;
    TRY(fanwire_get(self->local, 0, &handle, 0, length, NULL, NULL));
    TRY(fanwire_get(self->local, 0, &handle, info.length - SMALL, SMALL, NULL, NULL));
    if (writable || !stage_rehearsing) {
        fanwire_put(self->local, 0, &handle, 1, length - 1, fanwire_at_flush, NULL);
        fanwire_put_notify(self->local, 0, &handle, info.length - SMALL, SMALL, 7, NULL, NULL);
    }
    MUST(fanwire_table_create(&table));
    if (TRY(fanwire_table_map(table, 4096, (struct fanwire_handle[]){handle, handle}, 2, 0)))
        TRY(fanwire_table_get(table, self->local, 0, 4096 + length - 10, 20, NULL, NULL));
    fanwire_table_destroy(table);
}

static void trade(const struct player *self, fanwire_region *region, size_t length)
{
    struct fanwire_handle handles[SIZE];

    if (TRY(fanwire_exchange(self->context, NULL, 0, region, handles)))
        access_region(self, handles[self->next], length, true);
    TRY(fanwire_barrier(self->context, NULL, 0));
    fanwire_region_free(region);
}

static void trade_regions(const struct player *self)
{
    struct iovec ranges[] = {{malloc(LARGE - LENGTH), LARGE - LENGTH}, {malloc(LENGTH), LENGTH}};
    fanwire_region *region;
    void *bytes;

    MUST(fanwire_region_register(self->context, ranges, 2, FANWIRE_READ | FANWIRE_WRITE, &region));
    trade(self, region, LARGE);
    free(ranges[0].iov_base);
    free(ranges[1].iov_base);
    MUST(fanwire_region_allocate(self->context, LENGTH, FANWIRE_READ | FANWIRE_WRITE, &bytes,
                                 &region));
    trade(self, region, LENGTH);
}

/* Peers may only read it. */
static void check_and_free(void *bytes, uint64_t)
{
    for (size_t i = 0; i < LENGTH; i++)
        REQUIRE(((uint8_t *)bytes)[i] == GUARDED);
    free(bytes);
}

static void trade_buffers(const struct player *self)
{
    struct fanwire_handle handle;

    if (TRY(fanwire_buffer_request(self->context, self->next, 1, &handle, NULL, NULL)))
        access_region(self, handle, LENGTH, false);
    TRY(fanwire_buffer_release(self->context, self->next, 1, NULL, NULL));
    fanwire_buffer_request(self->context, self->next, 1, &handle, NULL, NULL);
}

static void act(uint32_t id, unsigned)
{
    fanwire_config *config = stage_configure(id, SIZE);
    struct player self = {.next = (id + 1) % SIZE, .local_bytes = calloc(1, LARGE)};
    void *offered = memset(malloc(LENGTH), GUARDED, LENGTH);

    fanwire_config_set_message_handler(config, on_message, NULL);
    fanwire_config_set_notice_handler(config, on_notice, NULL);
    REQUIRE((self.context = stage_open(config)));
    MUST(fanwire_region_register(self.context, &(struct iovec){self.local_bytes, LARGE}, 1, 0,
                                 &self.local));
    MUST(fanwire_buffer_publish(self.context, 1, &(struct iovec){offered, LENGTH}, 1, FANWIRE_READ,
                                check_and_free, offered));
    send_messages(&self);
    trade_regions(&self);
    sim_reset_one(sim.current);
    trade_buffers(&self);
    stage_meet(self.context, SIZE);
    TRY(fanwire_close(self.context));
    free(self.local_bytes);
}

const struct play play = {LAYER_FRAME | LAYER_CHANNEL | LAYER_PACKED, SIZE, FIRST_OF_PLAY, act};

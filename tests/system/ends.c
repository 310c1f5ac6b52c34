#include "ends.h"

struct ends_log ends_log;
static uint8_t *buffer;

static void on_message(void *, uint32_t from, const void *data, size_t length)
{
    CHECK(length == 5 && !memcmp(data, "hello", 5));
    ends_log.from = from;
    ends_log.messages++;
}

static void on_change(void *, uint32_t endpoint, const struct fanwire_endpoint_info *info)
{
    CHECK(endpoint >= FANWIRE_FIRST_ENDPOINT);
    CHECK(info->state == (info->status ? FANWIRE_ENDPOINT_CLOSED : FANWIRE_ENDPOINT_CONNECTED));
    if (info->status)
        ends_log.status = info->status;
    ++*(info->status ? &ends_log.closed : &ends_log.connected);
}

fanwire_context *ends_open(bool alone)
{
    fanwire_config *config = fanwire_config_new();
    fanwire_context *context;

    if (alone) {
        unsetenv("FANWIRE_RANK");
        unsetenv("FANWIRE_SIZE");
        unsetenv("FANWIRE_ROOT");
        OK(fanwire_config_set(config, "job", job_rank ? "one job" : "another"));
    }
    fanwire_config_set_message_handler(config, on_message, NULL);
    fanwire_config_set_endpoint_handler(config, on_change, NULL);
    context = job_open(config, NULL);
    buffer = job_pattern(ENDS_LENGTH, job_rank);
    OK(fanwire_buffer_publish(context, ENDS_BUFFER, &(struct iovec){buffer, ENDS_LENGTH}, 1,
                              FANWIRE_READ | FANWIRE_WRITE, NULL, NULL));
    return context;
}

void ends_close(fanwire_context *context)
{
    OK(fanwire_close(context));
    CHECK(job_has_pattern(buffer, ENDS_LENGTH, job_rank));
    free(buffer);
}

void ends_await(const atomic_uint *counter, unsigned value)
{
    while (*counter < value)
        usleep(100);
}

struct fanwire_endpoint_info ends_info(fanwire_context *context, uint32_t endpoint)
{
    struct fanwire_endpoint_info info = {.size = sizeof(info)};

    OK(fanwire_endpoint_query(context, endpoint, &info));
    return info;
}

void ends_use(fanwire_context *context, uint32_t endpoint, unsigned rank)
{
    struct job_memory memory = job_memory(context, ENDS_LENGTH, 0, 99);
    struct fanwire_handle handle;
    struct fanwire_peer_info peer;

    OK(fanwire_send(context, endpoint, "hello", 5));
    OK(fanwire_buffer_request(context, endpoint, ENDS_BUFFER, &handle, NULL, NULL));
    OK(fanwire_get(memory.region, 0, &handle, 0, ENDS_LENGTH, NULL, NULL));
    CHECK(job_has_pattern(memory.bytes, ENDS_LENGTH, rank));
    OK(fanwire_put(memory.region, 0, &handle, 0, ENDS_LENGTH, fanwire_at_flush, NULL));
    OK(fanwire_flush(context, endpoint));
    peer = job_peer(context, endpoint);
    CHECK(!strcmp(peer.transport, job_transport) && peer.bytes_sent >= ENDS_LENGTH);
    job_memory_free(&memory);
}

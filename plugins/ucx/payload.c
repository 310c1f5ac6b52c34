/*
 * A datatype for payloads that pass through UCX's shared ring, so that the host's copies fill and
 * empty it. Those go past the cache where that is faster, and UCX's own never do.
 */
#include "ucx.h"

#include <sys/param.h>

static void *start_unpack(void *host, void *payload, size_t)
{
    ((struct ucx_payload *)payload)->host = host;
    return payload;
}

static void *start_pack(void *host, const void *payload, size_t count)
{
    return start_unpack(host, (void *)payload, count);
}

static size_t packed_size(void *state)
{
    return ((const struct ucx_payload *)state)->length;
}

static size_t pack(void *state, size_t offset, void *to, size_t room)
{
    const struct ucx_payload *payload = state;
    size_t length = MIN(room, payload->length - offset);

    payload->host->stage(to, payload->bytes + offset, length);
    return length;
}

static ucs_status_t unpack(void *state, size_t offset, const void *from, size_t length)
{
    const struct ucx_payload *payload = state;

    if (offset > payload->length || length > payload->length - offset)
        return UCS_ERR_MESSAGE_TRUNCATED;
    payload->host->copy(payload->bytes + offset, from, length);
    return UCS_OK;
}

static void finish(void *)
{
}

fanwire_status ucx_payload_type_new(struct fanwire_worker *worker)
{
    static const ucp_generic_dt_ops_t ops = {start_pack, start_unpack, packed_size,
                                             pack,       unpack,       finish};
    ucs_status_t status =
        ucx.ucp_dt_create_generic(&ops, (void *)worker->host, &worker->payload_type);

    return status ? ucx_fail(worker->host, "make a datatype", status) : FANWIRE_OK;
}

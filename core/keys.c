/*
 * Keys to regions, fetched on first use. A key works through one endpoint only, so both sides
 * forget them when it closes. The owner remembers each grant, to take the key back or to fence its
 * holder.
 */
#include "transfer.h"

struct fw_grant {
    TAILQ_ENTRY(fw_grant) of_region, of_lane;
    fanwire_region *region;
    struct fw_lane *lane;
    bool has_keys;
    bool fencing; /* holds the region until the endpoint has closed */
};

enum { PART_SIZE = 8 + 8 + 4 }; /* on the wire, without its blob */

static void send_name(struct fw_lane *lane, enum fw_frame_kind kind, const struct fw_handle *handle)
{
    struct fw_writer head = FW_WRITER(8);

    fw_write32(&head, handle->id);
    fw_write32(&head, handle->generation);
    fw_channel_send(lane, kind, &head, NULL, 0);
}

const struct fw_key *fw_key_find(const struct fw_lane *lane, const struct fw_handle *handle)
{
    const struct fw_key *key = fw_idmap_find(&lane->access.keys, handle->id);

    return key && key->generation == handle->generation ? key : NULL;
}

void *fw_key_mapping(const struct fw_peer *peer, const struct fw_handle *handle)
{
    const struct fw_key *key = fw_key_find(peer->lanes[0], handle);

    if (!key || key->count != 1 || !key->parts[0].mapped || key->parts[1].start < handle->length)
        return NULL;
    return key->parts[0].mapped + key->parts[0].offset;
}

void fw_key_request(struct fw_lane *lane, const struct fw_handle *handle)
{
    send_name(lane, FW_FRAME_KEY_REQUEST, handle);
}

/* Returns the number of parts written to `body`, which the caller frees; 0 if there are no keys. */
static size_t export_parts(struct fw_lane *lane, fanwire_region *region, struct fw_writer *body)
{
    struct fw_worker *worker = lane->link.route.worker;
    uint64_t length = region->handle.length;
    /* A mapping cannot be taken back, so only what is never reused may be mapped. */
    bool fenceable =
        region->root == region || !(worker->device->info.capabilities & FANWIRE_CAP_MAP);
    const struct fw_pin *pin = length && fenceable ? fw_region_pin(region, worker, false) : NULL;
    size_t first, count;

    if (!pin)
        return 0;
    first = fw_region_index(region, 0);
    count = fw_region_index(region, length - 1) - first + 1;
    *body = fw_writer(malloc(count * (PART_SIZE + FANWIRE_MAX_BLOB)),
                      count * (PART_SIZE + FANWIRE_MAX_BLOB));
    for (uint64_t at = 0, i = first; at < length; i++) {
        struct iovec span = fw_region_span(region, at, length - at);
        struct fanwire_blob key;

        if (!body->bytes || worker->plugin->rkey_export(lane->link.ep, pin->mrs[i], &key))
            return body->length = 0;
        fw_write64(body, span.iov_len);
        fw_write64(body, (uint8_t *)span.iov_base - region->root->ranges[i].address);
        fw_write_counted(body, key.bytes, key.length);
        at += span.iov_len;
    }
    return count;
}

/* Without a region, it says that there is nothing to remember. */
static void send_key(struct fw_lane *lane, uint32_t id, uint32_t generation, struct fw_grant *grant)
{
    struct fw_writer head = FW_WRITER(24), body = {};
    size_t count = grant ? export_parts(lane, grant->region, &body) : 0;

    if (grant)
        grant->has_keys = count;
    fw_write32(&head, id);
    fw_write32(&head, generation);
    fw_write32(&head, lane->link.attempt);
    fw_write8(&head, grant != NULL);
    fw_write8(&head, grant ? grant->region->handle.rights : 0);
    fw_write32(&head, count);
    fw_channel_send(lane, FW_FRAME_KEY, &head, body.bytes, body.length);
    free(body.bytes);
}

static void grant_key(struct fw_lane *lane, fanwire_region *region)
{
    struct fw_grant *grant;

    TAILQ_FOREACH (grant, &region->grants, of_region)
        if (grant->lane == lane)
            return; /* it is on its way */
    if (!(grant = calloc(1, sizeof(*grant)))) {
        fw_peer_out_of_memory(lane->peer);
        return;
    }
    grant->region = region;
    grant->lane = lane;
    TAILQ_INSERT_TAIL(&region->grants, grant, of_region);
    TAILQ_INSERT_TAIL(&lane->access.grants, grant, of_lane);
    send_key(lane, region->handle.id, region->handle.generation, grant);
}

void fw_key_offer(struct fw_peer *peer, fanwire_region *region)
{
    uint32_t useful = FANWIRE_CAP_WRITE | (region->memory.fd >= 0 ? FANWIRE_CAP_MAP : 0);

    for (unsigned i = 0; i < peer->lane_count; i++) {
        struct fw_lane *lane = peer->lanes[i];

        if (fw_lane_in_use(lane) && lane->carrier->info.capabilities & useful)
            grant_key(lane, region);
    }
}

static void grant_free(struct fw_grant *grant)
{
    TAILQ_REMOVE(&grant->region->grants, grant, of_region);
    TAILQ_REMOVE(&grant->lane->access.grants, grant, of_lane);
    if (grant->fencing)
        fw_region_drop(grant->region);
    free(grant);
}

void fw_grants_end(struct fw_lane *lane)
{
    FW_FOREACH_SAFE (grant, &lane->access.grants, of_lane)
        grant_free(grant);
}

void fw_grants_revoke(fanwire_region *region, bool fence)
{
    FW_FOREACH_SAFE (grant, &region->grants, of_region) {
        if (fence && grant->has_keys) {
            grant->fencing = true;
            fw_region_hold(region);
            fw_link_break(grant->lane, false, "a buffer is being fenced");
        } else {
            send_name(grant->lane, FW_FRAME_KEY_DROP, &region->handle);
            grant_free(grant);
        }
    }
}

static void release_parts(const struct fw_lane *lane, struct fw_key *key)
{
    while (key->count)
        lane->link.route.worker->plugin->rkey_release(key->parts[--key->count].rkey);
}

static void key_free(struct fw_lane *lane, struct fw_key *key)
{
    release_parts(lane, key);
    fw_idmap_remove(&lane->access.keys, key);
    TAILQ_REMOVE(&lane->access.key_list, key, link);
    free(key);
}

void fw_keys_forget(struct fw_lane *lane)
{
    FW_FOREACH_SAFE (key, &lane->access.key_list, link)
        key_free(lane, key);
}

/* Nothing stands between a copy and a mapping, so it must be all that the peer says of it. */
static bool is_sound(const struct fanwire_plugin *plugin, const struct fw_key *key,
                     const struct fw_key_part *part)
{
    return !part->mapped == !key->parts[0].mapped &&
           (!part->mapped || !plugin->rkey_maps ||
            plugin->rkey_maps(part->rkey, part->offset, part[1].start - part->start, key->rights));
}

/* A key that cannot be imported is left empty: copies will do. */
static void import_parts(struct fw_lane *lane, struct fw_key *key, size_t count,
                         struct fw_reader *body)
{
    const struct fanwire_plugin *plugin = lane->link.route.worker->plugin;

    while (key->count < count) {
        struct fw_key_part *part = &key->parts[key->count];
        uint64_t length = fw_read64(body);
        struct fanwire_blob blob;
        void *mapped = NULL;

        part->offset = fw_read64(body);
        blob.length = fw_read_counted(body, blob.bytes, sizeof(blob.bytes));
        body->bad |= !length || !fw_within(part->start, length, INT64_MAX) || !plugin->rkey_import;
        if (body->bad || plugin->rkey_import(lane->link.ep, &blob, &part->rkey, &mapped)) {
            release_parts(lane, key);
            return;
        }
        part->mapped = mapped;
        part[1].start = part->start + length;
        key->count++;
        if (!is_sound(plugin, key, part)) {
            body->bad = true;
            release_parts(lane, key);
            return;
        }
    }
}

static bool on_key(struct fw_lane *lane, uint32_t id, uint32_t generation, struct fw_reader *head,
                   struct fw_reader *body)
{
    uint32_t attempt = fw_read32(head);
    bool remembered = fw_read8(head);
    uint32_t rights = fw_read8(head), count = fw_read32(head);
    struct fw_key *key = fw_idmap_find(&lane->access.keys, id);

    if (head->bad || count > body->left / PART_SIZE)
        return false;
    if (attempt != lane->link.attempt || lane->link.state != FW_LINK_READY)
        return true;
    if (!remembered) {
        fw_transfers_do_without_key(lane, id, generation);
        return true;
    }
    if (key)
        key_free(lane, key);
    if ((key = calloc(1, sizeof(*key) + (count + 1) * sizeof(key->parts[0]))))
        key->id = id;
    if (!key || !fw_idmap_add(&lane->access.keys, key)) {
        free(key);
        fw_peer_out_of_memory(lane->peer);
        return true;
    }
    key->generation = generation;
    key->rights = rights;
    TAILQ_INSERT_TAIL(&lane->access.key_list, key, link);
    import_parts(lane, key, count, body);
    fw_peer_touch(lane->peer);
    return !body->bad;
}

bool fw_key_receive(struct fw_lane *lane, unsigned kind, struct fw_reader *head,
                    struct fw_reader *body)
{
    uint32_t id = fw_read32(head), generation = fw_read32(head);
    fanwire_region *region;
    struct fw_key *key;

    if (kind == FW_FRAME_KEY)
        return on_key(lane, id, generation, head, body);
    if (kind == FW_FRAME_KEY_DROP) {
        if ((key = fw_idmap_find(&lane->access.keys, id)) && key->generation == generation)
            key_free(lane, key);
        fw_transfers_do_without_key(lane, id, generation);
    } else if (lane->link.state != FW_LINK_READY) {
        return true; /* it will ask again through the next endpoint */
    } else if (fw_region_find(lane->context, id, generation, 0, 0, &region)) {
        send_key(lane, id, generation, NULL);
    } else {
        grant_key(lane, region);
    }
    return !head->bad;
}

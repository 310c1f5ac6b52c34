/* UCX called directly, with no error handling or wake-up: as shipped, and tuned like the plugin. */
#include "direct.h"

#include <err.h>
#include <stdio.h>
#include <string.h>
#include <ucp/api/ucp.h>

enum { SIGNAL_TAG = 1, DATA_TAG = 2, MAX_PACKED = 1024 };

struct card {
    uint8_t worker[MAX_PACKED], key[MAX_PACKED];
    uint64_t address;
};

static struct setup {
    const char *name;
    ucp_worker_h worker;
    ucp_ep_h peer;
    ucp_rkey_h key;
    uint64_t address;
} setups[] = {{.name = ", as shipped"}, {.name = ", tuned"}}, *current;

/* Releases differ in the names that they take, so one that is refused is passed over. */
static const char *const tuning[][2] = {
    {"RX_SEG_SIZE", "384k"},  {"TCP_RX_SEG_SIZE", "384k"}, {"ZCOPY_THRESH", "8k"},
    {"MM_SEG_SIZE", "32960"}, {"MM_FIFO_SIZE", "64"},
};

static uint8_t *bytes;
static size_t pending;
static bool has_written;

static void must(ucs_status_t status)
{
    if (status)
        errx(1, "%s", ucs_status_string(status));
}

static void on_sent(void *request, ucs_status_t status, void *)
{
    must(status);
    ucp_request_free(request);
    pending--;
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *, void *user)
{
    on_sent(request, status, user);
}

static const ucp_request_param_t sending = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
                                            .cb.send = on_sent},
                                 receiving = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
                                              .cb.recv = on_received};

static void track(void *request)
{
    if (UCS_PTR_IS_PTR(request))
        pending++;
    else
        must(UCS_PTR_STATUS(request));
}

static ucp_context_h open_context(const char *transports, const char *device, bool tuned)
{
    const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    ucp_context_h context;
    ucp_config_t *config;
    char first[32];

    must(ucp_config_read(NULL, NULL, &config));
    /* The plugin uses only the first. */
    snprintf(first, sizeof(first), "%.*s", (int)strcspn(transports, ","), transports);
    must(ucp_config_modify(config, "TLS", tuned ? first : transports));
    must(ucp_config_modify(config, "NET_DEVICES", device));
    for (size_t i = 0; tuned && i < sizeof(tuning) / sizeof(tuning[0]); i++)
        ucp_config_modify(config, tuning[i][0], tuning[i][1]);
    must(ucp_init(&params, config, &context));
    ucp_config_release(config);
    return context;
}

static void pack(uint8_t to[MAX_PACKED], const void *from, size_t length)
{
    if (length > MAX_PACKED)
        errx(1, "UCX's address or key is too long");
    memcpy(to, from, length);
}

static void join(struct setup *setup, ucp_context_h context, size_t length)
{
    const ucp_mem_map_params_t range = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                      UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                        .address = bytes,
                                        .length = length};
    struct card card = {.address = (uintptr_t)bytes};
    const ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                    .address = (void *)card.worker};
    ucp_address_t *address;
    ucp_mem_h memory;
    size_t size;
    void *key;

    must(ucp_worker_create(context, &(ucp_worker_params_t){}, &setup->worker));
    must(ucp_worker_get_address(setup->worker, &address, &size));
    pack(card.worker, address, size);
    ucp_worker_release_address(setup->worker, address);
    must(ucp_mem_map(context, &range, &memory));
    must(ucp_rkey_pack(context, memory, &key, &size));
    pack(card.key, key, size);
    ucp_rkey_buffer_release(key);
    direct_swap(&card, sizeof(card));
    must(ucp_ep_create(setup->worker, &params, &setup->peer));
    must(ucp_ep_rkey_unpack(setup->peer, card.key, &setup->key));
    setup->address = card.address;
}

unsigned direct_open(const char *provider, const char *device, uint8_t *buffer, size_t length)
{
    unsigned count = sizeof(setups) / sizeof(setups[0]);

    bytes = buffer;
    for (unsigned i = 0; i < count; i++)
        join(&setups[i], open_context(provider, device, i), length);
    return count;
}

/* Nothing of UCX's outlasts the process. */
void direct_close(void)
{
}

const char *direct_use(unsigned setup)
{
    current = &setups[setup];
    return current->name;
}

void direct_post(enum direct_op op, size_t offset, size_t length)
{
    uint64_t address = current->address + offset;
    uint8_t *data = bytes + offset;

    if (op == DIRECT_SEND)
        track(ucp_tag_send_nbx(current->peer, data, length, DATA_TAG + offset, &sending));
    else if (op == DIRECT_WRITE)
        track(ucp_put_nbx(current->peer, data, length, address, current->key, &sending));
    else if (op == DIRECT_READ)
        track(ucp_get_nbx(current->peer, data, length, address, current->key, &sending));
    else
        track(ucp_tag_recv_nbx(current->worker, data, length, DATA_TAG + offset, UINT64_MAX,
                               &receiving));
    has_written |= op == DIRECT_WRITE;
}

void direct_drain(void)
{
    if (has_written)
        track(ucp_ep_flush_nbx(current->peer, &sending));
    has_written = false;
    while (pending) {
        ucp_worker_progress(current->worker);
        direct_on_poll();
    }
}

void direct_tell(void)
{
    track(ucp_tag_send_nbx(current->peer, NULL, 0, SIGNAL_TAG, &sending));
}

void direct_hear(void)
{
    track(ucp_tag_recv_nbx(current->worker, NULL, 0, SIGNAL_TAG, UINT64_MAX, &receiving));
    direct_drain();
}

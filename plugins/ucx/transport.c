/*
 * Which of UCX's transports are used, and with what settings. CMA, KNEM and XPMEM are not: with
 * them a peer copies from our memory by itself, and nothing stops one that wakes up late.
 */
#include "ucx.h"

#include <string.h>

/* clang-format off */
static const char *const common_settings[] = {
    "RCACHE_ENABLE", "n",        /* a cached registration would outlive mr_dereg */
    "NUM_EPS", "1",              /* of one UCP worker */
    "ADAPTIVE_PROGRESS", "n",    /* its one device is sure to be used */
    "SOCKADDR_TLS_PRIORITY", "", /* it needs no connection manager */
    NULL,
};

/* Later releases want the prefix. 1.13 would warn of it, if the host has left its log on. */
#if UCP_API_VERSION < UCP_VERSION(1, 14)
#define TCP(name, value) name, value
#else
#define TCP(name, value) name, value, "TCP_" name, value
#endif

static const char *const tcp_settings[] = {
    TCP("CONN_NB", "y"), /* ep_connect must not block */
    TCP("RX_SEG_SIZE", "384k"),
    TCP("RX_BUFS_GROW", "2"),
    /*
     * UCX completes a zero-copy send twice, and aborts, if the socket fails half-way through it. A
     * short send goes straight from our memory too, and copies only what the socket did not take.
     */
    "ZCOPY_THRESH", "inf", "RNDV_THRESH", "inf",
    TCP("TX_SEG_SIZE", "384k"),
    TCP("TX_BUFS_GROW", "2"),
    NULL,
};

static const char *const memory_settings[] = {
    "MM_ERROR_HANDLING", "y",
    "KEEPALIVE_INTERVAL", "500ms", /* nothing else notices a peer's death */
    "MM_FIFO_SIZE", "64", "MM_RX_BUFS_GROW", "80", "MM_SEG_SIZE", "32960", /* 2.5 MiB in all */
    NULL,
};

static const char *const rc_settings[] = {
    "REG_METHODS", "direct",  /* older releases have a second cache */
    "IB_RX_QUEUE_LEN", "256", /* the default is meant for many peers */
    NULL,
};
/* clang-format on */

static const struct ucx_transport transports[] = {
    /*
     * With error handling, even a rendezvous passes through UCX's receive segments. So a frame is
     * one segment. This size has measured best: it just fills six packets of 64 KiB.
     */
    {"tcp", "tcp", 1, FANWIRE_PRIORITY_SOCKETS, .is_socket = true, .max_payload = 383 << 10,
     .rendezvous = SIZE_MAX, .settings = tcp_settings},
    {"sysv", "sysv", 2, FANWIRE_PRIORITY_MEMORY + 1, .shares_memory = true,
     .max_payload = UCX_MAX_PAYLOAD, .rendezvous = 64 << 10, .settings = memory_settings},
    {"posix", "posix", 3, FANWIRE_PRIORITY_MEMORY, .shares_memory = true,
     .max_payload = UCX_MAX_PAYLOAD, .rendezvous = 64 << 10, .settings = memory_settings},
    /*
     * "rc" lets UCX take its own driver for NVIDIA adapters. A frame fits one of its segments: for
     * a rendezvous it would register the memory, and without its cache it cannot abort one.
     */
    {"rc_verbs", "rc", 4, FANWIRE_PRIORITY_PORTABLE_RDMA, .is_rdma = true, .max_payload = 8000,
     .rendezvous = SIZE_MAX, .settings = rc_settings},
};

const struct ucx_transport *ucx_transport_find(const char *name)
{
    for (size_t i = 0; i < sizeof(transports) / sizeof(transports[0]); i++)
        if (!strcmp(transports[i].name, name))
            return &transports[i];
    return NULL;
}

/* Newer releases refuse the names of older ones, which `lenient` lets pass. */
static ucs_status_t apply(ucp_config_t *config, const char *const *settings, bool lenient)
{
    ucs_status_t status = UCS_OK;

    for (; *settings && (!status || lenient); settings += 2)
        status = ucx.ucp_config_modify(config, settings[0], settings[1]);
    return lenient ? UCS_OK : status;
}

fanwire_status ucx_open_context(struct fanwire_worker *worker, const char *device)
{
    const struct ucx_transport *transport = worker->transport;
    const char *const choice[] = {"TLS", transport->family,
                                  transport->shares_memory ? "SHM_DEVICES" : "NET_DEVICES", device,
                                  NULL};
    const ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES,
        .features = UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP,
    };
    ucp_config_t *config;
    ucs_status_t status = ucx.ucp_config_read(NULL, NULL, &config);

    if (status)
        return ucx_fail(worker->host, "read its UCX_* variables", status);
    if (!(status = apply(config, common_settings, false)) &&
        !(status = apply(config, transport->settings, true)) &&
        !(status = apply(config, choice, false)))
        status =
            ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, config, &worker->context);
    ucx.ucp_config_release(config);
    return status ? ucx_fail(worker->host, "open the device", status) : FANWIRE_OK;
}

/* UCX's functions. It is loaded only when asked for, because loading it has side effects. */
#ifndef UCX_LIBRARY_H
#define UCX_LIBRARY_H

#include <fanwire/plugin.h>
#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

#define UCX_FUNCTIONS(X)              \
    X(ucp_am_recv_data_nbx)           \
    X(ucp_am_send_nbx)                \
    X(ucp_cleanup)                    \
    X(ucp_config_modify)              \
    X(ucp_config_read)                \
    X(ucp_config_release)             \
    X(ucp_dt_create_generic)          \
    X(ucp_dt_destroy)                 \
    X(ucp_ep_close_nbx)               \
    X(ucp_ep_create)                  \
    X(ucp_ep_flush_nbx)               \
    X(ucp_ep_rkey_unpack)             \
    X(ucp_get_nbx)                    \
    X(ucp_get_version)                \
    X(ucp_init_version)               \
    X(ucp_mem_map)                    \
    X(ucp_mem_unmap)                  \
    X(ucp_put_nbx)                    \
    X(ucp_request_check_status)       \
    X(ucp_request_free)               \
    X(ucp_rkey_buffer_release)        \
    X(ucp_rkey_destroy)               \
    X(ucp_rkey_pack)                  \
    X(ucp_worker_arm)                 \
    X(ucp_worker_create)              \
    X(ucp_worker_destroy)             \
    X(ucp_worker_get_address)         \
    X(ucp_worker_get_efd)             \
    X(ucp_worker_progress)            \
    X(ucp_worker_release_address)     \
    X(ucp_worker_set_am_recv_handler) \
    X(ucs_async_context_create)       \
    X(ucs_async_context_destroy)      \
    X(ucs_status_string)              \
    X(uct_component_query)            \
    X(uct_config_release)             \
    X(uct_iface_close)                \
    X(uct_iface_open)                 \
    X(uct_iface_query)                \
    X(uct_md_close)                   \
    X(uct_md_config_read)             \
    X(uct_md_iface_config_read)       \
    X(uct_md_open)                    \
    X(uct_md_query)                   \
    X(uct_md_query_tl_resources)      \
    X(uct_query_components)           \
    X(uct_release_component_list)     \
    X(uct_release_tl_resource_list)   \
    X(uct_worker_create)              \
    X(uct_worker_destroy)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument names a member */
#define UCX_POINTER(name) typeof(name) *name;
extern struct ucx_library {
    UCX_FUNCTIONS(UCX_POINTER)
} ucx;

/* Fills `ucx`. */
fanwire_status ucx_load(const struct fanwire_host *host);

/* Explains an error of UCX's that the running entry is about to return, and translates it. */
fanwire_status ucx_fail(const struct fanwire_host *host, const char *what, ucs_status_t status);

#endif

/* The whole API as a table, for hosts that dlopen the library. Part of <fanwire/fanwire.h>. */
#ifndef FANWIRE_API_H
#define FANWIRE_API_H

#include <fanwire/endpoint.h>
#include <fanwire/group.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes only if a call goes or changes its meaning. */
#define FANWIRE_API_VERSION 1

/* Returns the table, which lasts as long as the library is loaded; NULL for an unknown version. */
FANWIRE_EXPORT const struct fanwire_api *fanwire_get_api(uint32_t version);

/* Every call, in the order of the table. Within a version, entries are only appended. */
/* clang-format off */
#define FANWIRE_API_CALLS(X) \
    X(get_api) \
    X(version) \
    X(strerror) \
    X(last_error) \
    X(at_flush) \
    X(config_new) \
    X(config_free) \
    X(config_set) \
    X(config_ignore_environment) \
    X(config_add_member) \
    X(config_set_allgather) \
    X(config_set_log) \
    X(config_set_message_handler) \
    X(config_set_notice_handler) \
    X(config_set_platform) \
    X(inspect) \
    X(parse_size) \
    X(open) \
    X(close) \
    X(rank) \
    X(size) \
    X(address) \
    X(add_member) \
    X(remove_member) \
    X(connect) \
    X(peer_status) \
    X(peer_query) \
    X(device_query) \
    X(native) \
    X(wait) \
    X(wake) \
    X(progress) \
    X(fd) \
    X(arm) \
    X(set_interrupt_mode) \
    X(send) \
    X(barrier) \
    X(flush) \
    X(drain) \
    X(drain_all) \
    X(restart) \
    X(region_register) \
    X(region_allocate) \
    X(region_free) \
    X(region_handle) \
    X(handle_query) \
    X(put) \
    X(get) \
    X(put_notify) \
    X(put_list) \
    X(get_list) \
    X(exchange) \
    X(buffer_publish) \
    X(buffer_request) \
    X(buffer_release) \
    X(table_create) \
    X(table_destroy) \
    X(table_map) \
    X(table_unmap) \
    X(table_find) \
    X(table_put) \
    X(table_get) \
    X(config_set_endpoint_handler) \
    X(endpoint_query) \
    X(endpoint_wait) \
    X(endpoint_import) \
    X(endpoint_disconnect) \
    X(endpoint_release) \
    X(endpoint_request) \
    X(endpoint_create) \
    X(endpoint_connection_info) \
    X(endpoint_connect) \
    X(connector_create) \
    X(connector_bind) \
    X(connector_address) \
    X(connector_listen) \
    X(connector_next) \
    X(connector_connect) \
    X(connector_accept) \
    X(connector_reject) \
    X(connector_close) \
    X(connector_destroy) \
    X(algorithm_name) \
    X(group_create) \
    X(group_destroy) \
    X(group_send) \
    X(group_send_region) \
    X(group_accept) \
    X(group_accept_region) \
    X(group_decline) \
    X(group_flush) \
    X(group_status) \
    X(group_members) \
    X(group_cancel) \
    X(group_accept_view) \
    X(view_allocate) \
    X(view_release) \
    X(broadcast) \
    X(broadcast_from)
/* clang-format on */

/* api->open is fanwire_open, and so on. An older library has a smaller `struct_size`. */
struct fanwire_api {
    size_t struct_size;
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a name that is being declared takes none */
#define FANWIRE_API_ENTRY(name) __typeof__(fanwire_##name) *name;
    FANWIRE_API_CALLS(FANWIRE_API_ENTRY)
#undef FANWIRE_API_ENTRY
};

#ifdef __cplusplus
}
#endif

#endif

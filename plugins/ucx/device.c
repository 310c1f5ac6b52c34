/* The devices, as UCT lists them: "eth0", "mlx5_0:1", "memory:sysv". */
#include "ucx.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A build for tests defines this, to run the one-sided code on UCX's emulation, which is unsafe. */
#ifndef UCX_CLAIM_EMULATION
#define UCX_CLAIM_EMULATION false
#endif

enum {
    ONE_SIDED = FANWIRE_CAP_WRITE | FANWIRE_CAP_READ | FANWIRE_CAP_NOTICE,
    MAX_TRANSFER = 1 << 30,
};

struct resource {
    char name[UCT_DEVICE_NAME_MAX + 1 + UCT_TL_NAME_MAX];
    const struct ucx_transport *transport;
    const uct_tl_resource_desc_t *description;
    uct_md_h domain;
};

typedef void visit_fn(const struct resource *resource, void *argument);

static void walk_domain(uct_md_h domain, visit_fn *visit, void *argument)
{
    uct_tl_resource_desc_t *all;
    unsigned count;

    if (ucx.uct_md_query_tl_resources(domain, &all, &count))
        return;
    for (unsigned i = 0; i < count; i++) {
        struct resource it = {"", ucx_transport_find(all[i].tl_name), &all[i], domain};

        if (!it.transport)
            continue;
        snprintf(it.name, sizeof(it.name), it.transport->shares_memory ? "%s:%s" : "%s",
                 all[i].dev_name, all[i].tl_name);
        visit(&it, argument);
    }
    ucx.uct_release_tl_resource_list(all);
}

/* Opening the others would wake up a GPU, for one. */
static bool is_wanted(const char *component)
{
    return ucx_transport_find(component) || !strcmp(component, "ib");
}

static void walk_component(uct_component_h component, visit_fn *visit, void *argument)
{
    uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME |
                                               UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
    uct_md_config_t *config;
    uct_md_h domain;

    if (ucx.uct_component_query(component, &attr) || !is_wanted(attr.name))
        return;
    attr.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    attr.md_resources = calloc(attr.md_resource_count + 1, sizeof(*attr.md_resources));
    if (attr.md_resources && !ucx.uct_component_query(component, &attr) &&
        !ucx.uct_md_config_read(component, NULL, NULL, &config)) {
        for (unsigned i = 0; i < attr.md_resource_count; i++) {
            if (ucx.uct_md_open(component, attr.md_resources[i].md_name, config, &domain))
                continue;
            walk_domain(domain, visit, argument);
            ucx.uct_md_close(domain);
        }
        ucx.uct_config_release(config);
    }
    free(attr.md_resources);
}

static fanwire_status walk(const struct fanwire_host *host, visit_fn *visit, void *argument)
{
    fanwire_status loaded = ucx_load(host);
    uct_component_h *components;
    ucs_status_t status;
    unsigned count;

    if (loaded)
        return loaded;
    if ((status = ucx.uct_query_components(&components, &count)))
        return ucx_fail(host, "list its components", status);
    for (unsigned i = 0; i < count; i++)
        walk_component(components[i], visit, argument);
    ucx.uct_release_component_list(components);
    return FANWIRE_OK;
}

static ucs_status_t query_interface(const struct resource *resource, uct_worker_h worker,
                                    uct_iface_attr_t *attr)
{
    const uct_iface_params_t params = {
        .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
        .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
        .mode.device = {resource->description->tl_name, resource->description->dev_name},
    };
    uct_iface_config_t *config;
    uct_iface_h interface;
    ucs_status_t status = ucx.uct_md_iface_config_read(resource->domain, params.mode.device.tl_name,
                                                       NULL, NULL, &config);

    if (status)
        return status;
    if (!(status = ucx.uct_iface_open(resource->domain, worker, &params, config, &interface))) {
        status = ucx.uct_iface_query(interface, attr);
        ucx.uct_iface_close(interface);
    }
    ucx.uct_config_release(config);
    return status;
}

static ucs_status_t probe(const struct resource *resource, uct_iface_attr_t *attr)
{
    ucs_async_context_t *async;
    uct_worker_h worker;
    ucs_status_t status = ucx.ucs_async_context_create(UCS_ASYNC_MODE_THREAD_MUTEX, &async);

    if (status)
        return status;
    if (!(status = ucx.uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker))) {
        status = query_interface(resource, worker, attr);
        ucx.uct_worker_destroy(worker);
    }
    ucx.ucs_async_context_destroy(async);
    return status;
}

static void claim_one_sided(struct fanwire_device *device, uint64_t max_transfer,
                            uint64_t max_region)
{
    device->capabilities |= ONE_SIDED;
    device->max_transfer = max_transfer;
    device->max_region = max_region;
}

/* Where the adapter does not do puts and gets, UCP emulates them, and checks no key. */
static ucs_status_t find_limits(const struct resource *resource, struct fanwire_device *device)
{
    const uint64_t direct = UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY;
    const uint64_t keyed = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY;
    uct_iface_attr_t interface;
    uct_md_attr_t domain;
    ucs_status_t status;

    if ((status = probe(resource, &interface)) ||
        (status = ucx.uct_md_query(resource->domain, &domain)))
        return status;
    device->bandwidth = (uint64_t)(interface.bandwidth.dedicated + interface.bandwidth.shared);
    if (resource->transport->is_rdma && (interface.cap.flags & direct) == direct &&
        (domain.cap.flags & keyed) == keyed)
        claim_one_sided(device, MAX_TRANSFER, domain.cap.max_reg);
    return UCS_OK;
}

struct report {
    fanwire_found_fn *found;
    void *list;
};

static void describe(const struct resource *resource, void *argument)
{
    const struct report *report = argument;
    const struct ucx_transport *transport = resource->transport;
    bool local = transport->shares_memory || !strcmp(resource->name, "lo");
    struct fanwire_device device = {
        .size = sizeof(device),
        .name = resource->name,
        .capabilities = FANWIRE_CAP_ONLY_NAMED | (local ? FANWIRE_CAP_SAME_HOST : 0),
        .priority = transport->priority + local,
        /* Never 0, so that a list of devices binds this transport on a host with only loopback. */
        .network = transport->id,
        .max_payload = transport->max_payload,
    };
    ucs_status_t status = UCS_OK;
    char why[128];

    /* Sockets have no limits to learn, and asking would listen on interfaces that are ruled out. */
    if (transport->shares_memory || transport->is_rdma)
        status = find_limits(resource, &device);
    if (status) {
        snprintf(why, sizeof(why), "UCX cannot open it: %s; see `ucx_info -d`",
                 ucx.ucs_status_string(status));
        device.unusable = why;
    }
    if (UCX_CLAIM_EMULATION)
        claim_one_sided(&device, MAX_TRANSFER, SIZE_MAX);
    report->found(report->list, &device);
}

fanwire_status ucx_query(const struct fanwire_host *host, bool named, fanwire_found_fn *found,
                         void *list)
{
    if (!named)
        return host->fail(host, FANWIRE_ERR_UNSUPPORTED,
                          "UCX is loaded only if FANWIRE_TRANSPORTS names ucx");
    return walk(host, describe, &(struct report){found, list});
}

struct search {
    const char *name;
    const struct ucx_transport *transport;
    char device[UCT_DEVICE_NAME_MAX];
};

static void match(const struct resource *resource, void *argument)
{
    struct search *search = argument;

    if (!search->name || strcmp(search->name, resource->name) != 0)
        return;
    search->transport = resource->transport;
    memcpy(search->device, resource->description->dev_name, sizeof(search->device));
}

fanwire_status ucx_open_device(struct fanwire_worker *worker, const char *name)
{
    const struct fanwire_host *host = worker->host;
    struct search search = {.name = name};
    struct ucx_tidy tidy;
    fanwire_status status;

    ucx_tidy_begin(&tidy);
    status = walk(host, match, &search);
    if (!status && !(worker->transport = search.transport))
        status = host->fail(host, FANWIRE_ERR_INVALID, "UCX has no device '%s'; see `fanwire info`",
                            name ? name : "");
    if (!status)
        status = ucx_open_context(worker, search.device);
    ucx_tidy_end(&tidy, NULL);
    return status;
}

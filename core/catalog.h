/* The transports that are installed, their devices, and which of them the options allow. */
#ifndef FW_CATALOG_H
#define FW_CATALOG_H

#include "env.h"

#include <fanwire/plugin.h>

enum {
    FW_MAX_DEVICES = 128, /* of one transport */
    FW_TRANSPORT_NAME = 32,
    FW_DEVICE_NAME = 64,
    FW_FULL_NAME = FW_TRANSPORT_NAME + FW_DEVICE_NAME,
};

/* A host table, with the way back from it. Each user of a transport sets its own `place`. */
struct fw_host {
    struct fanwire_host table;
    const struct fw_transport *transport;
};

struct fw_device {
    TAILQ_ENTRY(fw_device) link;
    struct fw_transport *transport;
    struct fanwire_device info; /* points to the strings below */
    bool for_data, for_control;
    int order; /* its place in FANWIRE_DEVICES */
    char name[FW_DEVICE_NAME], pci[32], unusable[FW_MESSAGE_SIZE];
};

struct fw_transport {
    TAILQ_ENTRY(fw_transport) link;
    const struct fw_env *env;
    char name[FW_TRANSPORT_NAME];
    char *path;
    bool tried; /* to load it */
    void *library;
    struct fanwire_plugin plugin;
    struct fw_host host;
    struct fw_value *values;
    TAILQ_HEAD(, fw_device) devices;
    size_t device_count;
    bool named, for_data;
    int order;                      /* its place in FANWIRE_TRANSPORTS */
    char unusable[FW_MESSAGE_SIZE]; /* empty if it works */
};

struct fw_catalog {
    TAILQ_HEAD(, fw_transport) transports;
    struct fw_transport *control; /* carries the control channel */
};

/* catalog.c. Call fw_catalog_free even after an error. */
fanwire_status fw_catalog_init(struct fw_catalog *catalog, const struct fw_env *env,
                               const fanwire_config *config);
void fw_catalog_free(struct fw_catalog *catalog);

/* `given` is "device" as in FANWIRE_DEVICES, "transport/device", "transport/", or "" for any. */
bool fw_device_is(const struct fw_device *device, const char *given);

/* loader.c */
fanwire_status fw_loader_scan(struct fw_catalog *catalog, const struct fw_env *env);
/* A plugin that cannot be used gets `unusable`; only a bad value for its options is an error. */
fanwire_status fw_loader_load(struct fw_transport *transport, const fanwire_config *config);
/* Only looks at the vtable: a query may load a fabric's library, and take seconds. */
bool fw_loader_can_listen(const struct fw_transport *transport);
void fw_loader_unload(struct fw_transport *transport);

/* host.c */
void fw_host_init(struct fw_host *host, const struct fw_transport *transport);

#endif

/* The components that are built into the library. */
#ifndef FW_COMPONENTS_H
#define FW_COMPONENTS_H

#include "core/component.h"

/* Part of the wire format: append only. */
enum fw_component_id {
    FW_ALLGATHER,
    FW_MULTICAST,
    FW_DRAIN,
    FW_BUFFERS,
    FW_ENDPOINTS,
};

extern const struct fw_component fw_allgather_component, fw_multicast_component, fw_drain_component,
    fw_buffers_component, fw_endpoints_component;

#endif

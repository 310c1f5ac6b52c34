#include "components.h"

const struct fw_component *const fw_components[] = {
    [FW_ALLGATHER] = &fw_allgather_component, [FW_MULTICAST] = &fw_multicast_component,
    [FW_DRAIN] = &fw_drain_component,         [FW_BUFFERS] = &fw_buffers_component,
    [FW_ENDPOINTS] = &fw_endpoints_component,
};

const size_t fw_component_count = FW_COUNT(fw_components);

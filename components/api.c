/* The table of all public calls. */
#include "core/base.h"

#define ENTRY(name) fanwire_##name,

const struct fanwire_api *fanwire_get_api(uint32_t version)
{
    static const struct fanwire_api api = {sizeof(api), FANWIRE_API_CALLS(ENTRY)};

    if (version == FANWIRE_API_VERSION)
        return &api;
    fw_explain("this library has version %d of the API, not %u", FANWIRE_API_VERSION, version);
    return NULL;
}

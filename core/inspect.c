/* fanwire_inspect: the catalog and the options, without a context. */
#include "catalog.h"
#include "locality.h"

static void report_options(const struct fanwire_inspector *inspector,
                           const struct fanwire_option *table, const struct fw_value *values)
{
    for (; inspector->option && values && table && table->name; table++, values++) {
        bool secret = table == &fw_options[FW_OPTION_KEY] && values->text;

        inspector->option(inspector->user, table, secret ? "(hidden)" : values->text);
    }
}

static void report_transport(const struct fanwire_inspector *inspector,
                             const struct fw_transport *transport, struct fw_locality *locality)
{
    const char *unusable = *transport->unusable ? transport->unusable : NULL;
    const struct fw_device *device;

    if (!unusable && !transport->for_data)
        unusable = "FANWIRE_TRANSPORTS rules it out for data";
    if (inspector->transport)
        inspector->transport(inspector->user, transport->name, transport->path, unusable);
    TAILQ_FOREACH (device, &transport->devices, link) {
        static const char *const distances[] = {"near", "anywhere", "package", "far"};
        char nodes[FW_LIST_SIZE], processors[FW_LIST_SIZE];

        if (inspector->device)
            inspector->device(inspector->user, &device->info);
        if (inspector->locality &&
            fw_locality_describe(locality, device->info.pci, nodes, processors))
            inspector->locality(inspector->user, nodes, processors,
                                distances[fw_locality_distance(locality, device->info.pci)]);
    }
}

fanwire_status fanwire_inspect(const fanwire_config *config,
                               const struct fanwire_inspector *inspector)
{
    struct fanwire_inspector copy;
    struct fw_env env = {};
    struct fw_locality locality;
    struct fw_catalog catalog = {};
    const struct fw_transport *transport;
    char error[FW_MESSAGE_SIZE];
    fanwire_status status;

    if ((status = fw_take_in(&copy, sizeof(copy), inspector, "the inspector")))
        return status;
    config = fw_config_or_default(config);
    status = fw_env_init(&env, config);
    if (!status)
        status = fw_catalog_init(&catalog, &env, config);
    snprintf(error, sizeof(error), "%s", fanwire_last_error());

    fw_locality_init(&locality);
    TAILQ_FOREACH (transport, &catalog.transports, link)
        report_transport(&copy, transport, &locality);
    fw_locality_free(&locality);
    report_options(&copy, fw_options, env.values);
    TAILQ_FOREACH (transport, &catalog.transports, link)
        report_options(&copy, transport->plugin.options, transport->values);
    fw_catalog_free(&catalog);
    fw_env_free(&env);
    return status ? fw_fail(status, "%s", error) : FANWIRE_OK;
}

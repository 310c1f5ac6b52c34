/* fanwire info: what the library finds here. Gathered as JSON, and printed as that or as text. */
#include "cli.h"

#include <getopt.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

static const char usage[] = "usage: fanwire info [--json]\n"
                            "\n"
                            "Shows the transports, their devices and the options in force; for "
                            "whatever cannot be used, why.\n";

/* Paths and values are the user's bytes, and JSON takes only UTF-8. */
static json_t *text(const char *bytes)
{
    json_t *string;
    char plain[4096];
    size_t length = 0;

    if (!bytes)
        return json_null();
    if ((string = json_string(bytes)))
        return string;
    for (; *bytes && length + 5 < sizeof(plain); bytes++)
        length += sprintf(plain + length, *bytes & 0x80 ? "\\x%02x" : "%c", (unsigned char)*bytes);
    return json_stringn(plain, length);
}

static void add_transport(void *user, const char *name, const char *path, const char *unusable)
{
    json_array_append_new(json_object_get(user, "transports"),
                          json_pack("{so so so s[]}", "name", text(name), "path", text(path),
                                    "unusable", text(unusable), "devices"));
}

static json_t *capabilities(uint32_t bits)
{
    static const char *const names[] = {"write", "read",      "notice",
                                        "map",   "same-host", "only-named"};
    json_t *list = json_array();

    for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++)
        if (bits & 1U << i)
            json_array_append_new(list, json_string(names[i]));
    return list;
}

static json_t *last_of(const json_t *object, const char *name)
{
    const json_t *list = json_object_get(object, name);

    return json_array_get(list, json_array_size(list) - 1);
}

static void add_locality(void *user, const char *nodes, const char *processors,
                         const char *distance)
{
    json_object_set_new(
        last_of(last_of(user, "transports"), "devices"), "locality",
        json_pack("{ss ss ss}", "nodes", nodes, "processors", processors, "distance", distance));
}

static void add_device(void *user, const struct fanwire_device *device)
{
    json_array_append_new(json_object_get(last_of(user, "transports"), "devices"),
                          json_pack("{so so so si sI sI so}", "name", text(device->name),
                                    "unusable", text(device->unusable), "pci", text(device->pci),
                                    "priority", device->priority, "bytes_per_second",
                                    (json_int_t)device->bandwidth, "max_payload",
                                    (json_int_t)device->max_payload, "capabilities",
                                    capabilities(device->capabilities)));
}

static void add_option(void *user, const struct fanwire_option *option, const char *value)
{
    json_array_append_new(json_object_get(user, "options"),
                          json_pack("{so so so so so}", "name", text(option->name), "value",
                                    text(value), "default", text(option->preset), "choices",
                                    text(option->choices), "help", text(option->help)));
}

static const char *field(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static void print_device(const json_t *device)
{
    json_int_t rate = json_integer_value(json_object_get(device, "bytes_per_second"));
    const json_t *capability, *locality = json_object_get(device, "locality");
    size_t i;

    printf("    %-12s ", field(device, "name"));
    if (field(device, "unusable")) {
        printf("not used: %s\n", field(device, "unusable"));
        return;
    }
    printf("priority %lld", json_integer_value(json_object_get(device, "priority")));
    if (rate)
        printf(", %g Gbit/s", (double)rate * 8 / 1e9);
    if (field(device, "pci"))
        printf(", PCI %s", field(device, "pci"));
    if (locality)
        printf(" (NUMA node %s, CPUs %s; this process: %s)", field(locality, "nodes"),
               field(locality, "processors"), field(locality, "distance"));
    json_array_foreach (json_object_get(device, "capabilities"), i, capability)
        printf(", %s", json_string_value(capability));
    putchar('\n');
}

static void print_text(const json_t *report)
{
    const json_t *item, *device;
    size_t i, j;

    printf("Fanwire %s\n\nTransports\n", field(report, "version"));
    json_array_foreach (json_object_get(report, "transports"), i, item) {
        printf("  %-14s %s\n", field(item, "name"), field(item, "path"));
        if (field(item, "unusable"))
            printf("    not used: %s\n", field(item, "unusable"));
        json_array_foreach (json_object_get(item, "devices"), j, device)
            print_device(device);
    }
    printf("\nOptions\n");
    json_array_foreach (json_object_get(report, "options"), i, item) {
        printf("  %s=%s", field(item, "name"), field(item, "value") ? field(item, "value") : "");
        if (field(item, "choices"))
            printf("  (%s)", field(item, "choices"));
        printf("\n      %s\n", field(item, "help"));
    }
}

static int show(bool as_json)
{
    json_t *report =
        json_pack("{ss s[] s[]}", "version", fanwire_version(), "transports", "options");
    struct fanwire_inspector inspector = {sizeof(inspector), report,     add_transport,
                                          add_device,        add_option, add_locality};
    fanwire_config *config = cli_config();
    fanwire_status status = fanwire_inspect(config, &inspector);

    json_object_set_new(report, "error", text(status ? fanwire_last_error() : NULL));
    if (as_json) {
        json_dumpf(report, stdout, JSON_INDENT(2));
        putchar('\n');
    } else if (json_array_size(json_object_get(report, "transports"))) {
        print_text(report);
    }
    if (status) {
        fflush(stdout);
        cli_error("%s", fanwire_last_error());
    }
    fanwire_config_free(config);
    json_decref(report);
    return status ? CLI_FAILED : 0;
}

int cli_info(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'}, {"help", no_argument, NULL, 'h'}, {NULL, 0, NULL, 0}};
    bool as_json = false;
    int option;

    while ((option = getopt_long(argc, argv, "h", options, NULL)) == 'j')
        as_json = true;
    if (option == -1 && optind == argc)
        return show(as_json);
    fputs(usage, option == 'h' ? stdout : stderr);
    return option == 'h' ? 0 : CLI_USAGE;
}

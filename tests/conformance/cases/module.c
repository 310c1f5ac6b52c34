/* The module, its table, its devices and its workers. */
#include "../side.h"

#include "core/value.h"

#include <ctype.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static void module_is_named_for_its_file(void)
{
    char expected[PATH_MAX];

    snprintf(expected, sizeof(expected), "libfanwire_%s.so", side.plugin.name);
    require(!strcmp(basename(side.path), expected), "a plugin called '%s' must be in %s",
            side.plugin.name, expected);
}

static void module_loads_again(void)
{
    for (int round = 0; round < 2; round++) {
        exchange_frames(link_connect(), 3);
        allow_failure(NULL);
        close_workers();
        assert_int_equal(dlclose(side.module), 0);
        prepare();
    }
}

static void entries_come_in_sets(void)
{
    const struct fanwire_plugin *p = &side.plugin;
    int keys =
        !!p->mr_reg + !!p->mr_dereg + !!p->rkey_export + !!p->rkey_import + !!p->rkey_release;
    int listening = !!p->listen + !!p->dial + !!p->adopt;

    require(keys == 0 || keys == 5, "only %d of the 5 entries for registration are there", keys);
    require(listening == 0 || listening == 3, "listen, dial and adopt must come together");
}

static void options_are_well_formed(void)
{
    char prefix[128];
    uint64_t number;

    snprintf(prefix, sizeof(prefix), "FANWIRE_%s_", side.plugin.name);
    for (char *c = prefix; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    for (const struct fanwire_option *it = side.plugin.options; it && it->name; it++) {
        require(!strncmp(it->name, prefix, strlen(prefix)), "%s does not start with %s", it->name,
                prefix);
        require(it->help && *it->help, "%s has no help", it->name);
        require(it->type <= FANWIRE_OPTION_CHOICE, "%s has an unknown type", it->name);
        require(it->type != FANWIRE_OPTION_CHOICE || it->choices, "%s has no choices", it->name);
        require(fw_parse_value(it, it->preset, &number), "the preset of %s is not valid", it->name);
    }
}

static void devices_are_well_formed(void)
{
    for (const struct fanwire_device *it = side.devices; it < side.devices + side.device_count;
         it++) {
        require(*it->name && !strpbrk(it->name, ",^ "),
                "the name '%s' cannot be written in FANWIRE_DEVICES", it->name);
        for (const struct fanwire_device *earlier = side.devices; earlier < it; earlier++)
            require(strcmp(earlier->name, it->name) != 0, "two devices are called %s", it->name);
        require(!it->unusable || *it->unusable, "%s is unusable and does not say why", it->name);
        require(it->unusable || it->max_payload >= FANWIRE_MIN_PAYLOAD,
                "the max_payload of %s is below FANWIRE_MIN_PAYLOAD", it->name);
    }
}

static void check_claims(const struct fanwire_device *device)
{
    bool writes = device->capabilities & FANWIRE_CAP_WRITE;
    bool reads = device->capabilities & FANWIRE_CAP_READ;
    bool maps = device->capabilities & FANWIRE_CAP_MAP;

    require((!writes || side.plugin.write) && (!reads || side.plugin.read),
            "%s claims to write or read, but the entry is NULL", device->name);
    require(writes || !(device->capabilities & FANWIRE_CAP_NOTICE),
            "%s claims notices but no writes", device->name);
    require(!(writes || reads) || device->max_transfer, "%s has no max_transfer", device->name);
    require(!(writes || reads || maps) || (side.plugin.mr_reg && device->max_region),
            "%s needs mr_reg and a max_region for what it claims", device->name);
}

static void capabilities_have_their_entries(void)
{
    for (size_t i = 0; i < side.device_count; i++)
        if (!side.devices[i].unusable)
            check_claims(&side.devices[i]);
}

static void open_explains_an_unknown_device(void)
{
    struct fanwire_worker *worker;
    fanwire_status status = CALL(open, &host, "no-such-device", &worker);

    require(status < 0, "open accepted a device that does not exist");
    require(side.explained == status && *side.explanation,
            "open returned %d without explaining it through host->fail", status);
}

static void workers_are_independent(void)
{
    struct fanwire_worker *other = open_worker(side.device->name);
    struct link *before = link_connect(), *link = link_create(other);

    link_swap_addresses(link);
    link_start_in_turn(link, side.first);
    link_greet(link, side.first);
    meet();
    exchange_frames(link, 20);
    allow_failure(link);
    link_close(link);
    CALL(close, side.workers[--side.worker_count]);
    exchange_frames(before, 20);
}

static void *exchange_in_thread(void *link)
{
    exchange_frames(link, 20);
    return NULL;
}

static void worker_moves_between_threads(void)
{
    struct link *link = link_connect();
    pthread_t thread;

    assert_int_equal(pthread_create(&thread, NULL, exchange_in_thread, link), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    exchange_frames(link, 20);
}

static void native_declines_an_unknown_type(void)
{
    require(!CALL(native, side.workers[0], "no_such_type"), "native has a handle of any type");
}

const struct test module_tests[] = {
    TEST(module_is_named_for_its_file, 0),
    TEST(module_loads_again, 0),
    TEST(entries_come_in_sets, 0),
    TEST(options_are_well_formed, 0),
    TEST(devices_are_well_formed, 0),
    TEST(capabilities_have_their_entries, 0),
    TEST(open_explains_an_unknown_device, 0),
    TEST(workers_are_independent, 0),
    TEST(worker_moves_between_threads, 0),
    TEST(native_declines_an_unknown_type, NEEDS_NATIVE),
    {0},
};

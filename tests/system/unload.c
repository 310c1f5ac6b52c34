/* A host that links nothing of Fanwire's opens it privately, uses it and closes it, again and
 * again. */
#include "tests/unit/unit.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fanwire/fanwire.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void *library;
static const struct fanwire_api *api;

static int count_entries(const char *path)
{
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, NULL);

    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return count;
}

static void on_message(void *user, uint32_t from, const void *data, size_t length)
{
    *(bool *)user = from == 0 && length == 2 && !memcmp(data, "hi", 2);
}

static bool is_set(void *flag)
{
    return *(bool *)flag;
}

static fanwire_context *open_member(uint32_t id, bool *heard)
{
    fanwire_config *config = api->config_new();
    fanwire_context *context;

    api->config_ignore_environment(config);
    api->config_set_message_handler(config, on_message, heard);
    assert_int_equal(api->config_set(config, "rank", id ? "1" : "0"), FANWIRE_OK);
    assert_int_equal(api->config_set(config, "devices", "lo"), FANWIRE_OK);
    assert_int_equal(api->config_set(config, "key", "a key for two contexts"), FANWIRE_OK);
    assert_int_equal(api->config_add_member(config, id, "127.0.0.1:0"), FANWIRE_OK);
    assert_int_equal(api->open(config, &context), FANWIRE_OK);
    api->config_free(config);
    return context;
}

static void load(void)
{
    typeof(fanwire_get_api) *get_api;

    library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    assert_non_null(library);
    get_api = (typeof(get_api))dlsym(library, "fanwire_get_api");
    assert_null(get_api(FANWIRE_API_VERSION + 1));
    api = get_api(FANWIRE_API_VERSION);
    assert_int_equal(api->struct_size, sizeof(*api));
}

static void *entry_for(const char *name)
{
#define LOOK_UP(call)                    \
    if (!strcmp(name, "fanwire_" #call)) \
        return (void *)api->call;
    FANWIRE_API_CALLS(LOOK_UP)
    return NULL;
}

static void every_exported_call_is_in_the_table(void **)
{
    FILE *symbols = popen("nm --dynamic --defined-only '" LIBRARY "'", "r");
    char line[256], name[128];
    size_t count = 0;

    load();
    while (fgets(line, sizeof(line), symbols)) {
        if (sscanf(line, "%*s T %127[a-z0-9_]", name) != 1)
            continue;
        if (entry_for(name) != dlsym(library, name))
            fail_msg("%s is not in FANWIRE_API_CALLS", name);
        count++;
    }
    assert_int_equal(pclose(symbols), 0);
    assert_int_equal(count, (sizeof(*api) - sizeof(size_t)) / sizeof(void *));
    dlclose(library);
}

static void use_once(void)
{
    fanwire_context *first, *second;
    bool heard = false;

    load();
    first = open_member(0, &heard);
    second = open_member(1, &heard);
    assert_int_equal(api->add_member(first, 1, api->address(second)), FANWIRE_OK);
    assert_int_equal(api->send(first, 1, "hi", 2), FANWIRE_OK);
    assert_int_equal(api->wait(second, is_set, &heard, 60000), FANWIRE_OK);
    assert_int_equal(api->close(first), FANWIRE_OK);
    assert_int_equal(api->close(second), FANWIRE_OK);
    assert_int_equal(dlclose(library), 0);
}

static void read_handlers(void *handlers[NSIG])
{
    for (int signal = 0; signal < NSIG; signal++) {
        struct sigaction action = {};

        sigaction(signal, NULL, &action);
        handlers[signal] = action.sa_handler;
    }
}

static void the_process_is_left_as_it_was(void **)
{
    int descriptors = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
    void *before[NSIG], *after[NSIG];

    read_handlers(before);
    for (int i = 0; i < 20; i++)
        use_once();
    read_handlers(after);
    assert_memory_equal(before, after, sizeof(before));
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    /* A thread stays listed for a moment after it has been joined. */
    for (int tries = 0; tries < 5000 && count_entries("/proc/self/task") != threads; tries++)
        usleep(1000);
    assert_int_equal(count_entries("/proc/self/task"), threads);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_exported_call_is_in_the_table),
                                       cmocka_unit_test(the_process_is_left_as_it_was)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}

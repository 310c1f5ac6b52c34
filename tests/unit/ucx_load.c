/* When UCX is loaded, and what that does to the process. The conformance suite has the rest. */
#include "unit.h"

#include <dlfcn.h>
#include <fanwire/plugin.h>
#include <signal.h>
#include <string.h>

enum { PROLOGUE = 16 };

static const struct fanwire_plugin *plugin;

static fanwire_status pass_on(const struct fanwire_host *, fanwire_status status, const char *, ...)
{
    return status;
}

static const struct fanwire_host host = {.size = sizeof(host), .fail = pass_on};

static void count_software_device(void *count, const struct fanwire_device *device)
{
    assert_true(device->capabilities & FANWIRE_CAP_ONLY_NAMED);
    if (!(device->capabilities & FANWIRE_CAP_SAME_HOST))
        return;
    assert_int_equal(device->capabilities & (FANWIRE_CAP_WRITE | FANWIRE_CAP_READ), 0);
    ++*(unsigned *)count;
}

static void ucx_is_not_loaded_unless_named(void **)
{
    unsigned count = 0;

    assert_int_equal(plugin->query(&host, false, count_software_device, &count),
                     FANWIRE_ERR_UNSUPPORTED);
    assert_null(dlopen("libucs.so.0", RTLD_NOW | RTLD_NOLOAD));
}

/* UCX hooks a function by overwriting its first instructions. */
static void using_it_leaves_the_c_library_and_the_signal_stack_alone(void **)
{
    static const char *const names[] = {"mmap", "munmap", "mremap", "madvise", "shmat", "brk"};
    enum { NAMES = sizeof(names) / sizeof(names[0]) };
    void *libc = dlopen("libc.so.6", RTLD_NOW);
    uint8_t code[NAMES][PROLOGUE];
    struct fanwire_worker *worker;
    stack_t before, after;
    unsigned count = 0;

    sigaltstack(NULL, &before);
    for (size_t i = 0; i < NAMES; i++)
        memcpy(code[i], dlsym(libc, names[i]), PROLOGUE);
    assert_int_equal(plugin->query(&host, true, count_software_device, &count), FANWIRE_OK);
    assert_int_equal(count, 3);
    assert_int_equal(plugin->open(&host, "lo", &worker), FANWIRE_OK);
    assert_non_null(plugin->native(worker, "ucp_context"));
    assert_null(plugin->native(worker, "ucp_worker"));
    assert_non_null(dlopen("libucs.so.0", RTLD_NOW | RTLD_NOLOAD));
    for (size_t i = 0; i < NAMES; i++)
        assert_memory_equal(dlsym(libc, names[i]), code[i], PROLOGUE);
    sigaltstack(NULL, &after);
    assert_ptr_equal(after.ss_sp, before.ss_sp);
    plugin->close(worker);
}

static int open_plugin(void **)
{
    void *module = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);

    plugin = module ? dlsym(module, "fanwire_plugin") : NULL;
    return !plugin;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ucx_is_not_loaded_unless_named),
        cmocka_unit_test(using_it_leaves_the_c_library_and_the_signal_stack_alone),
    };

    return cmocka_run_group_tests(tests, open_plugin, NULL);
}

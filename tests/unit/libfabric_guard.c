/* The guard around a fabric library, with this program playing the library. */
#include "plugins/common/descriptors.h"
#include "plugins/common/guarded_load.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

static char explanation[512];

[[gnu::format(printf, 3, 4)]] static fanwire_status
explain(const struct fanwire_host *, fanwire_status status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(explanation, sizeof(explanation), format, args);
    va_end(args);
    return status;
}

static const struct fanwire_host host = {.fail = explain};

static void handler(int)
{
}

static void handlers_are_put_back(void **)
{
    struct guard guard;

    signal(SIGUSR1, handler);
    signal(SIGUSR2, SIG_DFL);
    assert_int_equal(guard_enter(&host, &guard, NULL), FANWIRE_OK);
    signal(SIGUSR1, SIG_IGN);
    signal(SIGUSR2, handler);
    guard_leave(&guard);
    assert_true(signal(SIGUSR1, SIG_DFL) == handler);
    assert_true(signal(SIGUSR2, SIG_DFL) == SIG_DFL);
}

static void the_environment_is_put_back(void **)
{
    const char *const defaults[] = {"GUARD_CHOSEN", "default", "GUARD_OPEN", "default", NULL};
    struct guard guard;

    setenv("GUARD_CHOSEN", "user", 1);
    setenv("GUARD_CHANGED", "before", 1);
    setenv("GUARD_REMOVED", "before", 1);
    assert_int_equal(guard_enter(&host, &guard, defaults), FANWIRE_OK);
    assert_string_equal(getenv("GUARD_CHOSEN"), "user");
    assert_string_equal(getenv("GUARD_OPEN"), "default");
    setenv("GUARD_CHANGED", "after", 1);
    setenv("GUARD_CHANGE", "new", 1);
    unsetenv("GUARD_REMOVED");
    guard_leave(&guard);
    assert_string_equal(getenv("GUARD_CHOSEN"), "user");
    assert_string_equal(getenv("GUARD_CHANGED"), "before");
    assert_string_equal(getenv("GUARD_REMOVED"), "before");
    assert_null(getenv("GUARD_OPEN"));
    assert_null(getenv("GUARD_CHANGE"));
}

static void what_is_missing_is_named(void **)
{
    void *address;
    const struct guarded_symbol symbols[] = {{"no_such_function", NULL, (void *)&address}, {0}};

    assert_int_equal(guarded_load(&host, "libnowhere.so.1", RTLD_LOCAL, symbols),
                     FANWIRE_ERR_UNSUPPORTED);
    assert_non_null(strstr(explanation, "libnowhere.so.1"));
    assert_int_equal(guarded_load(&host, "libm.so.6", RTLD_LOCAL, symbols),
                     FANWIRE_ERR_UNSUPPORTED);
    assert_non_null(strstr(explanation, "libm.so.6 lacks no_such_function"));
}

static void only_new_sockets_and_epolls_are_claimed(void **)
{
    int old = socket(AF_UNIX, SOCK_DGRAM, 0), fresh, epoll, file;
    struct descriptors before;

    descriptors_list(&before);
    fresh = socket(AF_UNIX, SOCK_DGRAM, 0);
    epoll = epoll_create1(0);
    file = open("/dev/null", O_RDONLY);
    descriptors_claim_new(&before);
    assert_int_equal(fcntl(old, F_GETFD), 0);
    assert_int_equal(fcntl(file, F_GETFD), 0);
    assert_int_equal(fcntl(fresh, F_GETFD), FD_CLOEXEC);
    assert_int_equal(fcntl(epoll, F_GETFD), FD_CLOEXEC);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(handlers_are_put_back),
        cmocka_unit_test(the_environment_is_put_back),
        cmocka_unit_test(what_is_missing_is_named),
        cmocka_unit_test(only_new_sockets_and_epolls_are_claimed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

EXTRA_DIST += tests/system/libfabric.sh tests/system/libfabric_verbs.sh

if WITH_LIBFABRIC
LIBFABRIC_FLAGS = $(AM_CFLAGS) $(LIBFABRIC_CFLAGS)

# It is not linked with libfabric, which it loads only where there is a use for it.
plugin_LTLIBRARIES += plugins/libfanwire_libfabric.la
plugins_libfanwire_libfabric_la_SOURCES = plugins/common/descriptors.c \
	plugins/common/descriptors.h plugins/common/guarded_load.c plugins/common/guarded_load.h \
	plugins/common/hash.h \
	plugins/libfabric/connection.c plugins/libfabric/device.c plugins/libfabric/endpoint.c \
	plugins/libfabric/gate.c plugins/libfabric/gate.h plugins/libfabric/libfabric.h \
	plugins/libfabric/memory.c plugins/libfabric/policy.c plugins/libfabric/policy.h \
	plugins/libfabric/post.c plugins/libfabric/progress.c plugins/libfabric/receive.c \
	plugins/libfabric/send.c plugins/libfabric/watch.c plugins/libfabric/wire.c \
	plugins/libfabric/wire.h plugins/libfabric/worker.c
plugins_libfanwire_libfabric_la_CFLAGS = $(LIBFABRIC_FLAGS)
plugins_libfanwire_libfabric_la_LDFLAGS = $(MODULE_FLAGS)

noinst_PROGRAMS += contrib/bench/direct_libfabric
contrib_bench_direct_libfabric_SOURCES = contrib/bench/direct.h contrib/bench/direct_compare.c \
	contrib/bench/direct_libfabric.c
contrib_bench_direct_libfabric_CFLAGS = $(LIBFABRIC_FLAGS)
contrib_bench_direct_libfabric_LDADD = libfanwire.la $(LIBFABRIC_LIBS)

if HAVE_CMOCKA
LIBFABRIC_UNIT_TESTS = tests/unit/libfabric_guard tests/unit/libfabric_live \
	tests/unit/libfabric_memory tests/unit/libfabric_policy tests/unit/libfabric_wire
check_PROGRAMS += $(LIBFABRIC_UNIT_TESTS)
TESTS += $(LIBFABRIC_UNIT_TESTS) tests/system/libfabric.sh
GUEST_TESTS += tests/system/libfabric_verbs.sh

tests_unit_libfabric_guard_SOURCES = tests/unit/libfabric_guard.c plugins/common/descriptors.c \
	plugins/common/guarded_load.c
tests_unit_libfabric_guard_CFLAGS = $(AM_CFLAGS) $(CMOCKA_CFLAGS)
tests_unit_libfabric_guard_LDADD = $(CMOCKA_LIBS)

tests_unit_libfabric_live_CPPFLAGS = $(AM_CPPFLAGS) \
	-DLIBRARY='"$(abs_builddir)/plugins/.libs/libfanwire_libfabric.so"'
tests_unit_libfabric_live_CFLAGS = $(LIBFABRIC_FLAGS) $(CMOCKA_CFLAGS)
tests_unit_libfabric_live_LDADD = $(CMOCKA_LIBS)

tests_unit_libfabric_memory_SOURCES = tests/unit/libfabric_memory.c plugins/libfabric/memory.c \
	plugins/libfabric/policy.c plugins/libfabric/wire.c
tests_unit_libfabric_memory_CFLAGS = $(LIBFABRIC_FLAGS) $(CMOCKA_CFLAGS)
tests_unit_libfabric_memory_LDADD = $(CMOCKA_LIBS)

tests_unit_libfabric_policy_SOURCES = tests/unit/libfabric_policy.c plugins/libfabric/policy.c
tests_unit_libfabric_policy_CFLAGS = $(LIBFABRIC_FLAGS) $(CMOCKA_CFLAGS)
tests_unit_libfabric_policy_LDADD = $(CMOCKA_LIBS)

tests_unit_libfabric_wire_SOURCES = tests/unit/libfabric_wire.c plugins/libfabric/wire.c
tests_unit_libfabric_wire_CFLAGS = $(AM_CFLAGS) $(CMOCKA_CFLAGS)
tests_unit_libfabric_wire_LDADD = $(CMOCKA_LIBS)

check_LTLIBRARIES += tests/unit/libfabric_preload.la
tests_unit_libfabric_preload_la_CFLAGS = $(LIBFABRIC_FLAGS)
tests_unit_libfabric_preload_la_LDFLAGS = $(MODULE_FLAGS) -rpath /nowhere
tests_unit_libfabric_preload_la_LIBADD = $(LIBFABRIC_LIBS)
endif
endif

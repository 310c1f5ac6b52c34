if WITH_UCX
# UCX's headers are not free of warnings.
ucx_cflags = $(AM_CFLAGS) $(UCX_CFLAGS:-I%=-isystem%)
ucx_sources = plugins/common/descriptors.c plugins/common/descriptors.h \
	plugins/common/guarded_load.c plugins/common/guarded_load.h plugins/ucx/device.c \
	plugins/ucx/endpoint.c plugins/ucx/library.c plugins/ucx/library.h plugins/ucx/memory.c \
	plugins/ucx/payload.c plugins/ucx/post.c plugins/ucx/receive.c plugins/ucx/tidy.c \
	plugins/ucx/tidy.h plugins/ucx/transport.c plugins/ucx/ucx.h plugins/ucx/wire.c \
	plugins/ucx/wire.h plugins/ucx/worker.c

plugin_LTLIBRARIES += plugins/libfanwire_ucx.la
plugins_libfanwire_ucx_la_SOURCES = $(ucx_sources)
plugins_libfanwire_ucx_la_CFLAGS = $(ucx_cflags)
plugins_libfanwire_ucx_la_LDFLAGS = $(MODULE_FLAGS)

noinst_PROGRAMS += contrib/bench/direct_ucx
contrib_bench_direct_ucx_SOURCES = contrib/bench/direct.h contrib/bench/direct_compare.c \
	contrib/bench/direct_ucx.c
contrib_bench_direct_ucx_CFLAGS = $(ucx_cflags)
contrib_bench_direct_ucx_LDADD = libfanwire.la $(UCX_LIBS)

if HAVE_CMOCKA
# The same plugin, claiming UCX's emulated put and get, so that tests can run that code anywhere.
check_LTLIBRARIES += tests/ucx/libfanwire_ucx.la
tests_ucx_libfanwire_ucx_la_SOURCES = $(ucx_sources)
tests_ucx_libfanwire_ucx_la_CFLAGS = $(ucx_cflags) -DUCX_CLAIM_EMULATION=true
tests_ucx_libfanwire_ucx_la_LDFLAGS = $(MODULE_FLAGS) -rpath /nowhere

ucx_unit_tests = tests/unit/ucx_load tests/unit/ucx_order tests/unit/ucx_wire \
	tests/unit/ucx_wireup
check_PROGRAMS += $(ucx_unit_tests)
TESTS += $(ucx_unit_tests) tests/system/ucx.sh
tests_unit_ucx_load_CPPFLAGS = $(AM_CPPFLAGS) \
	-DLIBRARY='"$(abs_builddir)/plugins/.libs/libfanwire_ucx.so"'
tests_unit_ucx_load_LDADD = $(CMOCKA_LIBS)
tests_unit_ucx_wireup_CPPFLAGS = $(tests_unit_ucx_load_CPPFLAGS)
tests_unit_ucx_wireup_LDADD = $(CMOCKA_LIBS)
tests_unit_ucx_order_SOURCES = tests/unit/ucx_order.c plugins/common/descriptors.c \
	plugins/ucx/receive.c plugins/ucx/tidy.c plugins/ucx/wire.c
tests_unit_ucx_order_CFLAGS = $(ucx_cflags)
tests_unit_ucx_order_LDADD = $(CMOCKA_LIBS)
tests_unit_ucx_wire_SOURCES = tests/unit/ucx_wire.c plugins/ucx/wire.c
tests_unit_ucx_wire_CFLAGS = $(ucx_cflags)
tests_unit_ucx_wire_LDADD = $(CMOCKA_LIBS)
endif
endif
EXTRA_DIST += tests/system/ucx.sh

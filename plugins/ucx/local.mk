if WITH_UCX
ucx_sources = plugins/common/guarded_load.c plugins/common/guarded_load.h plugins/ucx/device.c \
	plugins/ucx/endpoint.c plugins/ucx/library.c plugins/ucx/library.h plugins/ucx/memory.c \
	plugins/ucx/post.c plugins/ucx/receive.c plugins/ucx/transport.c plugins/ucx/ucx.h \
	plugins/ucx/wire.c plugins/ucx/wire.h plugins/ucx/worker.c

plugin_LTLIBRARIES += plugins/libfanwire_ucx.la
plugins_libfanwire_ucx_la_SOURCES = $(ucx_sources)
plugins_libfanwire_ucx_la_CFLAGS = $(AM_CFLAGS) $(UCX_CFLAGS)
plugins_libfanwire_ucx_la_LDFLAGS = $(MODULE_FLAGS)

noinst_PROGRAMS += contrib/bench/direct_ucx
contrib_bench_direct_ucx_CFLAGS = $(AM_CFLAGS) $(UCX_CFLAGS)
contrib_bench_direct_ucx_LDADD = $(UCX_LIBS)

# The same plugin, claiming UCX's emulated put and get, so that tests can run that code anywhere.
check_LTLIBRARIES += tests/ucx/libfanwire_ucx.la
tests_ucx_libfanwire_ucx_la_SOURCES = $(ucx_sources)
tests_ucx_libfanwire_ucx_la_CFLAGS = $(AM_CFLAGS) $(UCX_CFLAGS) -DUCX_CLAIM_EMULATION=true
tests_ucx_libfanwire_ucx_la_LDFLAGS = $(MODULE_FLAGS) -rpath /nowhere
endif

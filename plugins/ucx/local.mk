if WITH_UCX
# UCX's headers are not free of warnings.
ucx_cflags = $(AM_CFLAGS) $(UCX_CFLAGS:-I%=-isystem%)
ucx_sources = plugins/common/descriptors.c plugins/common/descriptors.h \
	plugins/common/guarded_load.c plugins/common/guarded_load.h plugins/ucx/device.c \
	plugins/ucx/endpoint.c plugins/ucx/library.c plugins/ucx/library.h plugins/ucx/memory.c \
	plugins/ucx/post.c plugins/ucx/receive.c plugins/ucx/tidy.c plugins/ucx/tidy.h \
	plugins/ucx/transport.c plugins/ucx/ucx.h plugins/ucx/wire.c plugins/ucx/wire.h \
	plugins/ucx/worker.c

plugin_LTLIBRARIES += plugins/libfanwire_ucx.la
plugins_libfanwire_ucx_la_SOURCES = $(ucx_sources)
plugins_libfanwire_ucx_la_CFLAGS = $(ucx_cflags)
plugins_libfanwire_ucx_la_LDFLAGS = $(MODULE_FLAGS)

noinst_PROGRAMS += contrib/bench/direct_ucx
contrib_bench_direct_ucx_CFLAGS = $(ucx_cflags)
contrib_bench_direct_ucx_LDADD = $(UCX_LIBS)

# The same plugin, claiming UCX's emulated put and get, so that tests can run that code anywhere.
check_LTLIBRARIES += tests/ucx/libfanwire_ucx.la
tests_ucx_libfanwire_ucx_la_SOURCES = $(ucx_sources)
tests_ucx_libfanwire_ucx_la_CFLAGS = $(ucx_cflags) -DUCX_CLAIM_EMULATION=true
tests_ucx_libfanwire_ucx_la_LDFLAGS = $(MODULE_FLAGS) -rpath /nowhere
endif

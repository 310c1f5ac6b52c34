if WITH_LIBFABRIC
# It is not linked with libfabric, which it loads only where there is a use for it.
plugin_LTLIBRARIES += plugins/libfanwire_libfabric.la
plugins_libfanwire_libfabric_la_SOURCES = plugins/common/descriptors.c plugins/common/descriptors.h \
	plugins/common/guarded_load.c plugins/common/guarded_load.h plugins/libfabric/connection.c \
	plugins/libfabric/device.c \
	plugins/libfabric/endpoint.c plugins/libfabric/gate.c plugins/libfabric/gate.h \
	plugins/libfabric/libfabric.h plugins/libfabric/memory.c \
	plugins/libfabric/policy.c plugins/libfabric/policy.h plugins/libfabric/post.c \
	plugins/libfabric/progress.c plugins/libfabric/receive.c plugins/libfabric/send.c \
	plugins/libfabric/watch.c plugins/libfabric/wire.c plugins/libfabric/wire.h \
	plugins/libfabric/worker.c
plugins_libfanwire_libfabric_la_CFLAGS = $(AM_CFLAGS) $(LIBFABRIC_CFLAGS)
plugins_libfanwire_libfabric_la_LDFLAGS = $(MODULE_FLAGS)
endif

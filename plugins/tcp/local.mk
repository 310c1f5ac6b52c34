plugin_LTLIBRARIES += plugins/libfanwire_tcp.la
plugins_libfanwire_tcp_la_SOURCES = plugins/tcp/address.c plugins/tcp/connect.c \
	plugins/tcp/interfaces.c plugins/tcp/listen.c plugins/tcp/stream.c plugins/tcp/tcp.h \
	plugins/tcp/worker.c
plugins_libfanwire_tcp_la_LDFLAGS = $(MODULE_FLAGS)

noinst_LTLIBRARIES += components/libcomponents.la
components_libcomponents_la_LIBADD = -lm
components_libcomponents_la_SOURCES = components/components.c components/components.h \
	components/barrier/barrier.c components/barrier/drain.c components/api.c \
	components/fault.c components/fault.h \
	components/connector/connector.c components/connector/endpoint.c \
	components/connector/endpoint.h components/connector/handshake.c \
	components/exchange/buffers.c components/exchange/exchange.c \
	components/exchange/allgather.c \
	components/exchange/allgather.h components/exchange/roster.c
include components/multicast/local.mk

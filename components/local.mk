noinst_LTLIBRARIES += components/libcomponents.la
components_libcomponents_la_LIBADD = -lm
components_libcomponents_la_SOURCES = components/components.c components/components.h \
	components/barrier/barrier.c components/barrier/drain.c components/api.c \
	components/connector/connector.c components/connector/endpoint.c \
	components/connector/endpoint.h components/connector/handshake.c \
	components/exchange/buffers.c components/exchange/exchange.c \
	components/exchange/allgather.c \
	components/exchange/allgather.h components/exchange/roster.c components/multicast/api.c \
	components/multicast/engine.c components/multicast/group.c components/multicast/group.h \
	components/multicast/layout.c components/multicast/layout.h components/multicast/object.c \
	components/multicast/plan.c components/multicast/plan.h components/multicast/protocol.c \
	components/multicast/ring.c components/multicast/schedule.c components/multicast/schedule.h

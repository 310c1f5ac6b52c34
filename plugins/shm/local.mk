if WITH_SHM
shm_sources = \
	plugins/shm/connection.c \
	plugins/shm/memfd.c \
	plugins/shm/memfd.h \
	plugins/shm/plugin.c \
	plugins/shm/progress.c \
	plugins/shm/region.c \
	plugins/shm/ring.h \
	plugins/shm/shm.h \
	plugins/shm/socket.c \
	plugins/shm/socket.h

plugin_LTLIBRARIES += plugins/libfanwire_shm.la
plugins_libfanwire_shm_la_SOURCES = $(shm_sources)
plugins_libfanwire_shm_la_LDFLAGS = $(MODULE_FLAGS)

if HAVE_CMOCKA
check_PROGRAMS += tests/unit/shm_ring tests/unit/shm_endpoint
TESTS += tests/unit/shm_ring tests/unit/shm_endpoint
tests_unit_shm_ring_CFLAGS = $(AM_CFLAGS) $(CMOCKA_CFLAGS)
tests_unit_shm_ring_LDADD = $(CMOCKA_LIBS)
tests_unit_shm_ring_SOURCES = tests/unit/shm_ring.c
tests_unit_shm_endpoint_CFLAGS = $(AM_CFLAGS) $(CMOCKA_CFLAGS)
tests_unit_shm_endpoint_LDADD = $(CMOCKA_LIBS)
tests_unit_shm_endpoint_SOURCES = tests/unit/shm_endpoint.c $(shm_sources)
endif
endif

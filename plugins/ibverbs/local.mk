EXTRA_DIST += tests/system/ibverbs.sh tests/system/ibverbs_guest.sh

if WITH_IBVERBS
plugin_LTLIBRARIES += plugins/libfanwire_ibverbs.la
plugins_libfanwire_ibverbs_la_SOURCES = plugins/ibverbs/device.c plugins/ibverbs/endpoint.c \
	plugins/ibverbs/ibverbs.h plugins/ibverbs/memory.c plugins/ibverbs/policy.c \
	plugins/ibverbs/policy.h plugins/ibverbs/progress.c plugins/ibverbs/receive.c \
	plugins/ibverbs/send.c plugins/ibverbs/wire.c plugins/ibverbs/wire.h plugins/ibverbs/worker.c
plugins_libfanwire_ibverbs_la_CFLAGS = $(AM_CFLAGS) $(IBVERBS_CFLAGS)
plugins_libfanwire_ibverbs_la_LDFLAGS = $(MODULE_FLAGS)
plugins_libfanwire_ibverbs_la_LIBADD = $(IBVERBS_LIBS)

if HAVE_CMOCKA
IBVERBS_TEST_CFLAGS = $(AM_CFLAGS) $(IBVERBS_CFLAGS) $(CMOCKA_CFLAGS)
check_PROGRAMS += tests/unit/ibverbs_policy tests/unit/ibverbs_wire tests/unit/ibverbs_live
TESTS += tests/unit/ibverbs_policy tests/unit/ibverbs_wire
GUEST_TESTS += tests/system/ibverbs.sh

tests_unit_ibverbs_policy_SOURCES = tests/unit/ibverbs_policy.c plugins/ibverbs/policy.c
tests_unit_ibverbs_policy_CFLAGS = $(IBVERBS_TEST_CFLAGS)
tests_unit_ibverbs_policy_LDADD = $(CMOCKA_LIBS)

tests_unit_ibverbs_wire_SOURCES = tests/unit/ibverbs_wire.c plugins/ibverbs/wire.c
tests_unit_ibverbs_wire_CFLAGS = $(IBVERBS_TEST_CFLAGS)
tests_unit_ibverbs_wire_LDADD = $(CMOCKA_LIBS)

tests_unit_ibverbs_live_SOURCES = tests/unit/ibverbs_live.c
tests_unit_ibverbs_live_CFLAGS = $(IBVERBS_TEST_CFLAGS)
tests_unit_ibverbs_live_LDADD = $(CMOCKA_LIBS)
endif
endif

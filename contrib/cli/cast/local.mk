noinst_LTLIBRARIES += contrib/cli/libcast.la
contrib_cli_libcast_la_SOURCES = \
	contrib/cli/cast/cast.c \
	contrib/cli/cast/compare.c contrib/cli/cast/compare.h \
	contrib/cli/cast/deadline.h \
	contrib/cli/cast/directory.c contrib/cli/cast/directory.h \
	contrib/cli/cast/links.c contrib/cli/cast/links.h \
	contrib/cli/cast/measure.c \
	contrib/cli/cast/member.c contrib/cli/cast/member.h \
	contrib/cli/cast/mirror.c contrib/cli/cast/mirror.h \
	contrib/cli/cast/offers.c contrib/cli/cast/offers.h \
	contrib/cli/cast/outbox.c contrib/cli/cast/outbox.h \
	contrib/cli/cast/pack.c contrib/cli/cast/pack.h \
	contrib/cli/cast/place.c contrib/cli/cast/place.h \
	contrib/cli/cast/progress.c contrib/cli/cast/progress.h \
	contrib/cli/cast/publish.c contrib/cli/cast/publish.h \
	contrib/cli/cast/receiver.c \
	contrib/cli/cast/recipe.c contrib/cli/cast/recipe.h \
	contrib/cli/cast/ring.c contrib/cli/cast/ring.h \
	contrib/cli/cast/roll.c contrib/cli/cast/roll.h \
	contrib/cli/cast/sender.c \
	contrib/cli/cast/stream.c contrib/cli/cast/stream.h \
	contrib/cli/cast/text.c contrib/cli/cast/text.h \
	contrib/cli/cast/unpack.c contrib/cli/cast/unpack.h \
	contrib/cli/cast/walk.c contrib/cli/cast/walk.h \
	contrib/cli/cast/word.c contrib/cli/cast/word.h
contrib_cli_libcast_la_CPPFLAGS = $(AM_CPPFLAGS) $(XXHASH_CFLAGS)
contrib_cli_libcast_la_LIBADD = $(XXHASH_LIBS)

if HAVE_CMOCKA
check_PROGRAMS += tests/unit/cast_stream tests/unit/cast_files
TESTS += tests/unit/cast_stream tests/unit/cast_files
tests_unit_cast_stream_CFLAGS = $(AM_CFLAGS) $(CMOCKA_CFLAGS) $(XXHASH_CFLAGS)
tests_unit_cast_stream_LDADD = contrib/cli/libcast.la $(CMOCKA_LIBS)
tests_unit_cast_files_CFLAGS = $(AM_CFLAGS) $(CMOCKA_CFLAGS)
tests_unit_cast_files_LDADD = contrib/cli/libcast.la $(CMOCKA_LIBS)
endif

check_PROGRAMS += tests/unit/cast_slow
tests_unit_cast_slow_SOURCES = tests/unit/cast_slow.c contrib/cli/cli.c
tests_unit_cast_slow_CPPFLAGS = $(AM_CPPFLAGS)
tests_unit_cast_slow_LDADD = contrib/cli/libcast.la libfanwire.la

cast_tests = tests/system/cast_copy.sh tests/system/cast_faults.sh tests/system/cast_hosts.sh \
	tests/system/cast_lag.sh tests/system/cast_mounts.sh tests/system/cast_places.sh \
	tests/system/cast_repeat.sh
TESTS += $(cast_tests)
EXTRA_DIST += $(cast_tests) tests/system/cast_common.sh

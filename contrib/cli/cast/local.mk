# What turns files into a stream and back, and needs no network.
cast_files_sources = \
	contrib/cli/cast/directory.c contrib/cli/cast/directory.h \
	contrib/cli/cast/links.c contrib/cli/cast/links.h \
	contrib/cli/cast/mirror.c contrib/cli/cast/mirror.h \
	contrib/cli/cast/pack.c contrib/cli/cast/pack.h \
	contrib/cli/cast/place.c contrib/cli/cast/place.h \
	contrib/cli/cast/publish.c contrib/cli/cast/publish.h \
	contrib/cli/cast/stream.c contrib/cli/cast/stream.h \
	contrib/cli/cast/text.c contrib/cli/cast/text.h \
	contrib/cli/cast/unpack.c contrib/cli/cast/unpack.h \
	contrib/cli/cast/walk.c contrib/cli/cast/walk.h

noinst_LTLIBRARIES += contrib/cli/libcast.la
contrib_cli_libcast_la_SOURCES = $(cast_files_sources) \
	contrib/cli/cast/cast.c \
	contrib/cli/cast/member.c contrib/cli/cast/member.h \
	contrib/cli/cast/progress.c contrib/cli/cast/progress.h \
	contrib/cli/cast/ring.c contrib/cli/cast/ring.h \
	contrib/cli/cast/roll.c contrib/cli/cast/roll.h \
	contrib/cli/cast/sender.c
contrib_cli_libcast_la_CPPFLAGS = $(AM_CPPFLAGS) $(XXHASH_CFLAGS)
contrib_cli_libcast_la_LIBADD = $(XXHASH_LIBS)

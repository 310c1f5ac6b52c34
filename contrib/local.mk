bin_PROGRAMS += bin/fanwire
bin_fanwire_SOURCES = contrib/cli/cli.c contrib/cli/cli.h contrib/cli/info.c contrib/cli/main.c \
	contrib/cli/run.c contrib/cli/perf/collective.c contrib/cli/perf/pair.c \
	contrib/cli/perf/perf.c contrib/cli/perf/perf.h \
	contrib/cli/perf/report.c
bin_fanwire_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS)
bin_fanwire_LDADD = contrib/cli/libcast.la libfanwire.la $(JANSSON_LIBS)
EXTRA_DIST += contrib/bootstrap contrib/bench/multicast contrib/bench/pair contrib/bench/mpi_bcast.c
EXTRA_DIST += contrib/examples/multicast.c

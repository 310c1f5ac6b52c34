bin_PROGRAMS += bin/fanwire
bin_fanwire_SOURCES = contrib/cli/cli.c contrib/cli/cli.h contrib/cli/info.c contrib/cli/main.c \
	contrib/cli/run.c contrib/cli/perf/collective.c contrib/cli/perf/pair.c \
	contrib/cli/perf/perf.c contrib/cli/perf/perf.h \
	contrib/cli/perf/report.c
bin_fanwire_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS)
bin_fanwire_LDADD = contrib/cli/libcast.la libfanwire.la $(JANSSON_LIBS)
EXTRA_DIST += contrib/bootstrap contrib/packaging contrib/bench/hardware contrib/bench/mpi_bcast.c \
	contrib/bench/python_member.py contrib/bench/run.py contrib/bench/suite
EXTRA_DIST += contrib/examples/multicast.c

check_PROGRAMS += contrib/examples/checkpoint contrib/examples/client_server \
	contrib/examples/event_loop contrib/examples/exchange
contrib_examples_checkpoint_LDADD = libfanwire.la
contrib_examples_client_server_LDADD = libfanwire.la
contrib_examples_event_loop_LDADD = libfanwire.la
contrib_examples_exchange_LDADD = libfanwire.la

check_PROGRAMS += contrib/bench/stamps
contrib_bench_stamps_LDADD = libfanwire.la
contrib_bench_stamps_LDFLAGS = -no-install

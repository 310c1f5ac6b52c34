EXTRA_DIST += tests/fuzz/run

if WITH_FUZZER
FUZZER = -fsanitize=fuzzer -no-install

# These run whole jobs in the simulator.
FUZZ_TARGETS = tests/fuzz/multicast tests/fuzz/frames tests/fuzz/control
check_LTLIBRARIES += tests/fuzz/libstage.la
tests_fuzz_libstage_la_SOURCES = tests/fuzz/fuzz.h tests/fuzz/stage.c tests/fuzz/stage.h \
	tests/fuzz/tamper.c tests/fuzz/tamper.h tests/fuzz/taps.c tests/sim/context.c
tests_fuzz_libstage_la_CPPFLAGS = $(tests_sim_sim_CPPFLAGS)
tests_fuzz_libstage_la_LIBADD = tests/sim/libfanwire_sim.la $(libfanwire_la_LIBADD)
TAPS = $(FUZZER) -Wl,--wrap=connection_send,--wrap=fw_channel_send
tests_fuzz_control_LDADD = tests/fuzz/libstage.la
tests_fuzz_control_LDFLAGS = $(TAPS)
tests_fuzz_frames_LDADD = tests/fuzz/libstage.la
tests_fuzz_frames_LDFLAGS = $(TAPS)
tests_fuzz_multicast_LDADD = tests/fuzz/libstage.la
tests_fuzz_multicast_LDFLAGS = $(TAPS)

# These have the sources of a plugin built in.
TRACING = $(AM_CFLAGS) -fsanitize-coverage=trace-cmp
FUZZ_TARGETS += tests/fuzz/tcp tests/fuzz/shm tests/fuzz/ibverbs tests/fuzz/libfabric tests/fuzz/ucx
tests_fuzz_tcp_SOURCES = tests/fuzz/tcp.c tests/fuzz/host.h $(plugins_libfanwire_tcp_la_SOURCES)
tests_fuzz_shm_SOURCES = tests/fuzz/shm.c $(shm_sources)
tests_fuzz_ibverbs_SOURCES = tests/fuzz/ibverbs.c plugins/ibverbs/wire.c
tests_fuzz_libfabric_SOURCES = tests/fuzz/libfabric.c plugins/libfabric/wire.c
tests_fuzz_ucx_SOURCES = tests/fuzz/ucx.c plugins/ucx/wire.c
tests_fuzz_tcp_CFLAGS = $(TRACING)
tests_fuzz_tcp_LDFLAGS = $(FUZZER)
tests_fuzz_tcp_LDADD =
tests_fuzz_shm_CFLAGS = $(TRACING)
tests_fuzz_shm_LDFLAGS = $(FUZZER)
tests_fuzz_shm_LDADD =
tests_fuzz_ibverbs_CFLAGS = $(TRACING)
tests_fuzz_ibverbs_LDFLAGS = $(FUZZER)
tests_fuzz_ibverbs_LDADD =
tests_fuzz_libfabric_CFLAGS = $(TRACING)
tests_fuzz_libfabric_LDFLAGS = $(FUZZER)
tests_fuzz_libfabric_LDADD =
tests_fuzz_ucx_CFLAGS = $(TRACING)
tests_fuzz_ucx_LDFLAGS = $(FUZZER)
tests_fuzz_ucx_LDADD =

FUZZ_TARGETS += tests/fuzz/cast
tests_fuzz_cast_SOURCES = tests/fuzz/cast.c tests/fuzz/tamper.c contrib/cli/cast/stream.c \
	contrib/cli/cast/word.c
tests_fuzz_cast_CFLAGS = $(TRACING) $(XXHASH_CFLAGS)
tests_fuzz_cast_LDFLAGS = $(FUZZER)
tests_fuzz_cast_LDADD = $(XXHASH_LIBS)

check_PROGRAMS += $(FUZZ_TARGETS)
check-fuzz: $(FUZZ_TARGETS)
	$(srcdir)/tests/fuzz/run $(FUZZ_TARGETS)
endif

# The plugin is also the simulator's library: the program links it, and each context then finds the
# same copy through FANWIRE_PLUGIN_PATH.
check_LTLIBRARIES += tests/sim/libfanwire_sim.la
tests_sim_libfanwire_sim_la_SOURCES = tests/sim/world/engine.c tests/sim/world/fabric.h \
	tests/sim/world/links.c tests/sim/world/memory.c tests/sim/world/plugin.c \
	tests/sim/world/process.c tests/sim/world/wire.c tests/sim/world/world.h
tests_sim_libfanwire_sim_la_CFLAGS = $(AM_CFLAGS) -fvisibility=default -fno-semantic-interposition
tests_sim_libfanwire_sim_la_LDFLAGS = -avoid-version -shared -rpath /nowhere
tests_sim_libfanwire_sim_la_LIBADD = -lm

check_PROGRAMS += tests/sim/sim
tests_sim_sim_SOURCES = tests/sim/context.c tests/sim/main.c tests/sim/scale.c tests/sim/sim.h \
	tests/sim/schedules/buffer.c tests/sim/schedules/check.c tests/sim/schedules/faults.c \
	tests/sim/schedules/member.c tests/sim/schedules/receiver.c tests/sim/schedules/run.c \
	tests/sim/schedules/schedule.h tests/sim/schedules/script.c tests/sim/schedules/sender.c
tests_sim_sim_CPPFLAGS = $(AM_CPPFLAGS) -DLIBRARY='"$(abs_builddir)/tests/sim/.libs"'
tests_sim_sim_LDFLAGS = -no-install
tests_sim_sim_LDADD = tests/sim/libfanwire_sim.la libfanwire.la -lm
EXTRA_DIST += tests/sim/.clang-format tests/sim/scale.sh
TESTS += tests/sim/sim tests/sim/scale.sh

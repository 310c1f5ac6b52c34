TEST_EXTENSIONS = .sh
AM_TESTS_ENVIRONMENT = export top_srcdir='$(abs_top_srcdir)' top_builddir='$(abs_top_builddir)' \
	PATH='$(abs_top_builddir)/bin':"$$PATH" FANWIRE_DEVICES=lo;
EXTRA_DIST += tests/tools tests/topologies tests/system/check.bash $(SHELL_TESTS) \
	tests/system/manual.sh tests/system/manual.c.in tests/system/release.sh

if HAVE_CMOCKA
check_LTLIBRARIES += tests/system/libjob.la tests/system/libfanwire_flaky.la
tests_system_libjob_la_SOURCES = tests/system/job.c tests/system/job.h tests/system/ends.c \
	tests/system/ends.h tests/system/party.c tests/system/party.h
tests_system_libjob_la_LIBADD = libfanwire.la $(CMOCKA_LIBS)
tests_system_libfanwire_flaky_la_SOURCES = tests/system/flaky_plugin.c
tests_system_libfanwire_flaky_la_CPPFLAGS = $(AM_CPPFLAGS) \
	-DTCP_PLUGIN='"$(abs_builddir)/plugins/.libs/libfanwire_tcp.so"'
tests_system_libfanwire_flaky_la_LDFLAGS = $(MODULE_FLAGS) -rpath /nowhere

# Programs of one source file each. These use the public API between real processes.
SYSTEM_TESTS = tests/system/access tests/system/fake_clock tests/system/faults tests/system/huge \
	tests/system/meeting tests/system/multicast tests/system/unload
SYSTEM_TESTS += tests/system/buffers tests/system/connector tests/system/drain \
	tests/system/endpoints tests/system/huge_access tests/system/lists tests/system/members \
	tests/system/regions tests/system/sharing tests/system/streams tests/system/survivors
SYSTEM_TESTS += tests/system/containers tests/system/crowd tests/system/mishaps tests/system/soak \
	tests/system/threads
LDADD = tests/system/libjob.la libfanwire.la $(CMOCKA_LIBS)
tests_system_unload_CPPFLAGS = $(AM_CPPFLAGS) -DLIBRARY='"$(abs_builddir)/.libs/libfanwire.so"'
tests_system_unload_LDADD = $(CMOCKA_LIBS)

# These reach inside.
UNIT_TESTS = tests/unit/copy tests/unit/layout tests/unit/locality tests/unit/plan \
	tests/unit/schedule tests/unit/values
INTERNALS = components/libcomponents.la core/libcore.la $(CMOCKA_LIBS)
tests_unit_copy_LDADD = $(INTERNALS)
tests_unit_layout_LDADD = $(INTERNALS)
tests_unit_locality_CPPFLAGS = $(AM_CPPFLAGS) $(HWLOC_CFLAGS)
tests_unit_locality_LDADD = $(INTERNALS)
tests_unit_plan_LDADD = $(INTERNALS)
tests_unit_schedule_LDADD = $(INTERNALS)
tests_unit_values_LDADD = $(INTERNALS)
EXTRA_DIST += tests/unit/unit.h

SHELL_TESTS = tests/system/command.sh tests/system/devices.sh tests/system/hosts.sh \
	tests/system/install.sh tests/system/selection.sh
SHELL_TESTS += tests/system/examples.sh
if !SANITIZED
TESTS += tests/system/manual.sh
endif

check_PROGRAMS += $(SYSTEM_TESTS) $(UNIT_TESTS)
TESTS += $(SYSTEM_TESTS) $(UNIT_TESTS) $(SHELL_TESTS)

check-units:
	$(MAKE) $(AM_MAKEFLAGS) check-TESTS check_PROGRAMS= check_LTLIBRARIES= \
		TESTS="`printf '%s\n' $(TESTS) | grep ^tests/unit/ | xargs`"

check-release: dist
	$(AM_TESTS_ENVIRONMENT) $(abs_srcdir)/tests/system/release.sh

# For a build with --enable-sanitizers=thread: makes only what this one test needs, and runs it.
check-threads: all-local plugins/libfanwire_tcp.la plugins/libfanwire_shm.la tests/system/threads
	tests/system/threads
endif

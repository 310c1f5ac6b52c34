if HAVE_CMOCKA
bin_PROGRAMS += bin/fanwire-conformance
bin_fanwire_conformance_SOURCES = \
	core/value.c \
	core/value.h \
	tests/conformance/arrival.c \
	tests/conformance/cases/access.c \
	tests/conformance/cases/close.c \
	tests/conformance/cases/connect.c \
	tests/conformance/cases/frames.c \
	tests/conformance/cases/hygiene.c \
	tests/conformance/cases/keys.c \
	tests/conformance/cases/listen.c \
	tests/conformance/cases/module.c \
	tests/conformance/cases/transfers.c \
	tests/conformance/cases/wake.c \
	tests/conformance/channel.c \
	tests/conformance/frame.c \
	tests/conformance/host.c \
	tests/conformance/launch.c \
	tests/conformance/link.c \
	tests/conformance/main.c \
	tests/conformance/pattern.c \
	tests/conformance/post.c \
	tests/conformance/region.c \
	tests/conformance/report.c \
	tests/conformance/runner.h \
	tests/conformance/side.c \
	tests/conformance/side.h \
	tests/conformance/supervise.c
bin_fanwire_conformance_CPPFLAGS = $(AM_CPPFLAGS) \
	-DRELATIVE_PLUGIN_DIR="\"`realpath -ms --relative-to='$(bindir)' '$(plugindir)'`\""
bin_fanwire_conformance_CFLAGS = $(AM_CFLAGS) $(CMOCKA_CFLAGS)
bin_fanwire_conformance_LDADD = $(CMOCKA_LIBS)

# Plugins for testing the suite. Libtool builds a shared module only if it is given an -rpath.
MOCK_FLAGS = $(MODULE_FLAGS) -rpath /nowhere
check_LTLIBRARIES += \
	tests/conformance/mocks/libfanwire_example.la \
	tests/conformance/mocks/libfanwire_faulty.la \
	tests/conformance/mocks/libfanwire_onesided.la
tests_conformance_mocks_libfanwire_example_la_SOURCES = contrib/examples/plugin/example.c
tests_conformance_mocks_libfanwire_example_la_LDFLAGS = $(MOCK_FLAGS)
tests_conformance_mocks_libfanwire_faulty_la_SOURCES = tests/conformance/mocks/faulty.c \
	tests/conformance/mocks/inner.h
tests_conformance_mocks_libfanwire_faulty_la_LDFLAGS = $(MOCK_FLAGS)
tests_conformance_mocks_libfanwire_onesided_la_SOURCES = tests/conformance/mocks/onesided.c
tests_conformance_mocks_libfanwire_onesided_la_LDFLAGS = $(MOCK_FLAGS)

TESTS += tests/conformance/command.sh tests/conformance/example.sh tests/conformance/two_hosts.sh
if WITH_SHM
TESTS += tests/conformance/defects.sh tests/conformance/plugins.sh
endif
endif

EXTRA_DIST += \
	contrib/examples/plugin/Makefile \
	contrib/examples/plugin/example.c \
	tests/conformance/command.sh \
	tests/conformance/common.bash \
	tests/conformance/defects.sh \
	tests/conformance/example.sh \
	tests/conformance/plugins.sh \
	tests/conformance/two_hosts.sh

if HAVE_CMOCKA
bin_PROGRAMS += bin/fanwire-conformance
bin_fanwire_conformance_SOURCES = \
	core/value.c \
	core/value.h \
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
endif

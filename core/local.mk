pkginclude_HEADERS = core/include/fanwire/fanwire.h core/include/fanwire/plugin.h \
	core/include/fanwire/types.h core/include/fanwire/context.h core/include/fanwire/group.h \
	core/include/fanwire/region.h core/include/fanwire/endpoint.h core/include/fanwire/api.h
pkgconfig_DATA = core/fanwire.pc
EXTRA_DIST += core/fanwire.map core/fanwire.pc.in
CLEANFILES = core/fanwire.pc

# Its paths are relative, so that an installation can be moved.
from_pc = `realpath -ms --relative-to='$(pkgconfigdir)'
core/fanwire.pc: core/fanwire.pc.in Makefile
	$(AM_V_GEN)$(MKDIR_P) core && sed -e "s|@libdir_from_pc[@]|$(from_pc) '$(libdir)'`|" \
		-e "s|@includedir_from_pc[@]|$(from_pc) '$(includedir)'`|" \
		-e 's|@PACKAGE_VERSION[@]|$(VERSION)|' $(srcdir)/core/fanwire.pc.in >$@

# Unit tests link the internals; everything else links libfanwire.la.
noinst_LTLIBRARIES += core/libcore.la
core_libcore_la_CPPFLAGS = $(AM_CPPFLAGS) $(PMIX_CPPFLAGS) $(SODIUM_CFLAGS) $(HWLOC_CFLAGS)
core_libcore_la_LIBADD = $(SODIUM_LIBS) $(HWLOC_LIBS)
core_libcore_la_SOURCES = core/access.c core/base.c core/base.h core/bell.c core/bell.h \
	core/catalog.c core/catalog.h core/channel.c core/component.h core/config.c core/config.h \
	core/context.c core/context.h core/copy.c core/copy.h core/emulate.c core/env.c core/env.h core/hold.c \
	core/host.c core/inbox.c core/inbox.h core/inspect.c core/keys.c core/lane.h core/link.c \
	core/loader.c core/locality.c core/locality.h core/message.c core/options.c core/peer.c \
	core/peer.h core/progress.c core/region.c core/region.h core/route.c core/stripe.c \
	core/timer.c core/transfer.c core/transfer.h core/value.c core/value.h core/wire.h core/worker.c \
	core/call.c core/detour.c core/guest.c core/info.c core/table.c \
	core/lock.c core/lock.h core/pool.h core/race.c core/race.h core/spin.c core/spin.h core/task.h \
	core/memory.c core/operation.c core/operation.h core/request.c core/request.h \
	core/control/bootstrap.c core/control/connection.c core/control/control.c \
	core/control/control.h core/control/handshake.c core/control/internal.h core/control/key.c \
	core/control/guest.c core/control/port.c core/control/member.c core/control/rendezvous.c \
	core/control/recall.c core/control/relay.c
core_libcore_la_SOURCES += core/launcher/detect.c core/launcher/launcher.h core/launcher/meet.c \
	core/launcher/nodelist.c core/launcher/pmi.c core/launcher/pmix.c

lib_LTLIBRARIES += libfanwire.la
libfanwire_la_SOURCES =
libfanwire_la_LIBADD = core/libcore.la components/libcomponents.la
# fanwire_at_flush is known by its address, which -Bsymbolic-functions must not make a second one.
libfanwire_la_LDFLAGS = -version-info 0:0:0 -Wl,--version-script=$(srcdir)/core/fanwire.map \
	-Wl,--export-dynamic-symbol=fanwire_at_flush
EXTRA_libfanwire_la_DEPENDENCIES = core/fanwire.map

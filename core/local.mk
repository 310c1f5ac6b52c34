pkginclude_HEADERS = core/include/fanwire/fanwire.h core/include/fanwire/plugin.h \
	core/include/fanwire/types.h
pkgconfig_DATA = core/fanwire.pc

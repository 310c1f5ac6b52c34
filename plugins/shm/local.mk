if WITH_SHM
shm_sources = \
	plugins/shm/connection.c \
	plugins/shm/memfd.c \
	plugins/shm/memfd.h \
	plugins/shm/plugin.c \
	plugins/shm/progress.c \
	plugins/shm/region.c \
	plugins/shm/ring.h \
	plugins/shm/shm.h \
	plugins/shm/socket.c \
	plugins/shm/socket.h

plugin_LTLIBRARIES += plugins/libfanwire_shm.la
plugins_libfanwire_shm_la_SOURCES = $(shm_sources)
plugins_libfanwire_shm_la_LDFLAGS = $(MODULE_FLAGS)
endif

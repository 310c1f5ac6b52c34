mpi_sources = contrib/mpi/bcast.c contrib/mpi/bcast.h contrib/mpi/carrier.c contrib/mpi/carrier.h \
	contrib/mpi/contest.c contrib/mpi/contest.h contrib/mpi/host.h contrib/mpi/payload.c \
	contrib/mpi/payload.h contrib/mpi/settings.c contrib/mpi/settings.h
# Open MPI's internal headers are not free of warnings.
openmpi_cflags = $(AM_CFLAGS) $(OPENMPI_CFLAGS:-I%=-isystem%)
mpich_cflags = $(AM_CFLAGS) $(MPICH_CFLAGS:-I%=-isystem%)
# A launcher's other hosts have no LD_LIBRARY_PATH, so these find the library from where they lie.
# Given libfanwire.la, libtool would also link them again in the build tree with every install.
mpi_ldflags = $(MODULE_FLAGS) -Wl,--no-as-needed,.libs/libfanwire.so,--as-needed

if WITH_OPENMPI_COMPONENT
componentdir = $(plugindir)/openmpi
component_LTLIBRARIES = contrib/mpi/mca_coll_fanwire.la
contrib_mpi_mca_coll_fanwire_la_SOURCES = $(mpi_sources) contrib/mpi/component.c
contrib_mpi_mca_coll_fanwire_la_CFLAGS = $(openmpi_cflags)
contrib_mpi_mca_coll_fanwire_la_LDFLAGS = $(mpi_ldflags) -Wl,-rpath,'$$ORIGIN/../..'
contrib_mpi_mca_coll_fanwire_la_LIBADD = $(OPENMPI_LIBS) -lopen-pal
EXTRA_contrib_mpi_mca_coll_fanwire_la_DEPENDENCIES = libfanwire.la
endif

if WITH_OPENMPI
lib_LTLIBRARIES += contrib/mpi/libfanwire_pmpi_openmpi.la
contrib_mpi_libfanwire_pmpi_openmpi_la_SOURCES = $(mpi_sources) contrib/mpi/pmpi.c \
	contrib/mpi/recipe.c
contrib_mpi_libfanwire_pmpi_openmpi_la_CFLAGS = $(openmpi_cflags)
contrib_mpi_libfanwire_pmpi_openmpi_la_LDFLAGS = $(mpi_ldflags) -Wl,-rpath,'$$ORIGIN'
contrib_mpi_libfanwire_pmpi_openmpi_la_LIBADD = $(OPENMPI_LIBS)
EXTRA_contrib_mpi_libfanwire_pmpi_openmpi_la_DEPENDENCIES = libfanwire.la
endif

if WITH_MPICH
lib_LTLIBRARIES += contrib/mpi/libfanwire_pmpi_mpich.la
contrib_mpi_libfanwire_pmpi_mpich_la_SOURCES = $(mpi_sources) contrib/mpi/pmpi.c \
	contrib/mpi/recipe.c
contrib_mpi_libfanwire_pmpi_mpich_la_CFLAGS = $(mpich_cflags)
contrib_mpi_libfanwire_pmpi_mpich_la_LDFLAGS = $(mpi_ldflags) -Wl,-rpath,'$$ORIGIN'
contrib_mpi_libfanwire_pmpi_mpich_la_LIBADD = $(MPICH_LIBS)
EXTRA_contrib_mpi_libfanwire_pmpi_mpich_la_DEPENDENCIES = libfanwire.la
endif

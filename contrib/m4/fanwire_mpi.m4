# FANWIRE_MPI
#
# Adds --with-openmpi, --with-openmpi-component and --with-mpich, and sets $mpi_summary.
AC_DEFUN([FANWIRE_MPI], [
    FANWIRE_OPTIONAL([mpi_summary], [openmpi], [the PMPI library for Open MPI], [WITH_OPENMPI],
        [FANWIRE_FIND_OPENMPI([have=yes])], [libopenmpi-dev, 4.0 or later])
    FANWIRE_OPTIONAL([mpi_summary], [openmpi-component], [the coll component for Open MPI],
        [WITH_OPENMPI_COMPONENT], [FANWIRE_FIND_OPENMPI([FANWIRE_CHECK_COLL_HEADERS])],
        [libopenmpi-dev 4.x, with its internal headers])
    FANWIRE_OPTIONAL([mpi_summary], [mpich], [the PMPI library for MPICH], [WITH_MPICH],
        [PKG_CHECK_MODULES([MPICH], [mpich >= 3.3], [have=yes], [:])], [libmpich-dev, 3.3 or later])
])

AC_DEFUN([FANWIRE_FIND_OPENMPI], [PKG_CHECK_MODULES([OPENMPI], [ompi-c >= 4], [$1], [:])])

AC_DEFUN([FANWIRE_CHECK_COLL_HEADERS], [
    saved_CPPFLAGS=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $OPENMPI_CFLAGS"
    AC_CHECK_DECL([MCA_COLL_BASE_VERSION_2_0_0], [have=yes], [], [[
        #include <ompi_config.h>
        #include <ompi/communicator/communicator.h>
        #include <ompi/mca/coll/base/coll_base_functions.h>]])
    CPPFLAGS=$saved_CPPFLAGS
])

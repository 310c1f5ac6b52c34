EXTRA_DIST += tests/mpi/behaviour.sh tests/mpi/cases.sh tests/mpi/common.bash tests/mpi/framework.sh \
	tests/mpi/launch.bash tests/mpi/objects.py tests/mpi/programs.sh tests/mpi/sections.f90

check_PROGRAMS += tests/mpi/framework
tests_mpi_framework_LDADD =
TESTS += tests/mpi/framework.sh

if HAVE_CMOCKA
check_PROGRAMS += tests/mpi/contest
tests_mpi_contest_SOURCES = tests/mpi/contest.c contrib/mpi/contest.c
tests_mpi_contest_LDADD = $(CMOCKA_LIBS)
TESTS += tests/mpi/contest
endif

if WITH_OPENMPI_COMPONENT
if WITH_OPENMPI
if WITH_MPICH
mpi_cases = tests/mpi/cases.c tests/mpi/cases.h tests/mpi/datatypes.c tests/mpi/errors.c
check_PROGRAMS += tests/mpi/cases_openmpi tests/mpi/cases_mpich
tests_mpi_cases_openmpi_SOURCES = $(mpi_cases)
tests_mpi_cases_openmpi_CFLAGS = $(openmpi_cflags)
tests_mpi_cases_openmpi_LDADD = $(OPENMPI_LIBS)
tests_mpi_cases_mpich_SOURCES = $(mpi_cases)
tests_mpi_cases_mpich_CFLAGS = $(mpich_cflags)
tests_mpi_cases_mpich_LDADD = $(MPICH_LIBS)
check_LTLIBRARIES += tests/mpi/yield.la
tests_mpi_yield_la_LDFLAGS = $(MODULE_FLAGS) -rpath /nowhere

TESTS += tests/mpi/cases.sh
if !SANITIZED
TESTS += tests/mpi/behaviour.sh tests/mpi/programs.sh
endif
endif
endif
endif

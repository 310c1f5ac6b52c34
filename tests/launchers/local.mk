EXTRA_DIST += tests/launchers/common.bash tests/launchers/mpi.sh tests/launchers/slurm.sh \
	tests/launchers/torchrun.sh

if HAVE_CMOCKA
check_PROGRAMS += tests/launchers/nodelist tests/launchers/rank
tests_launchers_nodelist_LDADD = $(INTERNALS)
tests_launchers_rank_LDADD = libfanwire.la
TESTS += tests/launchers/nodelist
# Under AddressSanitizer, PMIx leaks and MPICH cannot be loaded with dlopen.
if !SANITIZED
TESTS += tests/launchers/mpi.sh
endif
endif

# These need launchers that `make check` does without.
.PHONY: check-slurm check-torchrun
check-slurm check-torchrun: all tests/launchers/rank
	$(AM_TESTS_ENVIRONMENT) $(abs_srcdir)/tests/launchers/$(@:check-%=%).sh

#!/usr/bin/env bash
# Programs and language bindings that were not made for Fanwire.
# shellcheck source=tests/mpi/common.bash
. "${top_srcdir:?}/tests/mpi/common.bash"
export FANWIRE_MPI_THRESHOLD=1

# A pickled object takes two broadcasts.
test_mpi4py() {
    for way in component pmpi_openmpi; do
        launch "$way" 3 /usr/bin/python3 "$top_srcdir/tests/mpi/objects.py"
        as_expected 3
    done
}

# Debian's example input, with a smaller matrix.
test_hpcc() {
    sed 's/^1000\( *Ns\)/200\1/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt
    for way in component pmpi_openmpi; do
        rm -f hpccoutf.txt
        launch "$way" 4 hpcc
        (($(carried 0) >= 10 && $(carried 3) >= 10)) || fail "$(<out)"
        cp hpccoutf.txt out
        says '^Success=1'
        never_says 'FAILED'
    done
}

test_fortran() {
    succeeds mpif90.openmpi -o sections "$top_srcdir/tests/mpi/sections.f90"
    launch component 3 ./sections
    as_expected 3
    succeeds mpif90.mpich -o sections "$top_srcdir/tests/mpi/sections.f90"
    launch pmpi_mpich 3 ./sections
    as_expected 3
}

run_tests "$@"

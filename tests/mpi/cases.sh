#!/usr/bin/env bash
# MPI_Bcast does what MPI says, through the component and through each PMPI library.
# shellcheck source=tests/mpi/common.bash
. "${top_srcdir:?}/tests/mpi/common.bash"

test_any_root_size_datatype_and_thread_and_errors_reach_the_handler() {
    for way in "${ways[@]}"; do
        forced "$way" 3 threads sizes datatypes progress bad_arguments mismatch no_memory
        says 'the root sent 100 bytes, but this rank expected 99'
        says 'no memory to pack 562949953421312 bytes'
    done
    [[ ! -e $HOME/.fanwire ]] || fail "the key was not a fresh one"
}

# The component also sees the broadcasts with which Open MPI makes an intercommunicator.
test_any_intracommunicator() {
    for way in "${ways[@]}"; do
        launch "$way" 4 FANWIRE_MPI_THRESHOLD=1 "$(cases_for "$way")" communicators
        if [[ $way == component ]]; then as_expected 4 -ge; else as_expected 4; fi
        never_says 'left to MPI'
    done
}

run_tests "$@"

#!/usr/bin/env bash
# When Fanwire carries a broadcast and when it stands back, what it holds, and how it fails.
# shellcheck source=tests/mpi/common.bash
. "${top_srcdir:?}/tests/mpi/common.bash"

test_ranks_that_take_turns_or_come_late() {
    export FANWIRE_PATIENCE=50ms
    forced component 5 turns late
    FANWIRE_TRANSPORTS=tcp forced pmpi_mpich 4 turns late progress
}

test_a_communicator_takes_what_it_holds_with_it() {
    for way in "${ways[@]}"; do
        forced "$way" 2 holdings
        says '16 communicators use Fanwire already'
    done
}

test_processes_from_two_worlds() {
    export FANWIRE_MPI_THRESHOLD=100k
    btl=tcp,vader,self launch component 2 "$(cases_for component)" spawn
    [[ $(grep -c 'carried 4 of .* on 1 communicators' out) == 4 ]] || fail "$(<out)"
}

test_more_than_2_gib() {
    forced component 2 huge_element
    forced pmpi_mpich 2 huge
}

test_a_rank_that_falls_silent_is_an_error_at_the_others() {
    FANWIRE_TIMEOUT=1s forced component 4 frozen
    says 'MPI_Bcast of 8388608 bytes from rank 3: .*member 3'
    says 'MPI_Bcast of 8388608 bytes from rank 1: .*member 0'
}

test_a_thousand_communicators_start_nothing() {
    for way in "${ways[@]}"; do
        launch "$way" 2 "$(cases_for "$way")" thousand
        says 'carried 0 of 1000 broadcasts, 0 bytes, on 0 communicators'
    done
}

test_the_data_is_right_whichever_wins() {
    for way in component pmpi_mpich; do
        launch "$way" 3 "$(cases_for "$way")" contest
        says 'carried [1-9][0-9]* of 63 broadcasts, .* on 1 communicators'
        [[ $(sed -n 's/^fanwire .: carried//p' out | sort -u | wc -l) == 1 ]] || fail "$(<out)"
    done
}

test_with_no_settings_it_carries_a_single_long_broadcast_between_hosts() {
    local hosts=4 cluster=$top_srcdir/tests/tools/cluster
    export CLUSTER=${CLUSTER:-mpi$$}
    # shellcheck disable=SC2064
    trap "$(printf '%q' "$cluster") down" EXIT
    succeeds "$cluster" up 4 500mbit
    # Between hosts MPICH 4.0 may hang in MPI_Finalize, with or without Fanwire.
    for way in component pmpi_openmpi; do
        launch "$way" 4 FANWIRE_MPI_REPORT=2 FANWIRE_LOG=info "$(cases_for "$way")" once
        as_expected 4
        says 'tcp.*eth0'
    done
}

# unevenly WAY VARIABLE=VALUE...: only the second of two ranks has these.
unevenly() {
    local one=("$(cases_for "$1")" one)
    launch "$1" 1 "${one[@]}" : -n 1 "${with[@]}" "${@:2}" "${one[@]}"
}

test_settings_count_if_any_rank_has_them_and_another_jobs_do_not() {
    unset FANWIRE_MPI_REPORT
    for way in component pmpi_mpich; do
        mpi_command "$way" 2
        unevenly "$way" FANWIRE_MPI_THRESHOLD=$' 1000\r' FANWIRE_MPI_REPORT=1 FANWIRE_RANK=7 \
            FANWIRE_SIZE=9 FANWIRE_ROOT=127.0.0.1:1 FANWIRE_KEY=the-key-of-another-job FANWIRE_JOB=x
        says '^fanwire 0: carried 1 of 2 broadcasts, 1000 bytes, on 1 communicators$'
        never_says '^fanwire 1'
    done
}

test_what_fanwire_cannot_do_at_one_rank_is_left_to_the_host_by_all() {
    export FANWIRE_MPI_THRESHOLD=1
    mpi_command pmpi_mpich 2
    unevenly pmpi_mpich FANWIRE_TRANSPORTS=pigeon
    says "^fanwire 1: FANWIRE_TRANSPORTS names 'pigeon'.* left to MPI"
    says '^fanwire 0: carried 0 of 2'
    FANWIRE_TRANSPORTS=shm unevenly pmpi_mpich FANWIRE_TRANSPORTS=tcp
    says 'transport.* left to MPI'
    says '^fanwire 0: carried 0 of 2'
    unevenly pmpi_mpich FANWIRE_MPI_THRESHOLD=lots
    says "^fanwire 1: FANWIRE_MPI_THRESHOLD is 'lots'; expected .* left to MPI"
    says '^fanwire 0: carried 0 of 2'
}

test_it_is_silent_unless_asked_or_an_option_is_misspelt() {
    unset FANWIRE_MPI_REPORT
    launch pmpi_mpich 2 FANWIRE_MPI_THRESHOLD=1 "$(cases_for mpich)" one
    never_says fanwire
    launch pmpi_mpich 2 FANWIRE_MPI_TRESHOLD=1 "$(cases_for mpich)" one
    says 'FANWIRE_MPI_TRESHOLD is not an option; did you mean FANWIRE_MPI_THRESHOLD'
}

test_an_mpi_that_accepts_gpu_memory_keeps_its_broadcasts_unless_told() {
    local gpu=(LD_PRELOAD="$work/gpu.so $libdir/libfanwire_pmpi_mpich.so" "$(cases_for mpich)")
    succeeds cc -shared -fPIC -o gpu.so -xc - <<<'int MPIX_Query_cuda_support(void) { return 1; }'
    launch pmpi_mpich 2 "${gpu[@]}" contest
    says 'accepts GPU memory'
    says 'carried 0 of 63'
    launch pmpi_mpich 2 FANWIRE_MPI_THRESHOLD=1000 "${gpu[@]}" one
    as_expected 2
}

run_tests "$@"

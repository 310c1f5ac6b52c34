#!/usr/bin/env bash
# Under Open MPI's mpirun and MPICH's hydra. MPIRUN, HYDRA, LIBMPI and LIBMPICH name others than
# Debian's.
# shellcheck source=tests/launchers/common.bash disable=SC2016
. "${top_srcdir:?}/tests/launchers/common.bash"
hosts=198.18.0.1,198.18.0.2,198.18.0.3
libmpi=${LIBMPI:-libmpi.so.40} libmpich=${LIBMPICH:-libmpich.so.12}
printf '#!/bin/sh\nexec "%s" rsh "$@"\n' "$cluster" >rsh
chmod +x rsh

mpirun=("$cluster" exec 0 "${MPIRUN:-mpirun.openmpi}" --oversubscribe --bind-to none)
mpirun_across=("${mpirun[@]}" --mca plm_rsh_agent "$work/rsh" --mca plm_rsh_no_tree_spawn 1
    -x PATH -H "$hosts" --map-by node)
hydra=("$cluster" exec 0 "${HYDRA:-mpiexec.hydra}")
hydra_across=("${hydra[@]}" -launcher rsh -launcher-exec "$work/rsh" -hosts "$hosts"
    -localhost 198.18.0.1)
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self OMPI_MCA_mpi_yield_when_idle=1 UCX_TLS=tcp,self

test_cast_on_one_host_and_on_three_with_a_key_of_the_job() {
    casts 8 "${mpirun[@]}" -n 8
    casts 8 "${mpirun_across[@]}" -n 8
    casts 8 "${hydra[@]}" -n 8
    casts 8 "${hydra_across[@]}" -n 8
    no_key_was_made
}

test_contexts_in_turn_and_at_once() {
    local steps=(open send close alone close open open send close open send)
    succeeds "${mpirun_across[@]}" -n 4 "$rank" "${steps[@]}"
    done_by 4
    succeeds "${hydra_across[@]}" -n 4 "$rank" "${steps[@]}"
    done_by 4
}

test_beside_mpi_whichever_starts_first() {
    local steps
    for steps in 'mpi=@ open send close mpi_barrier open mpi_finalize send' \
        'open mpi=@ mpi_barrier open send close mpi_barrier mpi_finalize'; do
        # shellcheck disable=SC2086
        succeeds "${mpirun[@]}" -n 2 "${leaky[@]}" "$rank" ${steps/@/$libmpi}
        done_by 2
        # shellcheck disable=SC2086
        succeeds "${hydra[@]}" -n 2 "${leaky[@]}" "$rank" ${steps/@/$libmpich}
        done_by 2
    done
}

test_a_second_program_in_each_rank() {
    FANWIRE_ROOT=127.0.0.1:7000 FANWIRE_KEY=a-key-for-both-programs \
        succeeds "${mpirun[@]}" -n 2 sh -c '"$0" open send && "$0" open send' "$rank"
    done_by 2 0 0 1 1
    fails_with 1 "${hydra[@]}" -n 2 sh -c '"$0" open send && "$0" open send' "$rank"
    says 'PMI_FD has been closed.*FANWIRE_ROOT'
    FANWIRE_ROOT=127.0.0.1:7000 FANWIRE_KEY=a-key-for-both-programs \
        succeeds "${hydra[@]}" -n 2 sh -c '"$0" open send && "$0" open send' "$rank"
    done_by 2 0 0 1 1
}

test_a_forked_child_is_refused_and_does_no_harm() {
    succeeds "${hydra[@]}" -n 2 "${leaky[@]}" "$rank" open close child open send
    says 'child: .*the process that forked this one'
    done_by 2
}

test_the_flags_that_let_survivors_finish() {
    timeout 120 "${mpirun_across[@]}" --enable-recovery -n 4 "$rank" open die=2 send >out 2>&1
    done_by 4 0 1 3
    timeout 120 "${hydra_across[@]}" -disable-auto-cleanup -n 4 env --ignore-signal=USR1 \
        "$rank" open die=2 send >out 2>&1
    done_by 4 0 1 3
}

test_a_rank_that_never_opens_a_context() {
    local script='[ "$PMIX_RANK$PMI_RANK" = 1 ] && exec sleep 600; exec "$0" open'
    export FANWIRE_START_TIMEOUT=200ms
    fails_with 1 "${mpirun[@]}" --mca odls_base_sigkill_timeout 0 -n 2 "${leaky[@]}" sh -c "$script" "$rank"
    says 'launcher openmpi: not all ranks have opened a context within FANWIRE_START_TIMEOUT'
    timeout 120 "${hydra[@]}" -n 2 "${leaky[@]}" sh -c "$script" "$rank" >out 2>&1
    (($? != 0 && $? != 124)) || fail "hydra did not end the job"
    says 'launcher hydra: not all ranks have opened a context within FANWIRE_START_TIMEOUT'
}

test_fanwire_run_under_a_launcher_is_a_job_of_its_own() {
    succeeds "${hydra[@]}" -n 2 fanwire run -n 3 "$rank" open send
    done_by 3 0 0 1 1 2 2
}

test_the_library_does_not_link_pmix() {
    succeeds readelf --dynamic "$top_builddir/.libs/libfanwire.so"
    says libsodium
    never_says pmix
}

run_tests "$@"

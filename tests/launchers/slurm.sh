#!/usr/bin/env bash
# Under a real Slurm: `make check-slurm`. Needs what tests/tools/slurm does.
# shellcheck source=tests/launchers/common.bash disable=SC2016
. "${top_srcdir:?}/tests/launchers/common.bash"
"$top_srcdir/tests/tools/slurm" up 3 LaunchParameters=use_interactive_step || exit 99
slurm=("$top_srcdir/tests/tools/slurm" exec)
srun=("${slurm[@]}" srun --export=ALL)
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self OMPI_MCA_mpi_yield_when_idle=1 UCX_TLS=tcp,self

test_cast_with_a_key_of_the_job() {
    forget_keys
    casts 8 "${srun[@]}" --mpi=pmix -N3 -n8
    casts 8 "${srun[@]}" --mpi=pmi2 -N3 -n8
    no_key_was_made
}

test_cast_with_no_mpi_plugin() {
    casts 8 "${srun[@]}" --mpi=none -N1 -n8
    casts 8 "${srun[@]}" --mpi=none -N3 -n8 --distribution=cyclic
    casts 4 "${srun[@]}" --mpi=none -w 'host[0,2]' -N2 -n4
    casts 4 "${srun[@]}" --mpi=none -w 'host[1-2]' -N2 -n4
    casts 3 "${srun[@]}" --mpi=none -w host0,host2,host1 -n3 --distribution=arbitrary
    ! "${srun[@]}" --mpi=none -w host2,host0 -n2 --distribution=arbitrary --kill-on-bad-exit "$rank" open send >out 2>&1 ||
        fail "rank 0 was found on the second node"
    says "look for rank 0 on the step's first node, host0"
}

test_heterogeneous_steps() {
    succeeds "${srun[@]}" --mpi=none -w host0 -n1 "$rank" open send : -w 'host[1-2]' -N2 -n3 "$rank" open send
    done_by 4
    # In this order, the PMIx plugin of Slurm 22.05 cannot connect its own daemons.
    succeeds "${srun[@]}" --mpi=pmi2 -w host2 -n1 "$rank" open send : -w 'host[0-1]' -N2 -n3 "$rank" open send
    done_by 4
}

test_steps_at_once_and_programs_in_turn() {
    succeeds "${slurm[@]}" salloc -N3 -n12 sh -c 'for mpi in none none pmi2 pmix; do
        WORD=$((word += 1)) srun --mpi=$mpi --overlap -N3 -n3 sh -c "$0 open open send &&
            { [ $mpi = pmix ] || $0 open send; }" &
    done; wait' "$rank"
    done_by 3 {0,1,2}{,,,,,,}
}

# Between hosts MPICH 4.0 may hang in MPI_Finalize, with or without Fanwire.
test_beside_mpi() {
    succeeds "${srun[@]}" --mpi=pmix -N2 "${leaky[@]}" "$rank" mpi=libmpi.so.40 open send mpi_barrier mpi_finalize
    done_by 2
    succeeds "${srun[@]}" --mpi=pmi2 -N1 -n2 "${leaky[@]}" "$rank" mpi=libmpich.so.12 open send mpi_barrier mpi_finalize
    done_by 2
    succeeds "${srun[@]}" --mpi=pmi2 -N1 -n2 "${leaky[@]}" LD_PRELOAD=libmpich.so.12 \
        ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0 "$rank" open mpi=libmpich.so.12 send mpi_finalize
    done_by 2
}

test_other_launchers_in_an_allocation() {
    for mpi in none pmi2 pmix; do
        export SLURM_MPI_TYPE=$mpi
        casts 6 "${slurm[@]}" salloc -N3 --ntasks-per-node=2 mpirun.openmpi --bind-to none
        casts 6 "${slurm[@]}" salloc -N3 --ntasks-per-node=2 mpiexec.hydra
        succeeds "${srun[@]}" -N2 fanwire run -n 3 "$rank" open send
        done_by 3 0 0 1 1 2 2
    done
}

# in_shell COMMAND: types into the shell that it starts.
in_shell() {
    succeeds "${slurm[@]}" script -qec "$1" /dev/null \
        <<<"$rank open send; srun --mpi=none --overlap -N2 -n2 $rank open send; exit"
    says 'rank 0 of 1 is done'
    says 'rank 1 of 2 is done'
}

test_a_shell_or_a_batch_script_is_alone_and_its_steps_are_not() {
    in_shell 'salloc -N2 -n4'
    in_shell 'srun --mpi=none -N2 -n4 --pty sh'
    in_shell 'srun --mpi=pmix -N2 -n4 --pty sh'
    in_shell 'srun --mpi=pmi2 -N2 -n4 --pty sh'
    succeeds "${slurm[@]}" sbatch --wait -N2 -n4 --output=batch --wrap "$rank open send"
    mv batch out
    done_by 1
    succeeds "${srun[@]}" -N2 -n2 sh -c \
        '[ $SLURM_PROCID = 1 ] || sbatch --wait -N2 -n2 --output=batch --wrap "$0 open send"' "$rank"
    mv batch out
    done_by 1
}

test_the_flags_that_let_survivors_finish() {
    for mpi in none pmi2; do
        PAUSE=3 fails_with 137 "${srun[@]}" --mpi=$mpi --kill-on-bad-exit=0 --wait=0 --no-kill -N3 -n4 \
            "$rank" open die=2 send
        done_by 4 0 1 3
    done
}

export FANWIRE_START_TIMEOUT=${FANWIRE_START_TIMEOUT:-1m}
run_tests "$@"

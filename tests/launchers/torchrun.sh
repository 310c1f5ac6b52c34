#!/usr/bin/env bash
# Under a real torchrun, which must be on PATH: `make check-torchrun`.
# shellcheck source=tests/launchers/common.bash disable=SC2016
. "${top_srcdir:?}/tests/launchers/common.bash"
export OMP_NUM_THREADS=1 FANWIRE_START_TIMEOUT=1m
share_key

# on_two_hosts PORT COMMAND...: two ranks on each.
on_two_hosts() {
    local agent=(torchrun --no-python --nnodes 2 --nproc-per-node 2 --master-addr 198.18.0.1
        --master-port "$1")
    "$cluster" exec 1 "${agent[@]}" --node-rank 1 "${@:2}" &
    "$cluster" exec 0 "${agent[@]}" --node-rank 0 "${@:2}" && wait $!
}
export -f on_two_hosts
export cluster

test_cast_on_one_host_and_on_two() {
    casts 4 "$cluster" exec 0 torchrun --no-python --nproc-per-node 4
    casts 4 bash -c 'on_two_hosts 29500 "$@"' bash
}

job_on_port() {
    WORD=$1 succeeds bash -c 'on_two_hosts "$@"' bash "$1" "$rank" open open send
    done_by 4
}

test_two_jobs_at_once() {
    at_once 'job_on_port 29500' 'job_on_port 29501'
}

test_workers_that_it_restarts_meet_again() {
    succeeds "$cluster" exec 0 torchrun --no-python --nproc-per-node 3 --max-restarts 1 sh -c \
        '[ "$TORCHELASTIC_RESTART_COUNT" = 1 ] || exec "$0" open die=1 send; exec "$0" open send' "$rank"
    done_by 3
}

run_tests "$@"

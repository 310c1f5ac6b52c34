# shellcheck shell=bash
# What the benchmarks between hosts share: a set of hosts, and a directory in memory, until exit.
set -euo pipefail
top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cluster=$top/tests/tools/cluster
export CLUSTER=bench$$
work=$(mktemp -d -p /run)
mount -t tmpfs bench "$work"
trap '"$cluster" down; umount --lazy "$work"; rmdir "$work"' EXIT

# make_hosts COUNT RATE [LINKS]: sets `wire` to one link's bytes per second.
make_hosts() {
    "$cluster" up "$@"
    "$cluster" exec 1 iperf3 --server --one-off --daemon
    until "$cluster" exec 1 ss -Hltn | grep -q 5201; do sleep 0.05; done
    # shellcheck disable=SC2034 # for the caller
    wire=$("$cluster" exec 0 iperf3 --client 198.18.0.2 --time 2 --omit 1 --json |
        jq '.end.sum_received.bits_per_second / 8')
}

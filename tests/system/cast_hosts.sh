#!/usr/bin/env bash
# A cast between hosts, of which one has a slow link and one is unplugged. Needs root.
#
#   cast_hosts.sh [CLUSTER]
((EUID == 0)) || { echo "making hosts needs root"; exit 77; }
# shellcheck source=tests/system/cast_common.sh
. "${top_srcdir:?}/tests/system/cast_common.sh"
cluster=$top_srcdir/tests/tools/cluster
export CLUSTER=${1:-cast$$}
unset FANWIRE_DEVICES
trap '"$cluster" down; clean_up' EXIT

has_received() {
    (($("$cluster" exec "$1" cat /sys/class/net/eth0/statistics/rx_bytes) > 1000000))
}

# At its first rate, rank 2 would need longer than `ended` waits.
a_slow_link_and_a_cut_one() {
    noise src 16M
    mkdir log
    "$cluster" up 6 200mbit
    "$cluster" rate 2 2mbit
    FANWIRE_TIMEOUT=2s timeout 100 "$cluster" job '0 1 2 3 4 5' \
        bash -c "$(declare -f member); member src dst%r" &
    job=$!
    pids=()
    await has_received 4
    "$cluster" link 4 down
    ended 0 1 3 5
    expect test ! -e dst2
    "$cluster" rate 2 1gbit
    finish 1 0 0 0 1 0
    says 0 'rank 4 failed: .*cut off'
    says 0 'complete copy: rank 4$'
    says 4 'incomplete.*member 0'
    same src dst{0,1,2,3,5}
    expect test ! -e dst4
}

check a_slow_link_and_a_cut_one

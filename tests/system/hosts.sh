#!/usr/bin/env bash
# Jobs across hosts with rate-limited links. Needs root.
# shellcheck source=tests/system/check.bash disable=SC2016
. "${top_srcdir:?}/tests/system/check.bash"
((EUID == 0)) || { echo "making hosts needs root"; exit 77; }
cluster=$top_srcdir/tests/tools/cluster
stamps=$top_builddir/contrib/bench/stamps
export CLUSTER=hosts$$
unset FANWIRE_DEVICES
trap '"$cluster" down; rm -rf "$work"' EXIT

# counter HOST INTERFACE rx|tx
counter() {
    "$cluster" exec "$1" cat "/sys/class/net/$2/statistics/$3_bytes"
}

# between VALUE LEAST MOST
between() {
    (($1 >= $2 && $1 <= $3)) || fail "$1 is not between $2 and $3"
}

test_each_byte_enters_a_host_once_however_ranks_are_placed() {
    local size=$((4 << 20))
    for setting in '0 0 0 1 1 1 2 2 2|' '0 1 2 0 1 2 0 1 2|' '1 0 1 1 2 0 1|tcp'; do
        succeeds "$cluster" up 3 2gbit
        FANWIRE_TRANSPORTS=${setting#*|} succeeds "$cluster" job "${setting%|*}" \
            fanwire perf mcast -s $size -n 1 -w 0 --json
        json_is '.carriers | has("tcp/eth0") and (has("shm/memory") or has("tcp/lo"))'
        for host in 0 1 2; do
            ((host == ${setting::1})) || between "$(counter $host eth0 rx)" $size $((size * 11 / 10))
        done
    done
}

# in_mid_object HOST MEGABYTES COMMAND...: runs it in the background, once they have reached that host.
in_mid_object() {
    {
        while (($(counter "$1" eth0 rx) < $2 * 1000000)); do sleep 0.05; done
        "${@:3}"
    } &
}

# finished RANK...: just these have had the object, which they have checked.
finished() {
    [[ $(grep -oP '"rank": \K\d+' out | sort -n | xargs) == "$*" ]] || fail "not $*: $(<out)"
}

# Starting over would bring 3 MB more. Headers, the sender's probe of 512 KiB and a window of blocks
# for each repair bring about 1.
test_survivors_finish_without_an_unplugged_relay_and_without_starting_over() {
    local size=$((8 << 20))
    succeeds "$cluster" up 5 30mbit
    in_mid_object 4 3 "$cluster" link 2 down
    FANWIRE_TIMEOUT=2s FANWIRE_LOG=info FANWIRE_ALGORITHM=chain FANWIRE_BLOCK_SIZE=32k \
        fails_with 1 "$cluster" job '0 1 2 3 4' "$stamps" $size
    finished 0 1 3 4
    says 'fanwire 0: .*member 2 (is frozen or cut off|has died or cannot be reached)'
    for host in 1 3 4; do between "$(counter $host eth0 rx)" $size $((size + 1500000)); done
}

test_all_fail_when_the_sender_is_unplugged() {
    succeeds "$cluster" up 4 50mbit
    in_mid_object 3 1 "$cluster" link 0 down
    FANWIRE_TIMEOUT=1s fails_with 1 "$cluster" job '0 1 2 3' fanwire perf mcast -s 64MiB
    for rank in 1 2 3; do says "rank $rank: .*member 0 (is frozen or cut off|has died)"; done
}

test_a_broken_link_between_two_live_members_is_routed_around() {
    succeeds "$cluster" up 5 50mbit
    in_mid_object 3 1 "$cluster" exec 2 ip route add blackhole 198.18.0.4
    FANWIRE_TIMEOUT=2s FANWIRE_LOG=info FANWIRE_ALGORITHM=chain \
        succeeds "$cluster" job '0 1 2 3 4' "$stamps" 6MiB
    finished 0 1 2 3 4
    says 'member [23] (cannot reach|gets no answer from) member [23]'
}

test_a_broken_link_to_the_sender_is_routed_around() {
    succeeds "$cluster" up 4 100mbit
    in_mid_object 1 1 "$cluster" exec 0 ip route add blackhole 198.18.0.2
    FANWIRE_TIMEOUT=2s FANWIRE_LOG=info succeeds "$cluster" job '0 1 2 3' fanwire perf mcast -s 8MiB -n 2
    says 'the link to member [01] is broken, so it is reached through member [23]'
    says 'member 1: using detour'
    never_says 'frozen or cut off'
}

test_members_that_could_never_call_each_other_go_round_until_they_can() {
    succeeds "$cluster" up 3 100mbit
    succeeds "$cluster" exec 1 ip route add blackhole 198.18.0.3
    in_mid_object 2 4 "$cluster" exec 1 ip route del blackhole 198.18.0.3
    FANWIRE_TIMEOUT=1s FANWIRE_LOG=info FANWIRE_ALGORITHM=chain \
        succeeds "$cluster" job '0 1 2' fanwire perf mcast -s 4MiB -n 6
    says 'the link to member 2 is broken, so it is reached through member 0'
    says 'member 2 is reached directly again'
    says 'carried by tcp/eth0'
}

# It is made fast again only when the others have finished.
test_a_host_with_a_slow_link_is_served_apart() {
    succeeds "$cluster" up 5 200mbit
    succeeds "$cluster" rate 2 4mbit
    {
        until (($(grep -c '"rank"' out) >= 3)); do sleep 0.05; done
        counter 2 eth0 rx >by_then
        "$cluster" rate 2 200mbit
    } &
    FANWIRE_LOG=info succeeds "$cluster" job '0 1 2 3 4' "$stamps" 32MiB
    finished 0 1 2 3 4
    says 'member . (has a slow link to|gets no answer from) member 2'
    between "$(<by_then)" 0 $((16 << 20))
}

test_a_saturated_link_is_not_a_dead_one() {
    succeeds "$cluster" up 3 20mbit
    FANWIRE_TIMEOUT=1s succeeds "$cluster" job '0 1 2' fanwire perf mcast -s 6MiB -n 1 -w 0
}

test_the_same_bridge_address_on_every_host_does_no_harm() {
    succeeds "$cluster" up 3
    for host in 0 1 2; do
        succeeds "$cluster" exec $host sh -ec '
            ip link add docker0 type veth peer name inside; ip addr add 198.19.0.1/24 dev docker0
            ip link set docker0 up; ip link set inside up
            until ip -brief link show docker0 | grep -q " UP "; do sleep 0.05; done'
    done
    FANWIRE_DEVICES=docker0,eth0 FANWIRE_LOG=info succeeds "$cluster" job '0 1 2' fanwire perf mcast -s 1MiB
    says 'passing over tcp on docker0'
    says 'carried by tcp/eth0:'
    never_says 'carried by .*docker0'
}

test_two_links_share_a_large_object_unless_told_not_to() {
    local size=$((16 << 20))
    succeeds "$cluster" up 3 500mbit 2
    succeeds "$cluster" job '0 1 2' fanwire perf mcast -s $size -n 1 -w 0
    says 'carried by tcp/eth0:'
    says 'carried by tcp/eth1:'
    for host in 1 2; do
        between "$(counter $host eth0 rx)" $((size / 4)) $((size * 3 / 4))
        between "$(counter $host eth1 rx)" $((size / 4)) $((size * 3 / 4))
    done
    FANWIRE_RAILS=1 succeeds "$cluster" job '0 1 2' fanwire perf mcast -s 4MiB -n 1 -w 0
    never_says 'eth0\+eth1'
}

test_hosts_with_only_ipv6() {
    succeeds "$cluster" up 3
    for host in 0 1 2; do
        succeeds "$cluster" exec $host sh -ec "
            ip -4 addr flush dev eth0; ip addr add 2001:2::$((host + 1))/64 dev eth0 nodad"
    done
    succeeds "$cluster" job '0 1 2' env 'FANWIRE_ROOT=[2001:2::1]:7000' fanwire perf mcast -s 1MiB
    says 'carried by tcp/eth0'
}

# As Debian sets a machine up, its own name leads to loopback.
test_a_host_name_that_resolves_to_loopback_on_its_own_host() {
    succeeds "$cluster" up 2
    echo '127.0.1.1 host0' >names-host0
    printf '198.18.0.1 host0\n127.0.1.1 host1\n' >names-host1
    succeeds "$cluster" job '0 1 0 1' sh -ec '
        mount --bind "names-$(hostname)" /etc/hosts
        FANWIRE_ROOT=host0:7000 exec fanwire perf mcast -s 1MiB'
    says 'carried by tcp/eth0'
}

run_tests "$@"

#!/usr/bin/env bash
# The part of ibverbs.sh that runs inside tests/tools/softroce.
# shellcheck source=tests/system/check.bash
source "${top_srcdir:?}/tests/system/check.bash"
[[ -d /sys/class/infiniband/rxe1 && -x /boot/busybox ]] || fail "run ibverbs.sh instead"
chmod 777 .

# Libtool's wrappers are shell scripts, which are slow on an emulated processor.
export PATH=$top_builddir/bin/.libs:$top_builddir/bin:$top_builddir/tests/system/.libs:$PATH
export LD_LIBRARY_PATH=$top_builddir/.libs
export FANWIRE_TRANSPORTS=ibverbs FANWIRE_DEVICES=rxe0,lo FANWIRE_TIMEOUT=60s
plugin=$top_builddir/plugins/.libs/libfanwire_ibverbs.so

# Goes before a limit in bytes and a command. The one right left reads a private build directory.
# shellcheck disable=SC2016 # the inner shell expands these
with_memlock=(sh -c 'exec prlimit --memlock="$0" setpriv --reuid 65534 --regid 65534 --clear-groups \
    --inh-caps +dac_read_search --ambient-caps +dac_read_search "$@"')

# Goes before `VARIABLE "VALUE..." COMMAND...`, and starts one member for each of the values.
# shellcheck disable=SC2016
members=(bash -c 'exec fanwire run -n "$(wc -w <<<"$1")" -- bash -c \
    "values=($1); export $0=\${values[FANWIRE_RANK]}; exec \"\$@\"" member "${@:2}"')

# mcast SIZES LAUNCHER...: sends each size twice and checks every byte. The log is left in `out`.
mcast() {
    timeout 120 "${@:2}" fanwire perf mcast --sizes "$1" --runs 1 --json >report 2>out ||
        fail "mcast failed: $(<out)"
}

reports() {
    jq -e "$1" report >/dev/null || fail "not true: $1"$'\n'"$(cat report out)"
}

carried_by() {
    reports ".carriers | keys | join(\" \") == \"$*\""
}

# Just so many bytes went by native writes, and little else in frames.
written() {
    reports "[.carriers[].bytes_direct] | add == $1"
    reports "[.carriers[].bytes_sent] | add < $1 + 500000"
}

packets() {
    echo "$(<"/sys/class/infiniband/$1/ports/1/hw_counters/rcvd_pkts")"
}

# on_both_rails COMMAND...: each device receives far more packets than connecting takes.
on_both_rails() {
    local first second
    first=$(packets rxe0) second=$(packets rxe1)
    FANWIRE_DEVICES=rxe0,rxe1,lo "$@"
    first=$(($(packets rxe0) - first)) second=$(($(packets rxe1) - second))
    ((first >= 200 && second >= 200)) || fail "the devices received $first and $second packets"
}

# For suites that watch for hangs themselves, and may outlast the limit that `succeeds` sets.
passes() {
    "$@" >out 2>&1 || fail "$* failed: $(<out)"
    echo "# $1: $SECONDS s" >&2
}

conforms() {
    FANWIRE_IBVERBS_ACK_TIMEOUT=250ms passes fanwire-conformance --timeout 60s --check-token yes \
        --device rxe0 --peer-device "$1" "$plugin" "${@:2}"
    never_says '^skip .*(CAP_(WRITE|READ|NOTICE)|arm)'
}

test_conformance_across_devices() {
    conforms rxe1
}

# Only the path differs, so this repeats what depends on it.
test_conformance_on_one_device() {
    conforms rxe0 'connect*' 'both_sides*' '*_moves_exactly*' 'notice*' 'revoked*' '*fence*'
}

test_plugin() {
    succeeds "${with_memlock[@]}" unlimited "$top_builddir/tests/unit/ibverbs_live" "$plugin" \
        rxe0:1 rxe1:1
}

test_library_access() {
    passes access
}

test_library_faults() {
    FANWIRE_TIMEOUT=3s passes faults
}

test_library_survivors() {
    FANWIRE_TIMEOUT=3s passes survivors
    passes sharing
    FANWIRE_TIMEOUT=3s passes mishaps
}

test_library_regions_and_endpoints() {
    local name
    for name in lists regions buffers drain streams endpoints connector members; do
        passes "$name"
    done
    FANWIRE_DEVICES=rxe0,rxe1,lo passes endpoints 'each_pair_*'
    says '^4 pairs'
}

# Only here can the pool be changed.
test_huge_pages_from_the_pool() {
    trap 'echo 0 >/proc/sys/vm/nr_hugepages' EXIT
    echo 4 >/proc/sys/vm/nr_hugepages
    FANWIRE_TRANSPORTS=shm FANWIRE_DEVICES=lo passes regions 'contiguous_*'
    never_says 'no huge pages'
}

test_library_multicast() {
    passes multicast
}

test_a_transport_that_is_ruled_out_is_not_started() {
    LD_DEBUG=files succeeds fanwire perf barrier --count 1
    says 'file=libibverbs'
    never_says 'libfabric\.so\.1'
}

test_one_device() {
    mcast 1,5000,3000001 fanwire run -n 3 --
    carried_by ibverbs/rxe0:1
    written $((2 * 2 * 3000001))
}

test_two_devices() {
    mcast 1,5000,3000001 "${members[@]}" FANWIRE_DEVICES "rxe0,lo rxe1,lo rxe0,lo rxe1,lo rxe1,lo"
    carried_by ibverbs/rxe0:1 ibverbs/rxe1:1
    written $((2 * 4 * 3000001))
}

# The second rail is connected while data flows, so a short job might end without it.
# Posts are so slow here that `auto` would often make one block of an object, which takes one rail.
test_two_rails() {
    FANWIRE_BLOCK_SIZE=128k on_both_rails mcast 4M,4M,4M,4M,4M,4M,4M,4M fanwire run -n 2 --
    carried_by ibverbs/rxe0:1 ibverbs/rxe1:1
    written $((64 << 20))
    on_both_rails passes access
}

test_three_transports_in_one_group() {
    FANWIRE_ALGORITHM=sequential FANWIRE_DEVICES=^rxe1 mcast 5000,3000001 \
        "${members[@]}" FANWIRE_TRANSPORTS "shm,ibverbs,tcp shm,tcp ibverbs,tcp tcp"
    carried_by ibverbs/rxe0:1 shm/memory tcp/lo
    reports '.carriers["ibverbs/rxe0:1"].bytes_direct == 2 * 3000001'
}

# The chain goes by shm, then ibverbs, then tcp.
test_relays_pass_blocks_between_transports() {
    local algorithm
    for algorithm in chain binomial; do
        FANWIRE_ALGORITHM=$algorithm FANWIRE_BLOCK_SIZE=128k FANWIRE_DEVICES=^rxe1 mcast 1,1000001 \
            "${members[@]}" FANWIRE_TRANSPORTS "shm,tcp shm,ibverbs,tcp ibverbs,tcp tcp"
        reports '.carriers | keys | length == 3'
    done
}

test_first_choice_after_shm() {
    FANWIRE_TRANSPORTS=^shm FANWIRE_DEVICES='' FANWIRE_RAILS=1 mcast 1MiB fanwire run -n 2 --
    reports '.carriers | keys | all(startswith("ibverbs/"))'
}

test_memlock_too_small_for_the_object() {
    mcast 12MiB "${with_memlock[@]}" $((8 << 20)) fanwire run -n 2 --
    carried_by ibverbs/rxe0:1
    reports '.carriers[].bytes_direct == 0'
    says 'within 8192 KiB of locked memory; raise the memlock limit'
    (($(grep -c memlock out) <= 2)) || fail "a member warned more than once: $(<out)"
}

test_memlock_too_small_for_a_region() {
    local kind
    for kind in put get; do
        succeeds "${with_memlock[@]}" $((8 << 20)) fanwire run -n 2 -- \
            fanwire perf "$kind" --sizes 9MiB --runs 1 --warmup 0
        says 'carried by ibverbs/rxe0:1: .* sent, 0 B by direct access'
        says 'raise the memlock limit'
    done
}

test_memlock_too_small_for_an_endpoint() {
    FANWIRE_TRANSPORTS=ibverbs,tcp mcast 1MiB "${with_memlock[@]}" $((64 << 10)) fanwire run -n 2 --
    carried_by tcp/lo
    says 'within 64 KiB of locked memory; raise the memlock limit'
    fails_with 2 "${with_memlock[@]}" $((32 << 10)) fanwire-conformance "$plugin"
    says 'within 32 KiB of locked memory'
    never_says 'libibverbs: Warning'
}

# A third port, which is down at first, and then has only an IPv6 address.
test_bad_ports() {
    trap 'rdma link delete rxe2; ip link delete net2' EXIT
    succeeds ip link add net2 type veth peer name net3
    succeeds rdma link add rxe2 type rxe netdev net2
    FANWIRE_DEVICES=rxe2,rxe1,lo FANWIRE_LOG=info mcast 1MiB fanwire run -n 2 --
    carried_by ibverbs/rxe1:1
    says 'rxe2:1.*the port is down'

    succeeds ip link set net2 up
    succeeds ip link set net3 up
    succeeds sh -c 'until rdma link show rxe2/1 | grep -q ACTIVE; do sleep 0.1; done'
    FANWIRE_TRANSPORTS=ibverbs,tcp FANWIRE_LOG=info \
        mcast 1MiB "${members[@]}" FANWIRE_DEVICES "rxe0,lo rxe2,lo"
    carried_by tcp/lo
    says 'one end uses IPv4 and the other IPv6'
}

# Members 1 and 2 are relays on rxe1, whose link goes down in mid-object. Only 2 has another way.
test_a_link_that_goes_down() {
    local before
    before=$(packets rxe1)
    trap 'ip link set net1 up; until (($(rdma link | grep -c ACTIVE) == 2)); do sleep 0.1; done' EXIT
    {
        # Any other program would take longer to start than the object does to arrive.
        while (($(packets rxe1) < before + 300)); do :; done
        /boot/busybox ip link set net1 down
    } &
    # shellcheck disable=SC2016
    FANWIRE_TRANSPORTS=ibverbs,tcp FANWIRE_TIMEOUT=5s FANWIRE_LOG=info FANWIRE_ALGORITHM=chain \
        FANWIRE_BLOCK_SIZE=128k FANWIRE_IBVERBS_ACK_TIMEOUT=100ms \
        succeeds "${members[@]}" FANWIRE_DEVICES "rxe0,lo rxe1,lo rxe1,lo rxe0,lo" sh -c '
            [ $FANWIRE_RANK != 1 ] || FANWIRE_TRANSPORTS=ibverbs
            "$0" 16MiB || echo "$FANWIRE_RANK gave up"' "$top_builddir/contrib/bench/stamps"
    for rank in 0 2 3; do says "\"rank\": $rank"; done
    says 'member 2: using tcp'
    says '1 gave up'
    never_says '[023] gave up|wrong data'
}

test_options() {
    FANWIRE_IBVERBS_GID_INDEX=1 FANWIRE_IBVERBS_SERVICE_LEVEL=3 FANWIRE_IBVERBS_TRAFFIC_CLASS=106 \
        mcast 1MiB fanwire run -n 2 --
    written $((2 << 20))
    FANWIRE_IBVERBS_GID_INDEX=9 fanwire info >out 2>&1
    says 'FANWIRE_IBVERBS_GID_INDEX names an empty entry'
    FANWIRE_IBVERBS_SERVICE_LEVEL=16 fanwire info >out 2>&1
    says 'FANWIRE_IBVERBS_SERVICE_LEVEL is 16; expected 0 to 15'
}

test_cast() {
    local rank
    mkdir -p source/empty
    cp -a /usr/include/infiniband source/
    ln -s infiniband/verbs.h source/link
    head -c 64M /dev/urandom >source/large
    on_both_rails succeeds "${members[@]}" FANWIRE_DEVICES "rxe0,lo rxe1,lo rxe0,lo" \
        fanwire cast source copy.%r
    for rank in 0 1 2; do succeeds diff -r --no-dereference source "copy.$rank"; done
    rm -r source copy.*
}

# The devices count each message that finds no receive, which credits rule out. Soft-RoCE counts a
# dropped answer to a large read the same way, so only traffic without reads is looked at.
test_no_message_waits_for_a_receive() {
    local counters=(/sys/class/infiniband/rxe[01]/ports/1/hw_counters/*rnr*) before
    before=$(cat "${counters[@]}") || fail "the devices have no such counters"
    conforms rxe1 again_is_followed_by_writable both_sides_flood_at_once each_notice_arrives_once
    [[ $(cat "${counters[@]}") == "$before" ]] || fail "$(grep . "${counters[@]}")"
}

run_tests "$@"

#!/usr/bin/env bash
# Runs inside tests/tools/softroce, for ibverbs.sh:  ibverbs_guest.sh BUILD_DIRECTORY [CHECK...]
set -euo pipefail
[[ -d /sys/class/infiniband/rxe1 && -x /boot/busybox ]] || { echo "run ibverbs.sh instead" >&2; exit 2; }
build=$1
shift
plugin=$build/plugins/.libs/libfanwire_ibverbs.so

# Libtool's wrappers are shell scripts, which are slow on an emulated processor.
export PATH=$build/bin/.libs:$build/bin:$PATH LD_LIBRARY_PATH=$build/.libs
export FANWIRE_TRANSPORTS=ibverbs FANWIRE_DEVICES=rxe0,lo FANWIRE_TIMEOUT=60s
cd /tmp

fail() {
    echo "FAIL: $*" >&2
    exit 1
}

expect() {
    grep -q -- "$1" "$2" || { cat "$2"; fail "$2 lacks: $1"; }
}

# unprivileged MEMLOCK_KIB COMMAND...: the one right that is left reads a private build directory.
unprivileged() (
    ulimit -l "$1"
    setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps +dac_read_search \
        --ambient-caps +dac_read_search "${@:2}"
)

# job "DEVICE..." COMMAND...: one member on each of the devices.
job() {
    # shellcheck disable=SC2016 # each member expands these
    fanwire run -n "$(wc -w <<<"$1")" -- sh -c \
        'FANWIRE_DEVICES=$(echo "$0" | cut -d" " -f$((FANWIRE_RANK + 1))),lo exec "$@"' "$@"
}

# mcast SIZES [LAUNCHER...]: the benchmark checks every byte. Leaves the files report and log.
mcast() {
    "${@:2}" fanwire perf mcast --sizes "$1" --runs 1 --json >report 2>log || { cat log; fail "mcast"; }
}

# carried NAME FIELD
carried() {
    awk -F '[ :,]+' -v name="\"$1\":" -v field="\"$2\"" \
        'index($0, name) { inside = 1 } inside && $2 == field { print $3; exit }' report
}

expect_carriers() {
    local found
    found=$(sed -n 's|^ *"\([a-z]*/.*\)": {$|\1|p' report | sort | xargs)
    [[ $found == "$*" ]] || { cat log; fail "carried by '$found', not by '$*'"; }
}

# expect_direct BYTES CARRIER...: just so much went by native writes, and little else by frames.
expect_direct() {
    local direct=0 sent=0 name
    expect_carriers "${@:2}"
    for name in "${@:2}"; do
        direct=$((direct + $(carried "$name" bytes_direct)))
        sent=$((sent + $(carried "$name" bytes_sent)))
    done
    ((direct == $1 && sent - direct < 1 << 20)) || fail "$direct of $sent bytes were direct, not $1"
}

# Much of it is waiting for dead peers, so the two runs share the time.
check_conformance() {
    local peer runs=() status=0
    for peer in rxe0 rxe1; do
        FANWIRE_IBVERBS_ACK_TIMEOUT=250ms fanwire-conformance --timeout 60s --check-token yes \
            --device rxe0 --peer-device "$peer" "$plugin" >"conformance.$peer" 2>&1 &
        runs+=($!)
    done
    for run in "${runs[@]}"; do wait "$run" || status=1; done
    grep -hv '^ok ' conformance.*
    ((!status)) || fail "conformance"
    ! grep -E '^skip .*(CAP_(WRITE|READ|NOTICE)|arm)' conformance.* || fail "a capability is missing"
}

check_plugin() {
    unprivileged unlimited "$build/tests/unit/ibverbs_live" "$plugin" rxe0:1 rxe1:1
}

# Each size is sent twice, the warm-up included.
check_one_device() {
    mcast 1,5000,3000001 job "rxe0 rxe0 rxe0"
    expect_direct $((2 * 2 * 3000001)) ibverbs/rxe0:1
}

check_two_devices() {
    local algorithm
    for algorithm in binomial chain; do
        FANWIRE_ALGORITHM=$algorithm mcast 1,5000,3000001 job "rxe0 rxe1 rxe0 rxe1 rxe1"
        expect_direct $((2 * 4 * 3000001)) ibverbs/rxe0:1 ibverbs/rxe1:1
    done
}

check_chosen_before_tcp() {
    FANWIRE_TRANSPORTS=^shm FANWIRE_DEVICES='' mcast 1MiB fanwire run -n 2 --
    expect_direct $((2 << 20)) ibverbs/rxe0:1
}

check_memlock() {
    mcast 12MiB unprivileged 8192 fanwire run -n 2 --
    expect_carriers ibverbs/rxe0:1
    (($(carried ibverbs/rxe0:1 bytes_direct) == 0)) || fail "the limit did not apply"
    expect 'within 8192 KiB of locked memory; raise the memlock limit' log
    (($(grep -c memlock log) <= 2)) || fail "a member warned more than once"

    FANWIRE_TRANSPORTS=ibverbs,tcp mcast 1MiB unprivileged 64 fanwire run -n 2 --
    expect_carriers tcp/lo
    expect 'within 64 KiB of locked memory; raise the memlock limit' log

    FANWIRE_TRANSPORTS='' FANWIRE_DEVICES='' unprivileged 32 fanwire info >report 2>log
    expect 'raise the memlock limit' report
    [[ ! -s log ]] || fail "something was printed unasked: $(<log)"
}

# A third port, which is down at first, and then has only an IPv6 address.
check_bad_ports() {
    ip link add net2 type veth peer name net3
    rdma link add rxe2 type rxe netdev net2
    FANWIRE_DEVICES='' fanwire info >report
    grep -A1 rxe2:1 report >port
    expect 'the port is down' port
    FANWIRE_TRANSPORTS=^shm FANWIRE_DEVICES=^rxe0 mcast 1MiB fanwire run -n 2 --
    expect_direct $((2 << 20)) ibverbs/rxe1:1
    FANWIRE_TRANSPORTS=^shm FANWIRE_DEVICES=^rxe0,rxe1 mcast 1MiB fanwire run -n 2 --
    expect_carriers tcp/lo

    ip link set net2 up
    ip link set net3 up
    until rdma link show rxe2/1 | grep -q ACTIVE; do sleep 0.1; done
    FANWIRE_TRANSPORTS=ibverbs,tcp FANWIRE_LOG=info mcast 1MiB job "rxe0 rxe2"
    expect_carriers tcp/lo
    expect 'one end uses IPv4 and the other IPv6' log
    rdma link delete rxe2
    ip link delete net2
}

check_options() {
    FANWIRE_IBVERBS_GID_INDEX=1 FANWIRE_IBVERBS_SERVICE_LEVEL=3 FANWIRE_IBVERBS_TRAFFIC_CLASS=106 \
        mcast 1MiB job "rxe0 rxe1"
    expect_direct $((2 << 20)) ibverbs/rxe0:1 ibverbs/rxe1:1
    FANWIRE_IBVERBS_GID_INDEX=9 fanwire info >report 2>&1 || true
    expect 'FANWIRE_IBVERBS_GID_INDEX names an empty entry' report
    FANWIRE_IBVERBS_SERVICE_LEVEL=16 fanwire info >report 2>&1 || true
    expect 'FANWIRE_IBVERBS_SERVICE_LEVEL is 16; expected 0 to 15' report
}

check_cast() {
    local rank
    cp -a /usr/include/infiniband tree
    ln -s verbs.h tree/link
    mkdir tree/empty
    head -c 64M /dev/urandom >big
    FANWIRE_LOG=info job "rxe0 rxe1 rxe0" fanwire cast tree tree.%r 2>log || { cat log; fail "cast"; }
    expect 'using ibverbs from rxe1:1 to rxe0:1' log
    for rank in 0 1 2; do diff -r --no-dereference tree "tree.$rank"; done
    job "rxe0 rxe1" fanwire cast big big.%r
    for rank in 0 1; do cmp big "big.$rank"; done
    rm -r tree* big*
}

# The devices count the times that a message found no receive, over all that ran before.
check_credits_sufficed() {
    ! grep -v '^0$' /sys/class/infiniband/*/ports/1/hw_counters/*rnr* || fail "a receive was missing"
}

(($#)) || set -- conformance plugin one_device two_devices chosen_before_tcp memlock bad_ports \
    options cast credits_sufficed
for check; do
    start=$SECONDS
    "check_$check"
    echo "ok: $check ($((SECONDS - start)) s)"
done

#!/usr/bin/env bash
# The ucx transport, on UCX's tcp and shared memory.
# shellcheck source=tests/system/check.bash
. "${top_srcdir:?}/tests/system/check.bash"
export FANWIRE_TRANSPORTS=ucx
# UCX's shared memory now and then loses a small table of its own. A leaked worker would still show.
echo leak:libuct.so >leaks
export LSAN_OPTIONS=suppressions=$work/leaks:print_suppressions=0
plugins=$top_builddir/plugins/.libs
# A build that claims the put and get that UCX emulates.
one_sided=$top_builddir/tests/ucx/.libs

# conforms DIRECTORY DEVICE [PATTERN...]
conforms() {
    succeeds fanwire-conformance --check-token yes --device "$2" "$1/libfanwire_ucx.so" "${@:3}"
    says "device $2\$"
}

# multicasts DEVICES CARRIER
multicasts() {
    FANWIRE_DEVICES=$1 succeeds fanwire run -n 3 -- fanwire perf mcast -s 1,40000,5000001 -n 1 --json
    json_is ".carriers | keys == [\"$2\"] and .[\"$2\"].bytes_sent > 4 * 5000001"
}

test_conformance() {
    conforms "$plugins" lo
    conforms "$plugins" memory:sysv
    conforms "$plugins" memory:posix 'frames_*' 'close*' 'descriptors_*'
}

# The emulation checks no key, so the tests of revocation are left out; and UCX 1.13 aborts when
# it has begun to answer the get of a peer that then closes.
test_conformance_of_one_sided_access() {
    conforms "$one_sided" lo '*write*' '*read*' '*key*' '*notice*' '*transfer*' '*denied' \
        '*_for_the_peer' '*leak*' '^revoked_*' '^denied_write_*' '^*_own_transfers'
    says '^ok .*notice_outlasts_close'
}

test_a_tiny_memlock_limit_is_explained_without_a_warning() {
    fails_with 1 prlimit --memlock=32768 unshare --map-user=1 fanwire run -n 1 -- fanwire perf mcast -s 1
    says 'within 32 KiB of locked memory; raise the memlock limit'
    never_says 'libibverbs: Warning'
}

test_multicast() {
    multicasts lo ucx/lo
    json_is '.carriers[].bytes_direct == 0'
    multicasts memory,lo ucx/memory:sysv
    multicasts memory:posix,lo ucx/memory:posix
}

test_multicast_by_one_sided_writes() {
    FANWIRE_PLUGIN_PATH=$one_sided multicasts lo ucx/lo
    # The middle size rides with its announcement or not, as the link was measured.
    json_is '.carriers[].bytes_direct - 4 * 5000001 | IN(0, 2 * 40000, 4 * 40000)'
}

# These check for themselves that no other transport carried anything.
test_library() {
    local devices name
    for devices in lo memory:sysv,lo; do
        for name in access multicast faults; do
            FANWIRE_DEVICES=$devices succeeds "$top_builddir/tests/system/$name"
            says '^On ucx'
        done
    done
    for name in lists regions buffers drain streams endpoints connector members sharing survivors mishaps; do
        FANWIRE_DEVICES=lo succeeds "$top_builddir/tests/system/$name"
        says '^On ucx'
    done
}

test_cast() {
    local device rank
    cp -r "$top_srcdir/plugins" tree
    head -c 20000001 /dev/urandom >tree/big
    for device in lo memory:sysv; do
        FANWIRE_DEVICES=$device,lo FANWIRE_LOG=info succeeds fanwire run -n 3 -- fanwire cast tree copy.%r
        says "using ucx from $device to $device"
        never_says 'using (tcp|shm)'
        for rank in 0 1 2; do succeeds diff -r tree "copy.$rank"; done
        rm -r copy.*
    done
}

test_ends_of_different_kinds_are_explained() {
    # shellcheck disable=SC2016 # each member expands it
    fails_with 1 fanwire run -n 2 -- sh -c \
        '[ $FANWIRE_RANK = 0 ] && d=sysv || d=posix; FANWIRE_DEVICES=memory:$d exec fanwire perf mcast -s 1'
    says "the peer's device is of another kind"
}

test_it_is_used_only_when_named() {
    FANWIRE_TRANSPORTS='' succeeds fanwire info
    says 'UCX is loaded only if FANWIRE_TRANSPORTS names ucx'
}

run_tests "$@"

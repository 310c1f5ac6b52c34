#!/usr/bin/env bash
# The libfabric transport on software providers.
# shellcheck source=tests/system/check.bash
. "${top_srcdir:?}/tests/system/check.bash"
export FANWIRE_TRANSPORTS=libfabric
plugin=$top_builddir/plugins/.libs/libfanwire_libfabric.so

# warm PROGRAM [ARG...]: runs one that is no libtool wrapper, with libfabric already started.
warm() {
    succeeds env IPATH_NO_BACKTRACE=1 FI_MR_CACHE_MONITOR=disabled \
        ASAN_OPTIONS="${ASAN_OPTIONS:-}:verify_asan_link_order=0" \
        LD_LIBRARY_PATH="$top_builddir/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
        LD_PRELOAD="$top_builddir/tests/unit/.libs/libfabric_preload.so" "$@"
}

# conforms DEVICE [PATTERN...]
conforms() {
    warm fanwire-conformance --device "$1" "$plugin" "${@:2}"
    says "device $1\$"
    says '^ok .*closed_is_a_fence_for_sends'
}

# The provider offers no way to free a connection on which the caller has yet to speak.
test_conformance_on_tcp() {
    conforms lo:tcp ^close_works_before_connecting
    ASAN_OPTIONS=detect_leaks=0 warm fanwire-conformance --device lo:tcp "$plugin" close_works_before_connecting
}

# The provider keeps the name of every endpoint that it has ever made.
test_conformance_on_shm() {
    conforms shm '^*_leak_nothing'
}

# Only libfabric 1.17 has this provider, which leaks the receives of an endpoint that it closes.
test_conformance_on_datagrams() {
    succeeds fanwire info
    if grep -q lo:net out; then
        ASAN_OPTIONS=detect_leaks=0 conforms lo:net '^*_leak_nothing'
    fi
}

test_loading_leaves_the_process_as_it_was() {
    succeeds fanwire-conformance --device shm "$plugin" '*_left_alone' descriptors_close_on_exec
    says '^3 passed'
}

test_it_is_loaded_only_when_named() {
    [[ -z $(find /sys/class/{infiniband,cxi}/ -mindepth 1 2>/dev/null) ]] || return 0
    LD_DEBUG=files FANWIRE_TRANSPORTS='' succeeds fanwire info
    says 'file=.*libfanwire_libfabric.so'
    says 'no RDMA device; for libfabric.s software providers'
    never_says 'libfabric\.so\.1'
    LD_DEBUG=files succeeds fanwire info
    says 'libfabric\.so\.1'
}

test_no_provider_is_explained() {
    FI_PROVIDER=none fails_with 1 fanwire run -n 1 -- fanwire perf mcast -s 1
    says 'no provider has reliable endpoints with RMA.*FI_PROVIDER'
}

test_a_tiny_memlock_limit_is_explained_without_a_warning() {
    fails_with 1 prlimit --memlock=32768 unshare --map-user=1 fanwire run -n 1 -- fanwire perf mcast -s 1
    says 'within 32 KiB of locked memory; raise the memlock limit'
    never_says 'libibverbs: Warning'
}

test_multicast() {
    local device
    for device in lo:tcp shm; do
        FANWIRE_DEVICES=$device,lo succeeds fanwire run -n 3 -- fanwire perf mcast -s 1,40000,5000001 -n 1 --json
        json_is ".carriers | keys == [\"libfabric/$device\"] and all(.bytes_sent > 4 * 5000001)"
    done
}

test_cast() {
    local device rank
    cp -r "$top_srcdir/plugins" tree
    head -c 20000001 /dev/urandom >tree/big
    for device in lo:tcp shm; do
        FANWIRE_DEVICES=$device,lo FANWIRE_LOG=info succeeds fanwire run -n 3 -- fanwire cast tree copy.%r
        says "using libfabric from $device to $device"
        never_says 'using (tcp|shm)'
        for rank in 0 1 2; do succeeds diff -r tree "copy.$rank"; done
        rm -r copy.*
    done
}

# These check for themselves that no other transport carried anything; FI_PROVIDER leaves one device.
test_library() {
    local name
    for name in access multicast lists regions buffers drain streams endpoints connector members sharing; do
        FI_PROVIDER=tcp warm "$top_builddir/tests/system/.libs/$name"
        says '^On libfabric'
    done
    # A member that is frozen while it connects is such a silent caller as the provider cannot free.
    echo leak:libfabric.so >leaks
    for name in faults survivors mishaps; do
        LSAN_OPTIONS=suppressions=$work/leaks:print_suppressions=0 FI_PROVIDER=tcp \
            warm "$top_builddir/tests/system/.libs/$name"
        says '^On libfabric'
    done
    FI_PROVIDER=shm FANWIRE_DEVICES=shm,lo warm "$top_builddir/tests/system/.libs/access"
    FI_PROVIDER=shm FANWIRE_DEVICES=shm,lo warm "$top_builddir/tests/system/.libs/faults" 'a_killed_*'
    says 'PASSED +\] [1-9]'
}

run_tests "$@"

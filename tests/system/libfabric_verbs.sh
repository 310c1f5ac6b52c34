#!/usr/bin/env bash
# The libfabric transport on its verbs provider. The script runs itself again in a Soft-RoCE guest.
# FULL=1 adds the conformance tests that software providers cover too, and the library's put and get.
if [[ ${1:-} != --guest ]]; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch" || exit 99
    SOFTROCE_SHARE=${top_srcdir:?}:${top_builddir:?}${SOFTROCE_SHARE:+:$SOFTROCE_SHARE} \
        "$top_srcdir/tests/tools/softroce" env top_srcdir="$top_srcdir" top_builddir="$top_builddir" \
        FULL="${FULL:-}" LD_LIBRARY_PATH="$top_builddir/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
        bash "$top_srcdir/tests/system/libfabric_verbs.sh" --guest "$@"
    exit
fi
[[ -d /sys/class/infiniband/rxe1 && -x /boot/busybox ]] || { echo "this is not the guest" >&2; exit 2; }
# shellcheck source=tests/system/check.bash
. "$top_srcdir/tests/system/check.bash"

# On an emulated processor, libtool's wrappers and libfabric's search of the kernel's symbols are slow.
PATH=$top_builddir/bin/.libs:$PATH
mount --bind /dev/null /proc/kallsyms
export FANWIRE_TRANSPORTS=libfabric FANWIRE_DEVICES=rxe0:verbs,lo FANWIRE_TIMEOUT=60s FI_PROVIDER=verbs

test_conformance() {
    local chosen=('wrong_token_*' '*_moves_exactly_*' 'source_may_*' 'transfers_*' 'notice_follows_*'
        'notice_outlasts_*' 'revoked_*' 'dereg_is_*' '*_for_the_peer' '*_own_transfers' 'peer_close_*')
    [[ -z $FULL ]] || chosen=()
    succeeds fanwire-conformance --timeout 60s --check-token yes --device rxe0:verbs \
        "$top_builddir/plugins/.libs/libfanwire_libfabric.so" "${chosen[@]}"
    never_says '^skip .*(CAP_(WRITE|READ|NOTICE)|arm)'
    tail -n 1 out
}

# Unnamed, it is preferred to tcp. Each size is sent twice, to two members.
test_multicast_by_native_writes() {
    FANWIRE_TRANSPORTS=^shm,ibverbs succeeds fanwire run -n 3 -- fanwire perf mcast -s 1,5000,3000001 -n 1 --json
    json_is '.carriers | keys == ["libfabric/rxe0:verbs"] and all(.bytes_direct == 4 * 3000001)'
}

test_a_registration_cache_rules_out_native_writes() {
    FI_MR_CACHE_MAX_COUNT=64 FI_MR_CACHE_MONITOR=userfaultfd FANWIRE_LOG=info \
        succeeds fanwire run -n 2 -- fanwire perf mcast -s 300000 -n 1
    says 'libfabric caches registrations; set FI_MR_CACHE_MAX_COUNT=0'
    says 'carried by libfabric/rxe0:verbs: .* sent, 0 B by direct access'
}

test_cast() {
    head -c 5000001 /dev/urandom >file
    FANWIRE_LOG=info succeeds fanwire run -n 2 -- fanwire cast file copy.%r
    says 'using libfabric from rxe0:verbs to rxe0:verbs'
    succeeds cmp file copy.1
}

if [[ -n $FULL ]]; then
    test_put_and_get() {
        succeeds "$top_builddir/tests/system/.libs/access"
        says '^On libfabric'
    }
fi

run_tests "${@:2}"

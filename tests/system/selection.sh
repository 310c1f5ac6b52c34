#!/usr/bin/env bash
# Plugins that are broken, and transports that look good and then fail.
# shellcheck source=tests/system/check.bash
. "${top_srcdir:?}/tests/system/check.bash"
flaky=$top_builddir/tests/system/.libs

multicast() {
    FANWIRE_PLUGIN_PATH=$flaky FANWIRE_LOG=info succeeds fanwire run -n 3 fanwire perf mcast -s 100,300k
}

test_an_installed_plugin_competes_by_its_priority() {
    multicast
    says 'carried by flaky/lo'
    never_says 'carried by (shm|tcp)'
}

test_a_mismatched_plugin_is_passed_over_with_the_reason() {
    local fault
    while IFS='|' read -r fault words; do
        FLAKY=$fault multicast </dev/null
        says "passing over .*flaky.*: $words"
        says 'carried by shm/memory'
        FLAKY=$fault FANWIRE_PLUGIN_PATH=$flaky FANWIRE_TRANSPORTS=flaky fails_with 1 fanwire info
        says "names 'flaky', which cannot be used: $words"
    done <<'CASES'
abi|it was built for plugin ABI 2, not 1
entry|its vtable lacks send or poll
name|it calls itself 'other'
query|level 3 is not enough
CASES
}

test_a_file_that_is_no_plugin_gives_way_to_the_next_of_its_name() {
    mkdir junk
    echo 'not a library' >junk/libfanwire_tcp.so
    cp "$top_builddir/.libs/libfanwire.so" junk/libfanwire_shm.so
    FANWIRE_PLUGIN_PATH=$work/junk:$work/missing succeeds fanwire run -n 2 fanwire perf mcast -s 1k
    says 'junk/libfanwire_tcp.so: it cannot be loaded'
    says 'junk/libfanwire_shm.so: it does not export the symbol'
    says 'cannot look for plugins in .*/missing'
    says 'carried by shm/memory'
}

test_a_plugin_has_options_of_its_own() {
    export FANWIRE_PLUGIN_PATH=$flaky
    FLAKY=query FANWIRE_FLAKY_LEVEL=' 9' succeeds fanwire info
    says 'level 9 is not enough'
    FANWIRE_FLAKY_LEVEL=high fails_with 1 fanwire info
    says "FANWIRE_FLAKY_LEVEL is 'high'"
    FANWIRE_FLAKY_LEVLE=1 succeeds fanwire info
    says 'did you mean FANWIRE_FLAKY_LEVEL'
}

test_a_plugin_without_the_optional_entries_works() {
    FLAKY=old multicast
    says 'carried by flaky/lo'
}

test_a_transport_that_fails_gives_way_to_the_next() {
    local fault
    while IFS='|' read -r fault words; do
        FLAKY=$fault FANWIRE_TIMEOUT=4s multicast </dev/null
        says "passing over flaky on lo: $words"
        says 'carried by shm/memory'
    done <<'CASES'
open|the device is on fire
silent|nothing gets through
CASES
    FLAKY=large FANWIRE_ALGORITHM=chain multicast
    says 'passing over flaky on lo: the cable is loose'
    FLAKY=open FANWIRE_PLUGIN_PATH=$flaky FANWIRE_TRANSPORTS=flaky fails_with 1 fanwire run -n 2 fanwire perf mcast
    says 'no transport connects member 0 to member 1: flaky from lo to lo: the device is on fire'
}

test_nothing_is_lost_or_repeated_when_endpoints_keep_breaking() {
    export FLAKY=breaks FANWIRE_PLUGIN_PATH=$flaky FANWIRE_TRANSPORTS=flaky
    FANWIRE_LOG=debug succeeds fanwire run -n 3 fanwire perf mcast -s 1MiB
    says 'closing flaky on lo: the cable is loose'
    succeeds "$top_builddir/tests/system/multicast" '^*sent_twice'
    succeeds "$top_builddir/tests/system/access" 'messages_*'
    succeeds "$top_builddir/tests/system/drain" 'a_group_*'
    succeeds "$top_builddir/tests/system/access" 'put_and_get_*'
}

run_tests "$@"

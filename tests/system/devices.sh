#!/usr/bin/env bash
# Several adapters on a replayed two-socket machine: nic0 and nic1 are beside CPU 0, nic2 and nic3 beside 1.
# shellcheck source=tests/system/check.bash disable=SC2016
. "${top_srcdir:?}/tests/system/check.bash"
export HWLOC_XMLFILE=$top_srcdir/tests/topologies/two-sockets.xml
export FANWIRE_PLUGIN_PATH=$top_builddir/tests/system/.libs FANWIRE_TRANSPORTS=flaky ADAPTERS=4
export FANWIRE_DEVICES=nic0,nic1,nic2,nic3,lo

test_info_shows_where_each_device_lies() {
    succeeds taskset -c 1 fanwire info --json
    json_is '[.transports[] | select(.name == "flaky") | .devices[].locality | "\(.nodes) \(.processors) \(.distance)"] ==
        ["0 0 far", "0 0 far", "1 1 near", "1 1 near"]'
    succeeds taskset -c 0 fanwire info
    says 'nic1 .*NUMA node 0, CPUs 0; this process: near'
}

# An exclusion, since a list of allowed devices is also an order of preference.
test_each_member_takes_a_near_device_and_neighbours_take_different_ones() {
    FANWIRE_DEVICES=^none FANWIRE_LOG=info succeeds fanwire run -n 4 sh -c '
        exec taskset -c $((FANWIRE_RANK / 2)) fanwire perf mcast -s 1k'
    sed -nE 's/.*rank (.): member .: using flaky from (nic.) .*/\1 \2/p' out | sort -u >taken
    [[ $(xargs <taken) == '0 nic0 1 nic1 2 nic3 3 nic2' ]] || fail "$(<out)"
}

# The log names that many devices for rank 0.
has_rails() {
    [[ $(grep -c 'rank 0: member 1: using flaky' out) == "$1" ]] || fail "not $1 rails: $(<out)"
}

test_large_objects_are_striped_over_as_many_rails_as_are_allowed() {
    succeeds fanwire run -n 2 fanwire perf mcast -s 1k --json
    json_is '.carriers | keys == ["flaky/nic0", "flaky/nic1"]'
    succeeds fanwire run -n 2 fanwire perf mcast -s 2MiB --json
    json_is '.carriers | length == 4 and all(.bytes_sent > 0)'
    FANWIRE_LOG=info succeeds fanwire run -n 2 sh -c '
        FANWIRE_RAILS=$((4 - 2 * FANWIRE_RANK)) exec fanwire perf mcast -s 2MiB'
    has_rails 2
}

test_an_endpoint_joins_the_two_devices_that_it_is_asked_for() {
    succeeds "$top_builddir/tests/system/endpoints" 'each_pair_*'
    says '^16 pairs'
}

test_a_rail_that_does_not_connect_is_left_out() {
    FLAKY=nic2 succeeds fanwire run -n 2 fanwire perf mcast -s 2MiB --json
    json_is '.carriers | keys | length > 1 and all(contains("nic2") | not)'
}

test_everything_works_on_rails_even_if_they_keep_breaking() {
    succeeds "$top_builddir/tests/system/access"
    succeeds "$top_builddir/tests/system/lists"
    succeeds "$top_builddir/tests/system/faults" 'a_killed_*'
    FLAKY=breaks succeeds "$top_builddir/tests/system/multicast" '^*sent_twice'
    FLAKY=breaks succeeds "$top_builddir/tests/system/access" 'put_and_get_*'
}

run_tests "$@"

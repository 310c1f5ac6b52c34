#!/usr/bin/env bash
# fanwire run, info and perf, and the options that they pass to the library.
# shellcheck source=tests/system/check.bash disable=SC2016
. "${top_srcdir:?}/tests/system/check.bash"

test_run_gives_each_member_its_rank_and_only_rank_0_the_input() {
    succeeds fanwire run -n 3 -- sh -c 'echo "$FANWIRE_RANK/$FANWIRE_SIZE $1 $(cat)."' - 'a "b' <<<input
    [[ $(sort out) == $'0/3 a "b input.\n1/3 a "b .\n2/3 a "b .' ]] || fail "$(<out)"
}

test_run_passes_on_failures_and_signals() {
    fails_with 7 fanwire run -n 3 sh -c 'exit $((FANWIRE_RANK == 1 ? 7 : 0))'
    fails_with 137 fanwire run -n 2 sh -c '[ "$FANWIRE_RANK" = 0 ] || kill -9 $$'
    says 'rank 1 was ended by a signal'
    fails_with 143 fanwire run -n 2 sh -c '[ "$FANWIRE_RANK" = 0 ] || kill $PPID; exec sleep 100'
    fails_with 127 fanwire run -n 2 no-such-program
    says 'cannot run no-such-program'
}

test_mistakes_on_the_command_line_are_named() {
    fails_with 2 fanwire bcast
    says "no command 'bcast'"
    fails_with 2 fanwire run -n 0 true
    says 'expected a number from 1 to 65536'
    fails_with 2 fanwire perf mcast --sizes 1MiB,lots
    says "'lots' is not a size"
    fails_with 2 fanwire perf everything
    says "no test 'everything'"
    for command in run info perf cast; do
        succeeds fanwire "$command" --help
        says "^usage: fanwire $command"
    done
}

test_perf_reports_each_size_and_what_carried_it() {
    for transport in tcp shm; do
        FANWIRE_TRANSPORTS=$transport succeeds fanwire run -n 3 fanwire perf mcast -s 0,1k-16k,1000001 -n 2 --json
        json_is '[.results[].bytes] == [0, 1024, 4096, 16384, 1000001] and .members == 3'
        json_is '(.carriers | keys | map(split("/")[0])) == ["'$transport'"]'
        json_is '.carriers[] | .bytes_sent + .bytes_direct >= 2 * 3 * 1000001'
    done
    succeeds fanwire run -n 3 fanwire perf mcast -s 1MiB
    says '1.0 MiB .* ring$'
    says 'carried by shm/memory'
}

test_perf_times_each_kind_of_operation() {
    for transport in tcp shm; do
        for test in put get 'put --allocate' 'get --allocate' send ping echo barrier view 'view --allocate' \
            'stream -c 100' all 'regions -c 100'; do
            # shellcheck disable=SC2086
            FANWIRE_TRANSPORTS=$transport succeeds fanwire run -n 2 fanwire perf $test -s 65533 -n 1 -w 0 --json
            json_is '.results | length == 1 and .[0].median_seconds > 0'
        done
    done
    fails_with 1 fanwire perf put
    says 'put takes 2 members, not 1'
    fails_with 2 fanwire perf send -s 1MiB
    says 'at most 64.0 KiB'
}

test_transports_are_tried_in_the_order_given() {
    FANWIRE_TRANSPORTS=' TCP, shm ' succeeds fanwire run -n 2 fanwire perf mcast -s 1k
    says 'carried by tcp/lo'
    FANWIRE_TRANSPORTS=^shm FANWIRE_LOG=info succeeds fanwire run -n 2 fanwire perf mcast -s 1k
    says 'rank 0: member 1: using tcp from lo to lo'
}

test_members_with_no_transport_in_common_say_so() {
    fails_with 1 fanwire run -n 2 sh -c '
        [ "$FANWIRE_RANK" = 0 ] && t=tcp || t=shm; FANWIRE_TRANSPORTS=$t exec fanwire perf mcast'
    says 'rank 0: .*no transport connects.* tcp/lo.* shm/memory'
    says 'rank 1: .*no transport connects'
}

test_info_shows_transports_devices_and_options() {
    FANWIRE_KEY=not-to-be-shown-anywhere FANWIRE_JOB=$'"a\\b\xff' succeeds fanwire info --json
    never_says not-to-be-shown
    json_is '.transports[] | select(.name == "tcp") | .devices[] | select(.name == "lo") | .unusable == null'
    json_is '.options[] | select(.name == "FANWIRE_TIMEOUT") | .value == "10s"'
    json_is '.options[] | select(.name == "FANWIRE_JOB") | .value == "\"a\\b\\xff"'
    FANWIRE_DEVICES=^lo succeeds fanwire info
    says 'lo +not used: FANWIRE_DEVICES rules it out'
}

test_the_manual_lists_every_option_as_the_library_describes_it() {
    succeeds fanwire info --json
    jq -r '.options[] | "| `\(.name)` | \(if .default then "`\(.default)`" else "" end) | \(.help)\(
        if .choices then " One of `\(.choices | gsub(","; "`, `"))`." else "" end) |"' out >rows
    ! grep -vxFf "$top_srcdir/docs/options.md" rows || fail "docs/options.md lacks the rows above"
}

test_a_bad_value_is_an_error_that_names_the_variable() {
    local setting
    while IFS='|' read -r setting words; do
        # shellcheck disable=SC2086
        fails_with 1 env $setting fanwire perf mcast </dev/null
        says "$words"
    done <<'CASES'
FANWIRE_TIMEOUT=soon|FANWIRE_TIMEOUT is 'soon'; expected a time
FANWIRE_BLOCK_SIZE=2TiB|FANWIRE_BLOCK_SIZE is '2TiB'; expected 1KiB to 1GiB
FANWIRE_LOG=loud|FANWIRE_LOG is 'loud'; expected one of error,warn
FANWIRE_TRANSPORTS=tpc|names 'tpc', which is not installed. The choices are: .*tcp
FANWIRE_TRANSPORTS=ibverbs|names 'ibverbs', which cannot be used: .*The choices are: .*tcp
FANWIRE_TRANSPORTS=shm,^tcp|must either allow or
FANWIRE_DEVICES=eth99|names 'eth99'.*The choices are: .*lo
FANWIRE_KEY=short|FANWIRE_KEY is too short
FANWIRE_SIZE=2|set FANWIRE_ROOT or FANWIRE_PEERS
FANWIRE_ROOT=localhost:1 FANWIRE_SIZE=2|FANWIRE_ROOT needs FANWIRE_RANK
FANWIRE_ROOT=localhost:1 FANWIRE_RANK=2 FANWIRE_SIZE=2|it must be 0 to 1
FANWIRE_ROOT=localhost FANWIRE_RANK=0 FANWIRE_SIZE=2|FANWIRE_ROOT: .*expected host:port
FANWIRE_ROOT=localhost:1 FANWIRE_PEERS=localhost:1|are both set
FANWIRE_PEERS=@/dev/null FANWIRE_RANK=0|lists no address
FANWIRE_PEERS=@missing FANWIRE_RANK=0|cannot read missing
FANWIRE_PEERS=localhost:1 FANWIRE_RANK=0 FANWIRE_SIZE=2|FANWIRE_PEERS lists 1
FANWIRE_PEERS=localhost:1 FANWIRE_RANK=0 FANWIRE_KEY_FILE=/dev/zero|must hold 16 to 4096 bytes
CASES
}

test_a_value_that_only_its_plugin_can_judge_is_an_error_too() {
    FANWIRE_IBVERBS_TRAFFIC_CLASS=300 fails_with 1 fanwire perf mcast
    says 'FANWIRE_IBVERBS_TRAFFIC_CLASS is 300; expected 0 to 255'
}

test_an_address_that_the_allowed_devices_rule_out_is_an_error() {
    FANWIRE_ROOT=198.18.0.1:7000 FANWIRE_RANK=0 FANWIRE_SIZE=2 FANWIRE_KEY=the-key-of-this-job \
        fails_with 1 fanwire perf mcast
    says 'nobody could reach 198.18.0.1:7000'
}

test_a_misspelt_variable_gets_the_nearest_name() {
    FANWIRE_TRANSPORT=tcp FANWIRE_BLOCKSIZE=1k succeeds fanwire perf mcast -s 1
    says 'FANWIRE_TRANSPORT is not an option; did you mean FANWIRE_TRANSPORTS\?'
    says 'did you mean FANWIRE_BLOCK_SIZE\?'
}

# `fanwire run` holds one port free; each member uses it on a loopback address of its own.
test_a_hostfile_and_a_key_file_work_as_an_editor_leaves_them() {
    printf 'a key of enough letters\n' >key0
    printf '\xef\xbb\xbf a key of enough letters \r\n\r\n' | tee key1 >key2
    cat >member <<'SCRIPT'
port=${FANWIRE_ROOT#*:}
printf '\357\273\277# the hosts\r\nlocalhost:%s\r\n\r\n  127.0.0.2:%s  # second\r127.0.0.3:%s' \
    "$port" "$port" "$port" >"hosts$FANWIRE_RANK"
unset FANWIRE_ROOT FANWIRE_KEY FANWIRE_SIZE
FANWIRE_PEERS=@hosts$FANWIRE_RANK FANWIRE_KEY_FILE=key$FANWIRE_RANK exec fanwire perf mcast -s 1k
SCRIPT
    succeeds fanwire run -n 3 sh member
    says 'mcast, 3 members'
    printf 'node1:7000\nnode2 slots=4\n' >hosts
    FANWIRE_PEERS=@hosts FANWIRE_RANK=0 fails_with 1 fanwire perf mcast
    says "hosts, line 2: the address of member 1 is 'node2'; expected host:port"
}

test_the_library_exports_only_its_api_and_plugins_import_none_of_it() {
    succeeds nm -D --defined-only "$top_builddir/.libs/libfanwire.so"
    ! grep -vE ' (fanwire_[a-z_]+@@FANWIRE_[0-9.]+|FANWIRE_[0-9.]+)$' out || fail "stray exports"
    succeeds readelf -d "$top_builddir/.libs/libfanwire.so"
    never_says 'libibverbs|libfabric|libuc[pts]'
    for plugin in "$top_builddir"/plugins/.libs/*.so; do
        succeeds nm -D "$plugin"
        says ' [DR] fanwire_plugin$'
        never_says ' T | U (fanwire|fw)_'
    done
}

run_tests "$@"

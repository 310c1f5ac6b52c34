#!/usr/bin/env bash
# The command line and the reports of fanwire-conformance, and its agreement with the manual.
# shellcheck source=tests/conformance/common.bash
. "${top_srcdir:?}/tests/conformance/common.bash"
run=fanwire-conformance
nl=$'\n'

diff <($run --list | awk '{print NR, $0}') \
    <(sed -nE 's/^\| ([0-9]+) \|.*\| .([a-z0-9_]+). \|$/\1 \2/p' "$top_srcdir/docs/plugins.md")

expect 0 "^module_loads_again$" $run --list 'module_*' '^*_file'
expect 0 '^usage' $run --help
expect 2 '^usage' $run
expect 2 "no test matches 'nonsense'" $run tcp nonsense
expect 2 'exclude every test' $run tcp '^*'
expect 2 'expected one of text,tap,junit' $run --format html tcp
expect 2 'expected a time' $run --timeout soon tcp
expect 2 'no libfanwire_absent.so in FANWIRE_PLUGIN_PATH' $run absent
expect 2 'does not export fanwire_plugin' $run "$top_builddir/.libs/libfanwire.so"
expect 2 'device lo: usable.*no device fits' $run --peer-device absent tcp
expect 2 'no device fits' env FANWIRE_DEVICES=^unix $run example
expect 0 'device lo.*1 passed' env -u FANWIRE_DEVICES $run tcp 'entries_*'
expect 0 '1 passed' $run "$top_builddir/plugins/.libs/libfanwire_tcp.so" 'entries_*'
expect 0 'skip  wrong_token.*--check-token yes' $run onesided 'wrong_token*'
expect 0 '1 passed' $run --check-token yes onesided 'wrong_token*'

# One test that passes, one that fails and one that is skipped. A failure does not end the run.
three=(env FANWIRE_FAULTY_DEFECT=fails_twice "$run" faulty 'entries_*' '*reported_once' 'write_*')
expect 1 "^1\.\.3$nl.*${nl}ok 1 - entries_come_in_sets${nl}not ok 2 - peer_death_is_reported_once\
$nl# first side: FAILED came twice.*${nl}ok 3 - write_[a-z_]* # SKIP needs FANWIRE_CAP_WRITE$nl" \
    "${three[@]}" --format tap
! grep -vE '^(1\.\.3|ok |not ok |# )' <<<"$output" || die "those lines are not TAP"
expect 1 'tests="3" failures="1" errors="0" skipped="1".*<failure>first side: FAILED came twice' \
    "${three[@]}" --format junit
[[ $output == *'<skipped message="needs FANWIRE_CAP_WRITE"/>'*'</testsuite>' ]] || die "$output"

# A command for --peer that leads nowhere, and input for --serve that is not a job.
expect 2 'second side: .*not found' $run --peer no-such-command tcp
expect 1 'takes its input from --peer' $run --serve <<<'GET / HTTP/1.0'
expect 1 'takes its input from --peer' $run --serve </dev/zero

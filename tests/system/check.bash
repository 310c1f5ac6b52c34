# shellcheck shell=bash
# What the shell tests of the command share. Each runs its functions called test_* through run_tests.
set -uo pipefail
: "${top_srcdir:?run this through make check}" "${top_builddir:?}"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit 99

fail() {
    echo "$*" >&2
    exit 1
}

# succeeds COMMAND...; fails_with STATUS COMMAND...: both leave all its output in the file `out`.
succeeds() {
    fails_with 0 "$@"
}

fails_with() {
    local status=0
    timeout 120 "${@:2}" >out 2>&1 || status=$?
    [[ $status == "$1" ]] || fail "exit status $status, not $1, from: ${*:2}"$'\n'"$(<out)"
}

says() {
    grep -qE -- "$1" out || fail "no '$1' in:"$'\n'"$(<out)"
}

never_says() {
    ! grep -qE -- "$1" out || fail "'$1' in:"$'\n'"$(<out)"
}

# json_is FILTER: the output is JSON for which the jq filter is true.
json_is() {
    jq -e "$1" out >/dev/null || fail "not true: $1"$'\n'"$(<out)"
}

run_tests() {
    local failed=0 test
    for test in $(compgen -A function "test_${1:-}"); do
        SECONDS=0
        if ("$test"); then
            echo "ok - ${test#test_} # $SECONDS s"
        else
            echo "not ok - ${test#test_}"
            failed=1
        fi
    done
    return $failed
}

# shellcheck shell=bash
# What the scripts in this directory share.
set -euo pipefail
: "${top_builddir:?}" "${top_srcdir:?}"

export FANWIRE_PLUGIN_PATH=$top_builddir/plugins/.libs:$top_builddir/tests/conformance/mocks/.libs
export LD_LIBRARY_PATH=$FANWIRE_PLUGIN_PATH${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
ulimit -c 0

tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT

die() {
    echo "$*" >&2
    exit 1
}

# expect STATUS PATTERN COMMAND...: leaves the command's output in $output.
expect() {
    local status=0
    output=$("${@:3}" 2>&1) || status=$?
    [[ $status == "$1" && $output =~ $2 ]] ||
        die "${*:3}: expected status $1 and '$2', got $status and:"$'\n'"$output"
}

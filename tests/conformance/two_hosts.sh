#!/usr/bin/env bash
# The two sides on two hosts, through a stand-in for ssh. Needs root, as tests/tools/cluster does.
# shellcheck source=tests/conformance/common.bash
. "${top_srcdir:?}/tests/conformance/common.bash"
((EUID == 0)) || { echo "needs root, to make network namespaces"; exit 77; }

cluster=$top_srcdir/tests/tools/cluster
export CLUSTER=conformance$$
trap '"$cluster" down; rm -rf "$tmp"' EXIT
"$cluster" up 2 2gbit

across() {
    "$cluster" exec 0 fanwire-conformance --peer "$cluster rsh 198.18.0.2 fanwire-conformance" \
        "$top_builddir/plugins/.libs/libfanwire_$1.so" "${@:2}"
}

expect 0 'first side: .*device eth0.*second side: .*device eth0.* 0 failed' across tcp \
    'connect*' 'frames_*' 'pending_*' 'close_*' 'peer_*' 'room_*' 'dial_*' 'listen_*'
echo "$output"
expect 2 'memory: usable within this host' across shm

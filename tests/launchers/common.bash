# shellcheck shell=bash disable=SC2034
# What the tests of launchers share. Every launcher runs on test hosts, which reach only each other.
# shellcheck source=tests/system/check.bash
. "${top_srcdir:?}/tests/system/check.bash"
((EUID == 0)) || { echo "making hosts needs root"; exit 77; }
cluster=$top_srcdir/tests/tools/cluster
rank=$top_builddir/tests/launchers/rank
export CLUSTER=${CLUSTER:-launchers$$} OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
unset FANWIRE_DEVICES
trap '"$cluster" down; rm -rf "$work"' EXIT
"$cluster" up 3 2gbit || exit 99
mkdir source
head -c 3000000 /dev/urandom >source/file

# Neither MPI frees all that it takes, and nor does a forked child.
leaky=(env ASAN_OPTIONS=detect_leaks=0)

# done_by SIZE [RANK...]: these ranks, or all, have come to the end, and no others.
done_by() {
    local ranks=("${@:2}")
    ((${#ranks[@]})) || mapfile -t ranks < <(seq 0 $(($1 - 1)))
    [[ $(grep -o 'rank [0-9]* of [0-9]* is done' out | sort) == \
        "$(printf "rank %s of $1 is done\n" "${ranks[@]}" | sort)" ]] ||
        fail "not done by ranks ${ranks[*]} of $1:"$'\n'"$(<out)"
}

# casts SIZE LAUNCHER...
casts() {
    rm -rf copy-*
    succeeds "${@:2}" fanwire cast "$work/source" "$work/copy-%r"
    for ((i = 0; i < $1; i++)); do diff -r source "copy-$i" || fail "rank $i has no copy"; done
}

# on_each_host COMMAND: run by sh, in the host's HOME.
on_each_host() {
    for host in 0 1 2; do "$cluster" exec $host sh -ec "cd; $1" || fail "on host $host: $1"; done
}

# As if the hosts shared their HOME.
share_key() {
    on_each_host 'mkdir -p .fanwire; echo key-that-all-hosts-have >.fanwire/key'
}

forget_keys() {
    on_each_host 'rm -rf .fanwire'
}

no_key_was_made() {
    on_each_host '! test -e .fanwire'
}

# at_once FUNCTION...: runs each in a directory of its own.
at_once() {
    local jobs=() job status=0
    for job; do
        (cd "$(mktemp -d "$work/job.XXXXXX")" && eval "$job") &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job" || status=1; done
    ((status == 0)) || exit 1
}

#!/usr/bin/env bash
# A full disk, and a file system that like NFS is shared and has no O_TMPFILE. Needs bindfs.
if [[ ${1:-} != private ]]; then
    ((EUID == 0)) || exec unshare --mount --map-root-user bash "$0" private
    exec unshare --mount bash "$0" private
fi
# shellcheck source=tests/system/cast_common.sh
. "${top_srcdir:?}/tests/system/cast_common.sh"

mounts=()
trap 'umount --lazy "${mounts[@]}"; clean_up' EXIT

small_disk() {
    mkdir "$1"
    mount -t tmpfs -o size=1M none "$1"
    mounts+=("$PWD/$1")
}

# share DIRECTORY VIEW
share() {
    mkdir -p "$1" "$2"
    bindfs --no-allow-other -o attr_timeout=0,entry_timeout=0 "$1" "$2"
    mounts+=("$PWD/$2")
}

# full_disk RANK STATUS...: in a chain, that rank feeds all the later ones.
full_disk() {
    noise src 40M
    small_disk "disk$1"
    echo old >"disk$1/copy"
    FANWIRE_ALGORITHM=chain cast src disk%r/copy "${@:2}"
    says "$1" "cannot write 'disk$1/copy': No space left"
    says 0 "1 of 3 members .*: rank $1\$"
    expect test "$(ls -A "disk$1")" = copy -a "$(<"disk$1/copy")" = old
    same src disk2/copy
}

a_full_disk_that_has_the_file_needs_no_room() {
    noise src 900k
    small_disk disk1
    cp -p src disk1/copy
    cast src disk%r/copy 0 0 0
    same src disk{0,1,2}/copy
}

named_temporaries_do_not_stay() {
    make_tree src
    share real view
    for _ in new again; do
        cast src view/dst 0 0 0
        same src real/dst
        change_every_file src
    done
    small_disk tiny
    share tiny full
    cast src/size5000001 full/dst 1 1
    says 1 'No space left'
    expect test -z "$(ls -A tiny)"
}

temporaries() {
    find real -name '.fanwire-*' | wc -l
}

has_temporaries() {
    (($(temporaries) == $1))
}

the_next_cast_removes_what_a_killed_one_left() {
    noise big 64M
    echo small >small
    share real view
    start_slowly 2 big view/dst
    kill -TERM "${pids[@]}"
    finish 143 143
    expect test -z "$(ls -A real)"

    start_slowly 2 big view/dst
    expect fanwire cast small view/beside
    expect has_temporaries 2
    kill -STOP "${pids[@]}"
    kill -KILL "${pids[@]}"
    finish 137 137
    expect has_temporaries 2
    cast small view/dst 0 0
    expect test "$(find real -mindepth 1 | sort | xargs)" = 'real/beside real/dst'
}

the_source_seen_through_another_mount_is_not_written() {
    make_tree host0/src
    share host0 host1
    before=$(fingerprint host0/src)
    cast host0/src host%r/src 0 0 0
    same host0/src host2/src
    cast host0/src/size1 host%r/src/size1 0 0
    cast host0/src host1/src/empty/copy 1 1
    says 1 'is inside the source'
    expect test "$(fingerprint host0/src)" = "$before"
}

FANWIRE_TRANSPORTS=shm check full_disk 1 1 1 0
FANWIRE_TRANSPORTS=tcp check full_disk 1 1 1 0
FANWIRE_TRANSPORTS=shm check full_disk 0 1 0 0
FANWIRE_TRANSPORTS=tcp check full_disk 0 1 0 0
check a_full_disk_that_has_the_file_needs_no_room
check named_temporaries_do_not_stay
check the_next_cast_removes_what_a_killed_one_left
check the_source_seen_through_another_mount_is_not_written

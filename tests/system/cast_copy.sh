#!/usr/bin/env bash
# What a copy keeps, and what cast prints.
# shellcheck source=tests/system/cast_common.sh
. "${top_srcdir:?}/tests/system/cast_common.sh"

a_tree_arrives_and_is_updated() {
    make_tree src
    FANWIRE_LOG=info USER_ONLY=1 cast src/ 'deep/er/%r-%r/' 0 0 0
    says 1 "$FANWIRE_TRANSPORTS"
    same src deep/er/{0-0,1-1,2-2}
    expect test deep/er/1-1/hard1 -ef deep/er/1-1/many/hard2
    expect grep -Exq 'cast 118 files, 5.1 MiB, to 3 members in [0-9.]+ s \(.*/s\)' log/out0
    expect test "$(cat log/out* | wc -l)" = 1

    echo changed >src/read-only/inner/file
    ln -sfn size0 src/dangling
    rm src/size65536 src/many/up
    ln -s size1 src/size65536
    echo 'was a symlink' >src/many/up
    USER_ONLY=1 cast src 'deep/er/%r-%r' 0 0 0
    same src deep/er/{0-0,1-1,2-2}
    expect test -z "$(cat log/err*)"
}

holes_are_neither_sent_nor_filled() {
    noise part 1M
    truncate -s 5G sparse
    for mebibyte in 1 2047 4095 4096; do
        dd if=part of=sparse bs=1M seek=$mebibyte conv=notrunc status=none
    done
    cast sparse copy%r 0 0
    expect grep -q '1 file, 4.0 MiB' log/out0
    expect test "$(stat -c %s copy1)" = $((5 << 30))
    expect test "$(stat -c %b copy1)" -lt 10000
    for mebibyte in 0 2046 4094 5116; do
        expect cmp -i ${mebibyte}M -n 4M sparse copy1
    done
}

a_lone_file() {
    : >empty
    touch -a -d @1000000000.5 empty
    cast empty copy%r/ 0 0
    expect test "$(stat -c %.1X copy1)" = 1000000000.5
    same empty copy0 copy1
    ln -s empty link
    expect fanwire cast link alone
    same empty alone
}

what_does_not_survive() {
    mkdir -p src/group
    echo x >src/program
    ((EUID)) || chown 1:1 src/program
    chmod 6755 src/program src/group
    mkfifo src/pipe
    cast src dst%r 0 0
    says 0 "skipping 'src/pipe': it is a FIFO"
    expect test ! -e dst1/pipe
    expect test "$(stat -c %a:%u dst1/program dst1/group | xargs)" = "755:$EUID 755:$EUID"
}

paths_beyond_path_max() {
    local name
    name=$(printf %0200d 0)
    mkdir -p "src/$(printf 'd/%.0s' {1..600})"
    (
        cd src
        for _ in {1..30}; do mkdir "$name" && cd "$name"; done
        echo deep >one
        ln one two
    )
    WRAP='prlimit --nofile=256:2048' cast src dst%r 0 0
    expect cmp <(listing src) <(listing dst1)
    expect test "$(find dst1 -name two -execdir cat {} +)" = deep
    WRAP='prlimit --nofile=256' cast src few%r 1 1
    says 0 'ulimit -Hn'
}

more_files_than_descriptors() {
    mkdir src
    seq 1000 | split -l 1 -a 3 - src/
    WRAP='prlimit --nofile=64' cast src dst%r 0 0
    same src dst0 dst1
}

unreadable_entries_fail_the_cast_but_not_the_rest() {
    mkdir -p src/closed
    echo a | tee src/secret >src/open
    chmod 0 src/secret src/closed
    USER_ONLY=1 cast src dst%r 1 1
    says 0 "cannot read 'src/secret': Permission denied"
    says 0 "cannot read 'src/closed': Permission denied"
    says 1 '2 entries are left out'
    expect test "$(ls -A dst1)" = open
}

# Only root can read such a source, and only a user is hindered by the copy.
closed_directories_reach_a_user() {
    mkdir -p src/{a,b}/inner
    echo x >src/a/inner/file
    ln src/a/inner/file src/b/inner/file
    chmod 0 src/a/inner/file src/{a,b}/inner src/{a,b} src
    # shellcheck disable=SC2016
    echo '[ "$FANWIRE_RANK" = 0 ] || set -- setpriv --bounding-set=-all "$@"; exec "$@"' >demote
    for _ in new again; do
        WRAP='sh demote' cast src dst%r 0 0
        same src dst1
    done
}

progress_is_shown_on_a_terminal() {
    noise src 10M
    expect script -qec "'${top_builddir:?}/tests/unit/cast_slow' read src dst" screen </dev/null >/dev/null
    expect grep -Eq '[0-9]+% .* of 10.0 MiB, [0-9.]+ .?i?B/s, 0:[0-9]{2} left' screen
    expect grep -q $'\e\\[Kcast 1 file' screen
}

usage() {
    fanwire cast --help | expect grep -q 'fanwire cast SRC DST'
    for arguments in '' one 'one two three' '--bogus one two'; do
        # shellcheck disable=SC2086
        fanwire cast $arguments 2>err || expect test $? = 2
        expect grep -q 'expected SRC and DST' err
    done
}

for transport in shm tcp; do
    FANWIRE_TRANSPORTS=$transport check a_tree_arrives_and_is_updated
    FANWIRE_TRANSPORTS=$transport check holes_are_neither_sent_nor_filled
done
check a_lone_file
check what_does_not_survive
check paths_beyond_path_max
check more_files_than_descriptors
check unreadable_entries_fail_the_cast_but_not_the_rest
((EUID)) || check closed_directories_reach_a_user
check progress_is_shown_on_a_terminal
check usage

#!/usr/bin/env bash
# What cast does with all that may already be at DST, SRC included.
# shellcheck source=tests/system/cast_common.sh
. "${top_srcdir:?}/tests/system/cast_common.sh"

a_directory_is_merged_into() {
    mkdir -p src/sub dst1/sub real
    echo new >src/sub/both
    echo old | tee dst1/sub/both >dst1/sub/own
    ln dst1/sub/both other-name
    ln -s real dst0
    cast src dst%r 0 0
    expect test "$(cat dst1/sub/{both,own} other-name real/sub/both | xargs)" = 'new old old new'
}

a_directory_is_never_replaced() {
    mkdir -p src dst1/name lone1
    echo x >src/name
    cast src dst%r 1 1 0
    says 1 "cannot create 'dst1/name': Is a directory"
    says 0 "rank 1 failed: cannot create 'dst1/name'"
    says 0 '1 of 3 members .*: rank 1$'
    same src dst0 dst2
    expect rmdir dst1/name dst1

    mkfifo lone2
    cast src/name lone%r/ 1 1 1
    says 1 'Is a directory'
    says 2 'special file'
    expect rmdir lone1
    expect test -p lone2
}

symlinks_below_the_destination_are_not_followed() {
    mkdir -p src/sub dst{0,1} outside
    echo new | tee src/file >src/sub/file
    echo old >outside/file
    ln -s ../outside/file dst0/file
    ln -s ../outside dst1/sub
    before=$(fingerprint outside)
    cast src dst%r 1 1
    says 1 "'dst1/sub': a file or a symlink has that name"
    same src dst0
    expect test "$(fingerprint outside)" = "$before"
}

the_source_is_not_written() {
    make_tree dir0
    ln -s dir0 dir1
    noise file 100k
    before=$(fingerprint dir0; fingerprint file)
    cast dir0 dir%r 0 0 0
    same dir0 dir2
    cast file ./file 0 0
    expect test "$(fingerprint dir0; fingerprint file)" = "$before"
}

a_destination_inside_the_source_is_refused() {
    mkdir -p src1/{sub,src1}
    ln -s src1/sub alias
    before=$(fingerprint src1)
    for destination in src1/copy src1/new/%r alias missing/../src1/new/copy; do
        cast src1 $destination 1 1
        says 0 'is inside the source'
        says 1 'is inside the source'
    done
    cast src1 src%r/copy 1 1 0
    says 1 'is inside the source'
    cast src1 . 1 1
    says 1 'would overwrite the source'
    expect test "$(fingerprint src1)" = "$before"
}

ranks_share_a_destination() {
    make_tree src
    for round in new same changed; do
        USER_ONLY=1 cast src dst 0 0 0 0
        same src dst
        [[ $round != same ]] || change_every_file src
    done
}

check a_directory_is_merged_into
check a_directory_is_never_replaced
check symlinks_below_the_destination_are_not_followed
check the_source_is_not_written
check a_destination_inside_the_source_is_refused
check ranks_share_a_destination

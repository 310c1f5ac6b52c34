#!/usr/bin/env bash
# A repeated cast sends only what some member lacks, and still leaves exact copies.
# shellcheck source=tests/system/cast_common.sh
. "${top_srcdir:?}/tests/system/cast_common.sh"

inodes() {
    find "$@" -type f -printf '%p %i\n' | sort
}

# Of the tree's 118 names, 6 are symlinks and further names, which always travel.
only_what_is_lacking_is_sent() {
    make_tree dst0
    USER_ONLY=1 cast dst0 dst%r 0 0 0
    before=$(inodes dst{1,2})
    USER_ONLY=1 cast dst0 dst%r 0 0 0
    prints '^cast 6 files, 0 B, .*; skipped 112 files, 5.1 MiB, that every member had$'

    chmod 4700 dst1/size1
    chmod 640 dst0/size65536
    touch dst2/size5000001 dst2/many
    touch -a -d @1000000000 dst0/size262145
    USER_ONLY=1 cast dst0 dst%r 0 0 0
    prints 'skipped 112 files'
    expect test "$(stat -c %X dst{0,1}/size262145 | xargs)" = '1000000000 1000000000'
    expect test "$(inodes dst{1,2})" = "$before"
    same dst{0,1,2}

    printf 'other bytes' | dd of=dst1/size262145 bs=1 seek=262130 conv=notrunc status=none
    touch -r dst{0,1}/size262145
    rm dst2/size65536
    ln -sf ../../dst0/many/7 dst2/many/7
    USER_ONLY=1 cast dst0 dst%r 0 0 0
    prints '^cast 9 files, 320.0 KiB, .*; skipped 109 files'
    same dst{0,1,2}

    rm -r dst2/many
    before=$(inodes dst1/size*)
    cast dst0 dst%r 0 0 0 0
    prints '^cast 118 files, .*/s\)$'
    same dst{0,1,2,3}
    expect test "$(inodes dst1/size*)" = "$before"
}

a_lone_file() {
    noise file0 3M
    cp file0 file1
    cast file0 file%r 0 0
    prints '^cast 0 files, .* skipped 1 file, 3.0 MiB'
    same file0 file1
}

# All have the same contents, so only the links tell them apart.
hard_links_end_up_as_in_the_source() {
    mkdir dst0 dst1
    echo x | tee dst0/{a,c,e,f} dst1/{a,b} >dst1/e
    touch -r dst0/a dst?/?
    ln dst0/a dst0/b
    ln dst0/c dst0/d
    ln dst1/a dst1/c
    ln dst1/b dst1/d
    ln dst1/e dst1/f
    cast dst0 dst%r 0 0
    same dst0 dst1
    expect test dst1/a -ef dst1/b -a dst1/c -ef dst1/d
}

other_names_of_a_kept_file_are_not_changed() {
    mkdir dst0 dst1
    echo x | tee dst0/{program,file} >outside
    chmod 4755 dst0/program
    chmod 600 outside
    ln dst0/program dst1/program
    ln outside dst1/file
    cast dst0 dst%r 0 0
    expect test "$(stat -c %a dst{0,1}/program outside | xargs)" = '4755 755 600'
    same dst{0,1}/file
}

a_file_of_another_user_is_replaced() {
    echo x | tee file0 >file1
    chown 1 file1
    cast file0 file%r 0 0
    expect test -O file1
}

check_both only_what_is_lacking_is_sent
check_both a_lone_file
check hard_links_end_up_as_in_the_source
check other_names_of_a_kept_file_are_not_changed
((EUID)) || check a_file_of_another_user_is_replaced

#!/usr/bin/env bash
# Members whose disk stalls: the others finish and leave, and they still get everything.
# shellcheck source=tests/system/cast_common.sh
. "${top_srcdir:?}/tests/system/cast_common.sh"

# Far more than the rings hold.
src=$scratch/src
make_tree "$src"
noise "$src/many/big" 80M

# a_disk_stalls RANK OTHER...
a_disk_stalls() {
    SLOW=$1:write start 3 "$src" dst%r
    ended 0 "${@:2}"
    expect test -e stalled -a ! -e log/status0
    rm stalled
    finish 0 0 0
    same "$src" dst{0,1,2}
}

# the_source_changes_for_a_laggard RANK STATUS...: in the same size and time.
the_source_changes_for_a_laggard() {
    cp -p "$src/many/big" src
    echo old >"dst$1"
    SLOW=$1:write start 3 src dst%r
    ended 0 2
    printf 'changed!' | dd of=src bs=1M seek=70 conv=notrunc status=none
    touch -r "$src/many/big" src
    rm stalled
    finish "${@:2}"
    says 0 "cannot read 'src' again .*: it has changed"
    says 0 "complete copy: rank $1\$"
    says "$1" 'cannot read .* again'
    same "$src/many/big" dst2
    expect test "$(<"dst$1")" = old
}

# Rank 1 lacks a file that the others have, with a second name, and one that they lack too.
a_member_is_late_with_its_answer() {
    make_tree src
    for rank in 0 1 2; do cp -a src dst$rank; done
    chmod u+w dst1/read-only/inner
    rm dst1/hard1 dst1/many/hard2 dst1/read-only/inner/file
    echo new >src/many/1
    SLOW=1:compare start 3 src dst%r
    ended 0 2
    expect test -e stalled
    rm stalled
    finish 0 0 0
    same src dst{0,1,2}
    prints 'skipped 110 files'
}

# The source is larger than the limit, and must not pile up behind a disk that has stalled.
memory_is_bounded() {
    mkdir src
    for i in {1..4}; do cp "$src/many/big" "src/$i"; done
    ln -s src dst0
    ln -s src dst2
    # AddressSanitizer would otherwise keep 256 MiB of freed memory.
    ASAN_OPTIONS=${ASAN_OPTIONS:-}:quarantine_size_mb=16 SLOW=1:sync start 3 src dst%r
    ended 0 2
    for pid in "${pids[@]::2}"; do
        expect test "$(awk '/VmHWM/ {print $2}' "/proc/$pid/status")" -lt $((256 << 10))
    done
    await test -e stalled
    rm stalled
    finish 0 0 0
    same src dst1
}

check_both_later a_disk_stalls 1 2
check_both_later a_disk_stalls 0 1 2
check_both_later a_member_is_late_with_its_answer
await_cases
check_both_later the_source_changes_for_a_laggard 1 1 1 0
check_both_later the_source_changes_for_a_laggard 0 1 0 0
await_cases
check memory_is_bounded

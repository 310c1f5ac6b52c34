#!/usr/bin/env bash
# Members that fail, are interrupted or are killed: nobody hangs, and no partial file is left.
# shellcheck source=tests/system/cast_common.sh
. "${top_srcdir:?}/tests/system/cast_common.sh"

big=$scratch/big
noise "$big" 64M

# Rank 1 has an old copy, which must outlive whatever happens.
start_over_old_copy() {
    mkdir out
    echo old >out/1
    start_slowly 4 "$big" out/%r
}

only_the_old_copy_is_left() {
    expect test "$(ls -A out)" = 1
    expect test "$(<out/1)" = old
}

a_missing_source() {
    cast nothing dst%r 1 1 1
    for rank in 0 1 2; do says $rank "cannot read 'nothing': No such file"; done
    expect test "$(ls)" = log
}

# interrupted SIGNAL RANK STATUS...
interrupted() {
    start_over_old_copy
    kill "-$1" "${pids[$2]}"
    finish "${@:3}"
    says "$2" "interrupted by SIG$1"
    for rank in 0 1 2 3; do
        ((rank == $2)) || says $rank "incomplete.*member $2|member $2 has left"
    done
    only_the_old_copy_is_left
}

# killed RANK STATUS...
killed() {
    start_over_old_copy
    kill -KILL "${pids[$1]}"
    finish "${@:2}"
    for rank in 0 1 2 3; do
        ((rank == $1)) || says $rank "member $1"
    done
    only_the_old_copy_is_left
}

everyone_is_killed() {
    start_over_old_copy
    kill -STOP "${pids[@]}"
    kill -KILL "${pids[@]}"
    finish 137 137 137 137
    only_the_old_copy_is_left
}

a_member_is_killed_while_it_syncs() {
    noise src 100k
    SLOW=2:sync start 3 src dst%r
    await test -e syncing -a -e dst1
    expect test ! -e dst2
    kill -KILL "${pids[2]}"
    finish 1 0 137
    says 0 'complete copy: ranks? .*2$'
    expect test ! -e dst2
}

interrupted_while_waiting_for_the_others() {
    for rank in 0 1; do
        rm -rf log
        mkdir log
        # The other rank never starts.
        # shellcheck disable=SC2016
        timeout 60 fanwire run -n 2 -- bash -c '((FANWIRE_RANK != $0)) || member "$@"' $rank "$big" dst &
        job=$!
        await test -s log/pid$rank
        await grep -q 'Threads:\s*[3-9]' "/proc/$(<log/pid$rank)/status"
        kill -TERM "$(<log/pid$rank)"
        finish 143
        says $rank 'interrupted by SIGTERM'
    done
    expect test "$(ls -A)" = log
}

# The source is larger than the limit, and must not pile up behind a disk that has stalled.
memory_is_bounded() {
    mkdir src
    for i in {1..5}; do cp "$big" "src/$i"; done
    ln -s src dst0
    SLOW=1:sync start 2 src dst%r
    await test -e syncing
    sleep 0.5
    for pid in "${pids[@]}"; do
        expect test "$(awk '/VmHWM/ {print $2}' "/proc/$pid/status")" -lt $((256 << 10))
    done
    rm syncing
    finish 0 0
    expect cmp "$big" dst1/5
    rm -r src dst?
}

for transport in shm tcp; do
    export FANWIRE_TRANSPORTS=$transport
    check a_missing_source
    check interrupted INT 0 130 1 1 1
    check interrupted TERM 2 1 1 143 1
    check killed 0 137 1 1 1
    check killed 3 1 1 1 137
    check a_member_is_killed_while_it_syncs
done
unset FANWIRE_TRANSPORTS
check everyone_is_killed
check interrupted_while_waiting_for_the_others
check memory_is_bounded

#!/usr/bin/env bash
# Members that fail, are interrupted or are killed: nobody hangs, and no partial file is left.
# shellcheck source=tests/system/cast_common.sh
. "${top_srcdir:?}/tests/system/cast_common.sh"

big=$scratch/big
noise "$big" 48M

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

# the_sender_ends SIGNAL STATUS
the_sender_ends() {
    start_over_old_copy
    kill "-$1" "${pids[0]}"
    ended 1 1 2 3
    [[ $1 != STOP ]] || kill -CONT "${pids[0]}"
    finish "$2" 1 1 1
    [[ $1 != INT ]] || says 0 'interrupted by SIGINT'
    for rank in 1 2 3; do says $rank 'incomplete.*member 0'; done
    only_the_old_copy_is_left
}

# In a chain each of them is a relay. The frozen one wakes when all is over.
receivers_end_in_mid_file() {
    mkdir out
    echo old | tee out/{1,2} >out/4
    FANWIRE_ALGORITHM=$1 start_slowly 6 "$big" out/%r
    kill -KILL "${pids[1]}"
    kill -TERM "${pids[2]}"
    kill -STOP "${pids[4]}"
    touch hurry
    ended 0 3 5
    ended 1 0
    kill -CONT "${pids[4]}"
    finish 1 137 143 0 1 0
    says 0 'rank 1 failed: .*member 1'
    says 0 'rank 2 failed: interrupted by SIGTERM'
    says 0 'rank 4 failed: .*frozen'
    says 0 '3 of 6 members .*: ranks 1, 2, 4$'
    says 4 'incomplete'
    same "$big" out/{0,3,5}
    expect test "$(find out -type f | wc -l) $(cat out/{1,2,4} | xargs)" = '6 old old old'
}

everyone_is_killed() {
    start_over_old_copy
    kill -STOP "${pids[@]}"
    kill -KILL "${pids[@]}"
    finish 137 137 137 137
    only_the_old_copy_is_left
}

# a_member_ends_before_its_report SIGNAL: when its neighbours have long left.
a_member_ends_before_its_report() {
    noise src 100k
    SLOW=3:sync start 4 src dst%r
    await test -e stalled
    ended 0 1 2
    kill "-$1" "${pids[3]}"
    ended 1 0
    kill -KILL "${pids[3]}" 2>/dev/null || true
    finish 1 0 0 137
    says 0 'rank 3 failed: .*member 3'
    says 0 'complete copy: rank 3$'
    expect test ! -e dst3
}

# a_member_ends_while_it_compares SIGNAL
a_member_ends_while_it_compares() {
    mkdir src
    echo one | tee src/a >src/b
    for rank in 0 1 2 3; do cp -a src dst$rank; done
    echo two >dst3/b
    SLOW=1:compare start 4 src dst%r
    await test -e stalled
    kill "-$1" "${pids[1]}"
    ended 0 2 3
    ended 1 0
    kill -KILL "${pids[1]}" 2>/dev/null || true
    finish 1 137 0 0
    says 0 'complete copy: rank 1$'
    same src dst{0,2,3}
}

has_met_rank_0() {
    grep -q "member $1" log/err0
}

# Were they not noticed, the job would last for FANWIRE_START_TIMEOUT.
members_die_at_the_start() {
    noise src 100k
    FANWIRE_LOG=debug LATE=4 start 5 src dst%r
    await has_met_rank_0 1
    await has_met_rank_0 2
    kill -KILL "${pids[1]}"
    kill -STOP "${pids[2]}"
    touch go
    ended 1 0
    ended 0 3 4
    kill -KILL "${pids[2]}"
    finish 1 137 137 0 0
    says 0 'complete copy: ranks 1, 2$'
    same src dst{0,3,4}
}

# Rank 1 starts in mid-cast, when it has been left out.
a_member_is_absent() {
    FANWIRE_START_TIMEOUT=2s LATE=1 SLOW=0:read start 4 "$big" dst%r
    await is_writing 3
    says 0 'rank 1 failed: .*FANWIRE_START_TIMEOUT'
    touch go
    ended 1 1
    touch hurry
    finish 1 1 0 0
    says 1 'had begun before this member started'
    says 0 'complete copy: rank 1$'
    same "$big" dst{0,2,3}
    expect test ! -e dst1
}

# an_unwritable_destination RANK STATUS...
an_unwritable_destination() {
    mkdir -m 555 "disk$1"
    USER_ONLY=1 cast "$big" disk%r/copy "${@:2}"
    says "$1" "cannot create 'disk$1/copy': Permission denied"
    says 0 "cannot create 'disk$1/copy'"
    says 0 "complete copy: rank $1\$"
    same "$big" disk2/copy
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

check_both a_missing_source
check_both the_sender_ends INT 130
check_both the_sender_ends KILL 137
check_both a_member_ends_before_its_report KILL
check_both a_member_ends_while_it_compares KILL
check_both an_unwritable_destination 0 1 0 0
check_both an_unwritable_destination 1 1 1 0
check everyone_is_killed
check interrupted_while_waiting_for_the_others

export FANWIRE_TIMEOUT=2s
check_both_later the_sender_ends STOP 1
check_both_later a_member_ends_before_its_report STOP
check_both_later a_member_ends_while_it_compares STOP
check_both_later members_die_at_the_start
await_cases
check_both_later receivers_end_in_mid_file chain
check_both_later a_member_is_absent
await_cases

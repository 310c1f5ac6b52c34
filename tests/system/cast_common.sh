# shellcheck shell=bash
# What the tests of `fanwire cast` share. Each case is a function, run in a directory of its own.
set -euo pipefail
export LC_ALL=C
scratch=$(mktemp -d)
job=
cases=()

end_job() {
    [[ -z $job ]] || kill -KILL "${pids[@]}" "$job" 2>/dev/null || true
}

clean_up() {
    end_job
    chmod -R u+rwx "$scratch"
    rm -rf "$scratch"
}
trap clean_up EXIT

fail() {
    echo "FAIL: $*"
    tail -n 20 log/{out,err,status}*
    exit 1
}

# check CASE [ARGUMENT...]
check() {
    echo "-- $* ${FANWIRE_TRANSPORTS:-}"
    cd "$(mktemp -d -p "$scratch")"
    "$@"
}

# check_both_later CASE [ARGUMENT...]: starts it on shm and on tcp, beside others that mainly wait.
check_both_later() {
    local transport
    for transport in shm tcp; do
        (
            trap end_job EXIT
            FANWIRE_TRANSPORTS=$transport check "$@"
            rm -rf "$PWD" 2>/dev/null || true
        ) >"$scratch/case${#cases[@]}" 2>&1 &
        cases+=($!)
    done
}

await_cases() {
    local i failed=0
    for i in "${!cases[@]}"; do
        wait "${cases[i]}" || failed=1
        cat "$scratch/case$i"
    done
    cases=()
    return $failed
}

check_both() {
    check_both_later "$@"
    await_cases
}

# Runs a command without root's right to ignore modes.
as_user() {
    ((EUID)) || set -- setpriv --inh-caps=-all --bounding-set=-all "$@"
    "$@"
}

# One rank, which leaves its process id, output and status in log/. SLOW is "RANK:MODE" for
# cast_slow, WRAP a command to run the rank under, and LATE ranks that wait for the file "go".
member() {
    local rank=$FANWIRE_RANK command=(fanwire cast) wrap
    [[ ${SLOW:-} != "$rank":* ]] || command=("${top_builddir:?}/tests/unit/cast_slow" "${SLOW#*:}")
    read -ra wrap <<<"${WRAP:-}"
    # shellcheck disable=SC2016
    [[ " ${LATE:-} " != *" $rank "* ]] || wrap=(sh -c 'until [ -e go ]; do sleep 0.02; done; exec "$@"' -)
    "${wrap[@]}" "${command[@]}" "$@" >"log/out$rank" 2>"log/err$rank" &
    echo $! >"log/pid$rank"
    wait $! 2>/dev/null
    echo $? >"log/status$rank"
}
export -f member

# start N SRC DST. USER_ONLY=1 drops root's privileges.
start() {
    rm -rf log
    mkdir log
    ${USER_ONLY:+as_user} timeout 60 fanwire run -n "$1" -- bash -c 'member "$@"' - "${@:2}" &
    job=$!
    pids=()
    for ((i = 0; i < $1; i++)); do
        await test -s "log/pid$i"
        pids+=("$(<"log/pid$i")")
    done
}

# finish STATUS...: waits for the job, whose ranks must end so.
finish() {
    wait "$job" || fail "the job hangs"
    job=
    [[ $(cat log/status* | xargs) == "$*" ]] || fail "expected the statuses $*"
    ! grep -q 'Sanitizer\|runtime error' log/err* || fail "a sanitizer has spoken"
}

# cast SRC DST STATUS...: a job of as many ranks as there are statuses.
cast() {
    start $(($# - 2)) "$1" "$2"
    finish "${@:3}"
}

await() {
    local deadline=$((SECONDS + 50))
    until "$@"; do
        ((SECONDS < deadline)) || fail "never came true: $*"
        sleep 0.01
    done
}

expect() {
    "$@" || fail "not true: $*"
}

# ended STATUS RANK...: waits for those, while the job goes on.
ended() {
    local rank
    for rank in "${@:2}"; do
        await test -s "log/status$rank"
        expect test "$(<"log/status$rank")" = "$1"
    done
}

# prints PATTERN
prints() {
    expect grep -Eq -- "$1" log/out0
}

# says RANK PATTERN
says() {
    expect grep -Eq -- "$2" "log/err$1"
}

# All that a copy keeps, but the contents.
listing() {
    find "$1" \( -type d -printf '%P d %m %T@\0' \) -o -printf '%P %y %m %T@ %s %n %l\0' |
        sort -z | tr '\0' '\n'
}

# same ORIGINAL COPY...
same() {
    for copy in "${@:2}"; do
        diff -a <(listing "$1") <(listing "$copy") || fail "$copy is not laid out like $1"
        expect diff -r --no-dereference "$1" "$copy"
    done
}

# Changes if anything below a path is replaced or touched.
fingerprint() {
    find "$1" -printf '%p %i %m %T@ %C@\n' | sort | cksum
}

# noise FILE SIZE
noise() {
    head -c "$2" /dev/urandom >"$1"
}

# A tree with one of everything.
make_tree() {
    mkdir -p "$1"/{empty,read-only/inner,sticky,many}
    (
        cd "$1"
        for size in 0 1 4095 65536 262145 5000001; do noise "size$size" $size; done
        for name in $'new\nline' $'\xff\xfe' ' -x*%r' '...' "$(printf %0255d 0)"; do
            echo "$name" >"$name"
        done
        for i in {1..100}; do echo "$i" >"many/$i"; done
        echo inside >read-only/inner/file
        ln read-only/inner/file hard1
        ln hard1 many/hard2
        ln -s size1 symlink
        ln -P symlink hard-symlink
        ln -s /nowhere dangling
        ln -s .. many/up
        chmod 751 size1
        chmod 400 size4095
        chmod 1777 sticky
        touch -h -d '1969-07-20 20:17:40.123456789' size0 dangling empty
        chmod 555 read-only/inner read-only
    )
}

change_every_file() {
    find "$1" -type f -perm -200 -exec truncate -s +1 {} +
}

# Whether a rank holds a file open for writing that has 1 MiB or more, other than shared memory.
is_writing() {
    [[ $(find -L "/proc/${pids[$1]}/fd" -maxdepth 1 -type f -perm 600 -size +1M 2>/dev/null) ]]
}

# start_slowly N SRC DST: returns when every rank is in the middle of a file.
start_slowly() {
    SLOW=0:read start "$@"
    for rank in "${!pids[@]}"; do await is_writing "$rank"; done
}

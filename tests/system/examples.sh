#!/usr/bin/env bash
# The short examples do what they say.
# shellcheck source=tests/system/check.bash
. "${top_srcdir:?}/tests/system/check.bash"
examples=$top_builddir/contrib/examples

prints() {
    [[ $(sort out) == "$1" ]] || fail "$(<out)"
}

test_exchange() {
    succeeds fanwire run -n 3 -- "$examples/exchange"
    prints "$(printf 'rank %d was written to by rank %d\n' 0 2 1 0 2 1)"
}

test_client_and_server() {
    local address
    export FANWIRE_KEY='the key of the client and the server'
    exec 3< <(timeout 120 "$examples/client_server"; echo "status $?")
    read -r address <&3
    succeeds "$examples/client_server" "$address"
    prints 'the server has soup of the day'
    cat <&3 >out
    prints $'serving table 5\nstatus 0'
}

test_checkpoint() {
    local step
    succeeds fanwire run -n 4 -- "$examples/checkpoint"
    prints "$(for step in 1 2 3; do
        for rank in 0 1 2 3; do
            echo "checkpoint $step: rank $rank sent $((step * 1000 * (rank + 1))) received $((step * 2500))"
        done
    done)"
}

test_event_loop() {
    succeeds fanwire run -n 3 -- "$examples/event_loop"
    prints "$(printf 'rank %d saw the token 100 times\n' 0 1 2)"
}

run_tests "$@"

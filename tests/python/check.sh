#!/usr/bin/env bash
# Installs the Python package by the commands in docs/python.md, and runs its example and its tests.
# shellcheck source=tests/system/check.bash
. "${top_srcdir:?}/tests/system/check.bash"

export HOME=$work PYTHONDONTWRITEBYTECODE=1
unset MAKEFLAGS MAKELEVEL PYTHONPATH

# Stands in for `sudo apt-get install PACKAGE...`, which contrib/bootstrap must have seen to.
sudo() {
    [[ "$1 $2" == "apt-get install" ]] && dpkg --status "${@:3}" >/dev/null
}
export -f sudo

test_1_the_manual_installs_it_and_the_example_outlives_a_worker() {
    local last
    # shellcheck disable=SC2016
    sed -n '/^```sh$/,/^```$/{/^```/!p}' "$top_srcdir/docs/python.md" >commands
    # The other tests have built the rest of the library.
    export CFLAGS=-O0 CONFIGURE_FLAGS="--without-ibverbs --without-libfabric --without-ucx"
    timeout 600 env -C "$top_srcdir" bash -e "$work/commands" >out 2>&1 || fail "$(<out)"
    says '^a worker is killed during step 5$'
    says '^another has joined by step'
    last=$(sed -n 's/^trainer \(ends at step .*\)/\1/p' out)
    [[ $(grep -cx "worker [0-9]* $last" out) == 3 ]] || fail "not all have '$last':"$'\n'"$(<out)"
    says "^worker 4 $last"
}

test_2_the_package_has_its_own_command_and_plugins() {
    succeeds venv/bin/fanwire info
    says "tcp +$work/venv/.*/fanwire/libfanwire_tcp.so"
}

test_3_the_package() {
    timeout 600 venv/bin/python -m pytest -q -p no:cacheprovider -W error \
        --ignore "$top_srcdir/tests/python/test_tensors.py" "$top_srcdir/tests/python"
}

run_tests "$@"

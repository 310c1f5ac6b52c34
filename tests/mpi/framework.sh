#!/usr/bin/env bash
# A framework that is no MPI loads Fanwire through fanwire_get_api.
# shellcheck source=tests/system/check.bash
. "${top_srcdir:?}/tests/system/check.bash"

test_a_host_that_links_nothing_multicasts_from_its_own_loop() {
    local host=$top_builddir/tests/mpi/framework
    succeeds readelf --dynamic --dyn-syms --wide "$host"
    never_says 'libfanwire|fanwire_'
    for transport in shm tcp; do
        FANWIRE_TRANSPORTS=$transport succeeds fanwire run -n 5 -- "$host" "$top_builddir/.libs/libfanwire.so"
        [[ $(sort out) == "$(printf 'rank %d has 6 objects\n' 0 1 2 3 4)" ]] || fail "$(<out)"
    done
}

run_tests "$@"

# shellcheck shell=bash
# What the MPI tests share. They run against an installation, as users do.
# shellcheck source=tests/system/check.bash
. "${top_srcdir:?}/tests/system/check.bash"
# shellcheck source=tests/mpi/launch.bash
. "$top_srcdir/tests/mpi/launch.bash"

succeeds env MAKEFLAGS= make -C "$top_builddir" DESTDIR="$work/root" \
    install-{lib,plugin,component}LTLIBRARIES
libdir=$(dirname "$(find "$work/root" -name libfanwire.so)")
yield=$top_builddir/tests/mpi/.libs/yield.so
# shellcheck disable=SC2034
ways=(component pmpi_openmpi pmpi_mpich)

export FANWIRE_MPI_REPORT=2 HOME=$work
# The MPIs leak, and the preloaded library comes before the sanitizer's.
export ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0:allocator_may_return_null=1

cases_for() {
    if [[ $1 == *mpich ]]; then
        echo "$top_builddir/tests/mpi/cases_mpich"
    else
        echo "$top_builddir/tests/mpi/cases_openmpi"
    fi
}

# launch WAY RANKS [VARIABLE=VALUE...] COMMAND...
launch() {
    mpi_command "$1" "$2"
    succeeds "${mpirun[@]}" -n "$2" "${with[@]}" "${@:3}" </dev/null
}

# carried RANK: prints the number in its report.
carried() {
    sed -n "s/^fanwire $1: carried \([0-9]*\) of .*/\1/p" out | grep . || fail "no report from $1: $(<out)"
}

# as_expected RANKS [TEST]: compares what each rank has carried with what it expects, by -eq or TEST.
as_expected() {
    for ((rank = 0; rank < $1; rank++)); do
        test "$(carried "$rank")" "${2:--eq}" "$(sed -n "s/^rank $rank expects //p" out)" ||
            fail "rank $rank has not carried what it expects: $(<out)"
    done
}

# forced WAY RANKS CASE...: runs cases of cases.c with every broadcast given to Fanwire.
forced() {
    launch "$1" "$2" FANWIRE_MPI_THRESHOLD=1 "$(cases_for "$1")" "${@:3}"
    as_expected "$2"
}

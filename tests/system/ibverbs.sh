#!/usr/bin/env bash
# The ibverbs transport on real verbs devices: one Soft-RoCE guest runs all of ibverbs_guest.sh.
# An argument is the start of the names of the tests to run.
# shellcheck source=tests/system/check.bash
source "${top_srcdir:?}/tests/system/check.bash"

# The guest caches only what it shares read-only, and starts programs much faster from there.
SOFTROCE_SHARE=$top_srcdir:$top_builddir SOFTROCE_TIMEOUT=1200 \
    "$top_srcdir/tests/tools/softroce" \
    env top_srcdir="$top_srcdir" top_builddir="$top_builddir" TMPDIR=/tmp \
    bash "$top_srcdir/tests/system/ibverbs_guest.sh" "$@"

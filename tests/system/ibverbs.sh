#!/usr/bin/env bash
# The ibverbs transport on real verbs devices: one Soft-RoCE guest runs all of ibverbs_guest.sh.
# Arguments name the checks to run.
set -euo pipefail
: "${top_srcdir:?}" "${top_builddir:?}"

# The guest caches only what it shares read-only, and starts programs much faster from there.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
SOFTROCE_SHARE=$top_srcdir:$top_builddir SOFTROCE_TIMEOUT=900 "$top_srcdir/tests/tools/softroce" \
    bash "$top_srcdir/tests/system/ibverbs_guest.sh" "$top_builddir" "$@"

#!/usr/bin/env bash
# The suite passes on the transports that need no hardware, and every test runs on one of them.
# shellcheck source=tests/conformance/common.bash
. "${top_srcdir:?}/tests/conformance/common.bash"

for plugin in tcp shm onesided; do
    fanwire-conformance "$plugin" | tee -a "$tmp/all"
done
FANWIRE_FAULTY_INNER=tcp fanwire-conformance faulty 'native_*' | tee -a "$tmp/all"

diff <(fanwire-conformance --list | sort) <(awk '$1 == "ok" {print $2}' "$tmp/all" | sort -u)

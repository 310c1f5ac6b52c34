#!/usr/bin/env bash
# The example plugin builds against an installed tree alone, passes the suite, and carries a
# multicast.
# shellcheck source=tests/conformance/common.bash
. "${top_srcdir:?}/tests/conformance/common.bash"
unset FANWIRE_PLUGIN_PATH LD_LIBRARY_PATH MAKEFLAGS

root=$tmp/root
# Unlike install, these two leave the build tree alone, which other tests are using.
expect 0 '' make -C "$top_builddir" install-exec install-data DESTDIR="$root"
PKG_CONFIG_PATH=$(dirname "$(find "$root" -name fanwire.pc)")
LD_LIBRARY_PATH=$(dirname "$(find "$root" -name libfanwire.so)")
PATH=$(dirname "$(find "$root" -name fanwire-conformance)"):$PATH
export PKG_CONFIG_PATH LD_LIBRARY_PATH

cp -r "$top_srcdir/contrib/examples/plugin" "$tmp/plugin"
chmod u+w "$tmp/plugin"
cd "$tmp/plugin"
make CFLAGS='-O2 -Wall -Wextra -Werror' check

multicast=(env FANWIRE_TRANSPORTS=example fanwire run -n 4 -- fanwire perf mcast --json -s 1-1MiB -n 2)
expect 0 '"example/unix": *\{[^}]*"bytes_sent": *[1-9]' \
    env FANWIRE_PLUGIN_PATH="$PWD" "${multicast[@]}"

# Once it is installed, the suite finds it by name.
expect 2 'there is no libfanwire_example.so' fanwire-conformance example
make install
expect 0 "$root/.*1 passed" fanwire-conformance example 'frames_*'

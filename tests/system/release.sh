#!/usr/bin/env bash
# Each way in which people get Fanwire gives one that works: `contrib/bootstrap release`.
# shellcheck source=tests/system/check.bash disable=SC2016
. "${top_srcdir:?}/tests/system/check.bash"
tarball=$(echo "$top_builddir"/fanwire-*.tar.gz)
MAKEFLAGS=-j$(nproc)
export MAKEFLAGS
chmod 755 .

at_length() {
    "$@" >out 2>&1 || fail "$* failed: $(tail -n 40 out)"
}

# casts_as_a_user PROGRAM
casts_as_a_user() {
    local home
    home=$(mktemp -d "$work/home.XXXXXX")
    chown nobody "$home"
    succeeds setpriv --reuid nobody --clear-groups --regid nogroup env -C "$home" HOME="$home" \
        "$1" run -n 3 "$1" cast /usr/include/linux copy.%r
    succeeds diff -r /usr/include/linux "$home/copy.2"
}

unpack() {
    mkdir "$1" && tar -C "$1" --strip-components 1 -xf "$tarball" && cd "$1" || exit 99
}

test_the_tarball_with_clang_and_no_optional_library() {
    unpack bare
    mkdir known
    for name in libsodium hwloc libxxhash jansson; do
        grep -v '^Requires.private' "$(pkg-config --path $name)" >known/$name.pc
    done
    PKG_CONFIG_LIBDIR=$PWD/known at_length ./configure CC=clang-22 --enable-werror --prefix="$work/bare-root"
    says '^ +ibverbs +no'
    says 'PMIx: +no'
    at_length make install
    casts_as_a_user "$work/bare-root/bin/fanwire"
}

test_a_clone() {
    at_length git clone "file://$top_srcdir" clone
    cd clone || exit 99
    at_length ./autogen.sh
    at_length ./configure --prefix="$work/clone-root" CFLAGS=-O0
    at_length make install
    rm -r "$work/clone"/*
    casts_as_a_user "$work/clone-root/bin/fanwire"
}

# They are installed onto a layer that only this test sees.
test_debian_packages() {
    at_length "$top_srcdir/contrib/packaging/debs" "$tarball"
    export work
    export -f casts_as_a_user succeeds fails_with fail
    mkdir layers
    at_length unshare --mount bash -ec 'mount -t tmpfs layers layers
        for directory in usr etc var; do
            mkdir layers/$directory{,.work}
            mount -t overlay -o lowerdir=/$directory,upperdir=layers/$directory,workdir=layers/$directory.work \
                overlay /$directory
        done
        dpkg --install libfanwire0_*.deb fanwire_*.deb
        [[ $(/usr/bin/fanwire info) != *libfanwire_ibverbs* ]]
        (cd "$(mktemp -d "$work/run.XXXXXX")" && casts_as_a_user /usr/bin/fanwire)
        dpkg --install libfanwire-dev_*.deb fanwire-{ibverbs,libfabric,ucx,openmpi,mpich}_*.deb
        cc -o example "$top_srcdir/contrib/examples/multicast.c" $(pkg-config --cflags --libs fanwire)
        for transport in shm libfabric ucx; do
            FANWIRE_TRANSPORTS=$transport /usr/bin/fanwire run -n 2 ./example
        done'
    [[ $(grep -c 'ends with 42' out) == 6 ]] || fail "$(<out)"
}

# Debian's libraries for that processor are unpacked, not installed.
test_aarch64() {
    local apt=(-o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$work/apt"
        -o Dir::State::status=/dev/null -o Dir::Cache="$work/apt" -o APT::Sandbox::User=root)
    local root=$work/arm64 deb link
    mkdir -p apt/{lists,archives}/partial
    at_length apt-get "${apt[@]}" update
    at_length apt-get "${apt[@]}" install -y --download-only --no-install-recommends libgcc-12-dev \
        lib{c6,sodium,hwloc,xxhash,jansson,cmocka,ibverbs}-dev
    for deb in apt/archives/*.deb; do dpkg --extract "$deb" "$root"; done
    find "$root" -lname '/*' | while read -r link; do ln -sfn "$root$(readlink "$link")" "$link"; done
    unpack cross
    export QEMU_LD_PREFIX=$root
    PKG_CONFIG_LIBDIR=$root/usr/lib/aarch64-linux-gnu/pkgconfig PKG_CONFIG_SYSROOT_DIR=$root at_length \
        ./configure --host=aarch64-linux-gnu --enable-werror --with-ibverbs --with-sysroot="$root" \
        CC="clang-22 --target=aarch64-linux-gnu --sysroot=$root" LDFLAGS=-fuse-ld=lld LD=ld.lld-22
    at_length make
    at_length make check-units LOG_COMPILER=qemu-aarch64
    says '^# PASS: +[1-9]'
    says '^# SKIP: +0'
}

run_tests "$@"

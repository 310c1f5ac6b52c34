#!/usr/bin/env bash
# What `make install` leaves is enough to build and run the README's example, from any directory.
# shellcheck source=tests/system/check.bash disable=SC2016
. "${top_srcdir:?}/tests/system/check.bash"

test_the_example_builds_against_the_installed_library_and_runs() {
    local libdir bindir flags
    # Unlike install, these two leave the build tree alone, which other tests are using.
    succeeds env MAKEFLAGS= make -C "$top_builddir" install-exec install-data DESTDIR="$work/root"
    libdir=$(dirname "$(find "$work/root" -name libfanwire.so)")
    bindir=$(dirname "$(find "$work/root" -name fanwire -type f)")
    read -ra flags < <(sed -n 's/^SANITIZE = //p' "$top_builddir/Makefile" | tr '\n' ' '
        PKG_CONFIG_PATH=$libdir/pkgconfig pkg-config --cflags --libs fanwire)
    succeeds cc -std=c11 -Wall -Wextra -Werror -o example "$top_srcdir/contrib/examples/multicast.c" "${flags[@]}"
    export LD_LIBRARY_PATH=$libdir
    succeeds "$bindir/fanwire" run -n 4 ./example
    [[ $(sort out) == "$(printf 'rank %d ends with 42\n' 0 1 2 3)" ]] || fail "$(<out)"
    succeeds "$bindir/fanwire" info
    says "tcp +$libdir/fanwire/libfanwire_tcp.so"
}

test_a_cmake_project_in_cxx_finds_it_in_a_prefix_that_has_moved() {
    local prefix
    succeeds env MAKEFLAGS= make -C "$top_builddir" install-exec install-data DESTDIR="$work/first"
    mv "$(dirname "$(find "$work/first" -name include)")" "${prefix:=$work/moved}"
    mkdir project
    cat >project/CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 4.4)
project(user CXX)
find_package(PkgConfig REQUIRED)
pkg_check_modules(FANWIRE REQUIRED IMPORTED_TARGET fanwire)
add_executable(user user.cc)
target_link_libraries(user PkgConfig::FANWIRE)
END
    cat >project/user.cc <<'END'
#include <fanwire/fanwire.h>
#include <fanwire/plugin.h>
int main()
{
    fanwire_context *context;
    return fanwire_open(nullptr, &context) || fanwire_barrier(context, nullptr, 0) || fanwire_close(context);
}
END
    CXXFLAGS="-Wall -Wextra -Wpedantic -Werror $(sed -n 's/^SANITIZE = //p' "$top_builddir/Makefile")" \
        succeeds cmake -S project -B built -DCMAKE_PREFIX_PATH="$prefix"
    succeeds cmake --build built
    LD_LIBRARY_PATH=$prefix/lib succeeds "$prefix/bin/fanwire" run -n 2 built/user
    LD_LIBRARY_PATH=$prefix/lib succeeds "$prefix/bin/fanwire" info
    says "shm +$prefix/lib/fanwire/libfanwire_shm.so"
}

test_the_readme_shows_that_example() {
    sed -n '/^```c$/,/^```$/p' "$top_srcdir/README.md" | sed '1d;$d' >shown
    succeeds diff shown "$top_srcdir/contrib/examples/multicast.c"
}

test_configure_fails_if_a_plugin_that_is_asked_for_cannot_be_built() {
    local known=({SODIUM,HWLOC,XXHASH,JANSSON}_{CFLAGS,LIBS}"=-g")
    export PKG_CONFIG_LIBDIR=/nonexistent
    succeeds "$top_srcdir/configure" --config-cache "${known[@]}"
    says '^ +shm +yes'
    says '^ +ibverbs +no \(needs libibverbs-dev'
    fails_with 1 "$top_srcdir/configure" --config-cache "${known[@]}" --with-ibverbs
    says 'error: --with-ibverbs needs libibverbs-dev'
}

run_tests "$@"

AC_PREREQ([2.71])
AC_INIT([Fanwire], [0.1.0], [], [fanwire])
AC_CONFIG_SRCDIR([core/include/fanwire/fanwire.h])
AC_CONFIG_AUX_DIR([contrib/aux])
AC_CONFIG_MACRO_DIRS([contrib/m4])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

# Autoconf sweeps up core dumps with `rm -f core`, which trips over our directory of that name.
rm() {
    for rm_arg do
        shift
        test "$rm_arg" = core || set -- "$[]@" "$rm_arg"
    done
    command rm "$[]@"
}

AC_PROG_CC
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#if __GNUC__ < 16 && __clang_major__ < 22
    #error too old
    #endif]])], [], [AC_MSG_ERROR([$CC is too old: Fanwire needs GCC 16 or clang 22; name one in CC])])
AC_PROG_LN_S
AM_PATH_PYTHON([3.11])
AM_PROG_AR
LT_INIT([disable-static dlopen])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])
AC_ARG_ENABLE([sanitizers],
    [AS_HELP_STRING([--enable-sanitizers=LIST], [build with -fsanitize=LIST @<:@address,undefined@:>@])],
    [], [enable_sanitizers=no])
AS_CASE([$enable_sanitizers], [yes], [enable_sanitizers=address,undefined],
    [fuzzer], [fuzzer=yes enable_sanitizers=address,undefined,fuzzer-no-link])
AS_IF([test "$enable_sanitizers" != no],
    [AC_SUBST([SANITIZE],
        ["-fsanitize=$enable_sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"])])
AM_CONDITIONAL([SANITIZED], [test "$enable_sanitizers" != no])
# The only fences order memory between processes, which ThreadSanitizer does not see in any case.
AS_CASE([$enable_sanitizers], [*thread*], [SANITIZE="$SANITIZE -Wno-tsan"])
# Only clang has the fuzzer, and it does not define GCC's macro. Tracing comparisons is slow, and
# tests/fuzz turns it on where it helps.
AS_IF([test "$fuzzer" = yes],
    [SANITIZE="$SANITIZE -D__SANITIZE_ADDRESS__=1 -fno-sanitize-coverage=trace-cmp"])
AM_CONDITIONAL([WITH_FUZZER], [test "$fuzzer" = yes])

AC_SEARCH_LIBS([dlopen], [dl])
PKG_CHECK_MODULES([SODIUM], [libsodium])
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2])
PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8])
PKG_CHECK_MODULES([JANSSON], [jansson])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka="no (needs libcmocka-dev)"])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

plugin_summary="    tcp                yes"
FANWIRE_PLUGIN([shm], [WITH_SHM],
    [AC_CHECK_FUNC([memfd_create], [have=yes])], [memfd_create, from glibc 2.27])
FANWIRE_PLUGIN([ibverbs], [WITH_IBVERBS],
    [PKG_CHECK_MODULES([IBVERBS], [libibverbs >= 1.13], [have=yes], [:])],
    [libibverbs-dev, from rdma-core 35 or later])
FANWIRE_PLUGIN([libfabric], [WITH_LIBFABRIC],
    [PKG_CHECK_MODULES([LIBFABRIC], [libfabric >= 1.17], [have=yes], [:])],
    [libfabric-dev, 1.17 or later])
FANWIRE_PLUGIN([ucx], [WITH_UCX],
    [PKG_CHECK_MODULES([UCX], [ucx >= 1.13], [have=yes], [:])], [libucx-dev, 1.13 or later])
FANWIRE_MPI

# Only its headers: the library is loaded when a launcher calls for it.
AC_ARG_WITH([pmix],
    [AS_HELP_STRING([--with-pmix], [meet through PMIx under mpirun and srun @<:@default: if possible@:>@])],
    [], [with_pmix=auto])
have_pmix="no (--without-pmix)"
AS_IF([test "$with_pmix" != no],
    [PKG_CHECK_MODULES([PMIX], [pmix >= 3],
        [have_pmix=yes
         PKG_CHECK_VAR([PMIX_LIBDIR], [pmix], [libdir])
         AC_SUBST([PMIX_CPPFLAGS],
             ["$(echo " $PMIX_CFLAGS" | sed 's/ -I/ -isystem /g') -DPMIX_LIBDIR='\"$PMIX_LIBDIR\"'"])],
        [have_pmix="no (needs libpmix-dev)"
         AS_IF([test "$with_pmix" = yes], [AC_MSG_ERROR([--with-pmix needs libpmix-dev])])])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

cat <<SUMMARY

Fanwire $PACKAGE_VERSION, to be installed in $prefix
  Plugins:
$plugin_summary
  MPI_Bcast:$mpi_summary
  PMIx:                $have_pmix
  Tests:               $have_cmocka
SUMMARY

# FANWIRE_PLUGIN(NAME, CONDITIONAL, CHECK, PACKAGE)
#
# Adds --with-NAME. CHECK sets have=yes if the plugin can be built, and PACKAGE says what to install
# if it cannot. Appends a line to $plugin_summary.
AC_DEFUN([FANWIRE_PLUGIN], [
    AC_ARG_WITH([$1],
        [AS_HELP_STRING([--with-$1], [build the $1 transport @<:@default: if possible@:>@])],
        [], [with_$1=auto])
    have=no
    AS_IF([test "$with_$1" != no], [$3])
    AS_CASE([$have,$with_$1],
        [yes,*], [verdict=yes],
        [no,no], [verdict="no (--without-$1)"],
        [no,auto], [verdict="no (needs $4)"],
        [AC_MSG_ERROR([--with-$1 needs $4])])
    AM_CONDITIONAL([$2], [test "$have" = yes])
    plugin_summary=$(printf '%s\n    %-10s %s' "$plugin_summary" $1 "$verdict")
])

# FANWIRE_OPTIONAL(SUMMARY, NAME, WHAT, CONDITIONAL, CHECK, PACKAGE)
#
# Adds --with-NAME. CHECK sets have=yes if WHAT can be built, and PACKAGE says what to install if it
# cannot. Appends a line to the variable SUMMARY.
AC_DEFUN([FANWIRE_OPTIONAL], [
    AC_ARG_WITH([$2],
        [AS_HELP_STRING([--with-$2], [build $3 @<:@default: if possible@:>@])],
        [wish=$withval], [wish=auto])
    have=no
    AS_IF([test "$wish" != no], [$5])
    AS_CASE([$have,$wish],
        [yes,*], [verdict=yes],
        [no,no], [verdict="no (--without-$2)"],
        [no,auto], [verdict="no (needs $6)"],
        [AC_MSG_ERROR([--with-$2 needs $6])])
    AM_CONDITIONAL([$4], [test "$have" = yes])
    $1=$(printf '%s\n    %-18s %s' "$$1" $2 "$verdict")
])

# FANWIRE_PLUGIN(NAME, CONDITIONAL, CHECK, PACKAGE)
AC_DEFUN([FANWIRE_PLUGIN],
    [FANWIRE_OPTIONAL([plugin_summary], [$1], [the $1 transport], [$2], [$3], [$4])])

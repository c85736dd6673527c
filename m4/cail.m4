dnl CAIL_REQUIRE(PREFIX, MODULES, DEBIAN-PACKAGES)
AC_DEFUN([CAIL_REQUIRE], [
PKG_CHECK_MODULES([$1], [$2], [],
    [AC_MSG_ERROR([$2 not found; on Debian or Ubuntu: apt-get install $3])])
])

dnl CAIL_ALGORITHM(NAME, MACRO): --disable-NAME, which sets ENABLE_MACRO to 0.
AC_DEFUN([CAIL_ALGORITHM], [
AC_ARG_ENABLE([$1], [AS_HELP_STRING([--disable-$1], [leave out the $1 allreduce])],
    [AS_IF([test "x$enableval" = xno], [cail_enabled=0], [cail_enabled=1])], [cail_enabled=1])
AC_DEFINE_UNQUOTED([ENABLE_$2], [$cail_enabled], [1 if the $1 allreduce is built.])
AM_CONDITIONAL([ENABLE_$2], [test $cail_enabled = 1])
])

AC_PREREQ([2.69])
AC_INIT([CAIL], [0.2.0], [], [cail])
AC_CONFIG_SRCDIR([libcail-client/cail.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_ARG_ENABLE([debug], [AS_HELP_STRING([--enable-debug], [build with -g -O0])])
AS_IF([test "x$enable_debug" = xyes], [CFLAGS="$CFLAGS -g -O0"])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

PKG_PROG_PKG_CONFIG
CAIL_REQUIRE([LIBEVENT], [libevent_core], [libevent-dev])
CAIL_REQUIRE([INIH], [inih], [libinih-dev])
CAIL_REQUIRE([JANSSON], [jansson], [libjansson-dev])
CAIL_REQUIRE([SYSTEMD], [libsystemd], [libsystemd-dev])
CAIL_REQUIRE([LIBDW], [libdw], [libdw-dev])
CAIL_REQUIRE([HWLOC], [hwloc], [libhwloc-dev])
CAIL_REQUIRE([CRYPTO], [libcrypto >= 3.0], [libssl-dev])
CAIL_REQUIRE([RDMA], [libibverbs librdmacm], [libibverbs-dev librdmacm-dev])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

CAIL_ALGORITHM([recursive-doubling], [RECURSIVE_DOUBLING])
CAIL_ALGORITHM([ring], [RING])
CAIL_ALGORITHM([rabenseifner], [RABENSEIFNER])
CAIL_MPI
CAIL_CUDA

AC_CONFIG_FILES([Makefile libcail-client/cail.pc])
AC_OUTPUT

AC_MSG_NOTICE([CAIL $PACKAGE_VERSION
    prefix  $prefix
    MPI     $mpi_summary
    CUDA    $cuda_summary])

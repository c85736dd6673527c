dnl CAIL_MPI_FLAGS(PATTERN): the words of $mpi_command, after the compiler, that match PATTERN.
AC_DEFUN([CAIL_MPI_FLAGS], [`
set x $mpi_command; shift; shift
for word; do
    AS_CASE([$word], [$1], [printf '%s ' "$word"])
done`])

dnl The MPI that the shim is built for: MPI_CFLAGS, MPI_LIBS, MPIFC and $mpi_summary.
AC_DEFUN([CAIL_MPI], [
AC_ARG_WITH([mpi], [AS_HELP_STRING([--with-mpi=PATH],
    [the prefix of Open MPI or MPICH, or its C compiler wrapper @<:@mpicc@:>@])])
AC_ARG_VAR([MPIFC], [the MPI Fortran compiler wrapper, for the tests])

AS_CASE([$with_mpi],
    [no], [AC_MSG_ERROR([CAIL cannot be built without MPI])],
    [""|yes|auto], [MPICC=mpicc],
    [AS_IF([test -d "$with_mpi"], [MPICC=$with_mpi/bin/mpicc], [MPICC=$with_mpi])])

AC_MSG_CHECKING([for the flags of $MPICC])
AS_IF([mpi_command=`"$MPICC" -show 2>&AS_MESSAGE_LOG_FD`], [AC_MSG_RESULT([$mpi_command])], [
    AC_MSG_RESULT([none])
    AC_MSG_ERROR([cannot run $MPICC; give --with-mpi=PATH or, on Debian or Ubuntu: apt-get install libopenmpi-dev])])
MPI_CFLAGS=CAIL_MPI_FLAGS([-I*|-D*|-pthread])
MPI_CFLAGS=`echo " $MPI_CFLAGS" | sed 's/ -I/ -isystem /g'`
MPI_LIBS=CAIL_MPI_FLAGS([-L*|-l*|-Wl,*|-pthread])

cail_cppflags=$CPPFLAGS cail_libs=$LIBS
CPPFLAGS="$CPPFLAGS $MPI_CFLAGS" LIBS="$MPI_LIBS $LIBS"
AC_CHECK_DECL([OPEN_MPI], [mpi_family="Open MPI"], [
    AC_CHECK_DECL([MPICH_VERSION], [mpi_family=MPICH],
        [AC_MSG_ERROR([$MPICC belongs to neither Open MPI nor MPICH; give --with-mpi=PATH])],
        [#include <mpi.h>])], [#include <mpi.h>])
AC_CHECK_FUNC([PMPI_Iallreduce], [],
    [AC_MSG_ERROR([cannot link an MPI 3 program with: $MPI_LIBS])])
CPPFLAGS=$cail_cppflags LIBS=$cail_libs

dnl The Fortran wrapper lies beside the C one. It also tells how MPI_LOGICAL stores true.
: "${MPIFC=`echo "$MPICC" | sed 's|mpicc\(@<:@^/@:>@*\)$|mpifort\1|'`}"
AC_MSG_CHECKING([whether $MPIFC compiles Fortran whose true is 1])
cat >conftest.f90 <<'FORTRAN'
use mpi_f08
integer, parameter :: one = 1 / merge(1, 0, transfer(.true., 0) == 1)
end
FORTRAN
AS_IF(["$MPIFC" -c conftest.f90 >&AS_MESSAGE_LOG_FD 2>&1], [
    AC_MSG_RESULT([yes])
    AC_DEFINE([FORTRAN_TRUE_IS_ONE], [1], [1 if MPI_LOGICAL is known to hold 0 or 1.])], [
    AC_MSG_RESULT([no])
    MPIFC=])
rm -f conftest.f90 conftest.$OBJEXT
AM_CONDITIONAL([HAVE_MPIFC], [test -n "$MPIFC"])

AC_SUBST([MPICC])
AC_SUBST([MPI_CFLAGS])
AC_SUBST([MPI_LIBS])
mpi_summary="$mpi_family ($MPICC)"
])

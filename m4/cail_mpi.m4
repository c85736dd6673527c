AC_DEFUN([CAIL_MPI], [
AC_SUBST([MPI_CFLAGS], [`mpicc --showme:compile | sed 's/-I/-isystem /g'`])
AC_SUBST([MPI_LIBS], [`mpicc --showme:link`])
mpi_summary=mpicc
])

/* Preloaded in place of the shim, this fails an in-place allreduce as one whose input is lost. */
#include <mpi.h>

int MPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                  MPI_Comm comm)
{
    int code;

    if (sendbuf != MPI_IN_PLACE)
        return PMPI_Allreduce(sendbuf, recvbuf, count, datatype, op, comm);
    PMPI_Add_error_code(MPI_ERR_OTHER, &code);
    PMPI_Add_error_string(code, "an in-place call failed after overwriting part of its input");
    return code;
}

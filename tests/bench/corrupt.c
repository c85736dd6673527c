/* Preloaded in place of the shim, this spoils the last float of rank 1's results. */
#include <math.h>
#include <mpi.h>
#include <stddef.h>

static void spoil(void *result, size_t count, MPI_Comm comm)
{
    int rank;

    PMPI_Comm_rank(comm, &rank);
    if (rank == 1)
        ((float *)result)[count - 1] = NAN;
}

int MPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                  MPI_Comm comm)
{
    int r = PMPI_Allreduce(sendbuf, recvbuf, count, datatype, op, comm);
    spoil(recvbuf, (size_t)count, comm);
    return r;
}

int MPI_Bcast(void *buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm)
{
    int r = PMPI_Bcast(buffer, count, datatype, root, comm);
    spoil(buffer, (size_t)count, comm);
    return r;
}

int MPI_Alltoall(const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf,
                 int recvcount, MPI_Datatype recvtype, MPI_Comm comm)
{
    int ranks, r = PMPI_Alltoall(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm);
    PMPI_Comm_size(comm, &ranks);
    spoil(recvbuf, (size_t)recvcount * (size_t)ranks, comm);
    return r;
}

int MPI_Alltoallv(const void *sendbuf, const int sendcounts[], const int sdispls[],
                  MPI_Datatype sendtype, void *recvbuf, const int recvcounts[], const int rdispls[],
                  MPI_Datatype recvtype, MPI_Comm comm)
{
    int ranks, r = PMPI_Alltoallv(sendbuf, sendcounts, sdispls, sendtype, recvbuf, recvcounts,
                                  rdispls, recvtype, comm);
    PMPI_Comm_size(comm, &ranks);
    spoil(recvbuf, (size_t)rdispls[ranks - 1] + (size_t)recvcounts[ranks - 1], comm);
    return r;
}

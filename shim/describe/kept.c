#include "shim/describe/kept.h"

#include <string.h>

#include "shim/mpi/imports.h"

/*
 * MPI_Type_dup would run the program's attribute callbacks. An uneven call that ends natively needs
 * the type of an empty buffer too.
 */
static void take_type(struct buffer *buffer)
{
    if (buffer->known || buffer->blocks == 0)
        return;
    PMPI_Type_contiguous(1, buffer->type, &buffer->type);
    PMPI_Type_commit(&buffer->type);
}

static void drop_type(struct buffer *buffer)
{
    if (!buffer->known && buffer->blocks > 0)
        PMPI_Type_free(&buffer->type);
}

void kept_take_types(struct mpi_call *call)
{
    take_type(&call->send);
    take_type(&call->recv);
    /* A reduction has one type, which is issued from this side even where that is not used. */
    if (collective_reduces(mpi_call_row(call)) && call->recv.blocks == 0)
        call->recv.type = call->send.type;
}

void kept_drop_types(struct mpi_call *call)
{
    drop_type(&call->send);
    drop_type(&call->recv);
}

/* Between two groups, a reduce-scatter spans the local one. */
static size_t array_length(const struct comm *comm, const struct mpi_call *call)
{
    int ranks = comm->size;

    if (comm->inter && collective_reduces(mpi_call_row(call)))
        PMPI_Comm_size(call->handle, &ranks);
    return (size_t)ranks;
}

size_t kept_array_bytes(const struct comm *comm, const struct mpi_call *call)
{
    return call->uneven ? 4 * array_length(comm, call) * sizeof(MPI_Count) : 0;
}

static void take_arrays(struct arrays *arrays, size_t length, MPI_Count *room)
{
    if (arrays->counts)
        arrays->counts = memcpy(room, arrays->counts,
                                length * (arrays->large ? sizeof(MPI_Count) : sizeof(int)));
    if (arrays->displacements)
        arrays->displacements = memcpy(room + length, arrays->displacements,
                                       length * (arrays->large ? sizeof(MPI_Aint) : sizeof(int)));
}

void kept_take_arrays(const struct comm *comm, struct mpi_call *call, MPI_Count *room)
{
    if (!call->uneven)
        return;

    const size_t length = array_length(comm, call);
    take_arrays(&call->recv_arrays, length, room);
    /* An alltoallv in place ignores them, and they may point anywhere. */
    if (call->given_send != MPI_IN_PLACE || collective_reduces(mpi_call_row(call)))
        take_arrays(&call->send_arrays, length, room + 2 * length);
}

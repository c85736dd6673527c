#include "shim/describe/uneven.h"

#include "shim/mpi/imports.h"

/* An input in place has the whole of the program's output buffer. */
static bool measure_reduce_scatter(const struct comm *comm, struct mpi_call *call)
{
    int ranks = comm->size;

    if (comm->inter)
        PMPI_Comm_size(call->handle, &ranks);
    call->send.count = arrays_total(&call->send_arrays, (size_t)ranks);
    if (call->send.count < 0)
        return false;
    call->recv.count = arrays_count(&call->send_arrays, (size_t)comm->rank);
    if (call->in_place)
        call->send.address = call->recv.address;
    if (!buffer_measure(&call->send, 1) || !buffer_measure(&call->recv, 1))
        return false;
    call->size = call->send.bytes;
    return true;
}

bool uneven_measure(const struct comm *comm, struct mpi_call *call)
{
    const struct collective *row = mpi_call_row(call);
    const size_t ranks = (size_t)comm->size;
    const bool personal = row->targets == EACH_RANK;

    call->in_place = call->given_send == MPI_IN_PLACE && !comm->inter;
    if (collective_reduces(row))
        return measure_reduce_scatter(comm, call);

    call->recv.arrays = &call->recv_arrays;
    if (!buffer_measure(&call->recv, ranks))
        return false;
    call->size = row->sizing == SIZES_SHARED ? call->recv.bytes : 0;
    if (call->in_place) {
        call->send = personal ? call->recv : buffer_block(&call->recv, (size_t)comm->rank);
        return true;
    }
    call->send.arrays = personal ? &call->send_arrays : NULL;
    return buffer_measure(&call->send, personal ? ranks : 1);
}

void uneven_list(const struct arrays *arrays, size_t ranks, size_t size, bool packed,
                 struct cail_block *table)
{
    size_t before = 0;

    for (size_t i = 0; i < ranks; i++) {
        table[i].offset =
            packed ? (ptrdiff_t)before : arrays_displacement(arrays, i) * (ptrdiff_t)size;
        table[i].bytes = (size_t)arrays_count(arrays, i) * size;
        before += table[i].bytes;
    }
}

/* MPI's form for the @arrays that the program gave. */
#define ISSUE(blocking, nonblocking, arrays, ret_request, ...)                                     \
    ((arrays)->large                                                                               \
         ? ((ret_request) ? PMPI_##nonblocking##_c(__VA_ARGS__, ret_request)                       \
                          : PMPI_##blocking##_c(__VA_ARGS__))                                      \
         : ((ret_request) ? PMPI_##nonblocking(COUNTS_AS_INT(__VA_ARGS__), ret_request)            \
                          : PMPI_##blocking(COUNTS_AS_INT(__VA_ARGS__))))

static int issue_allgatherv(const struct mpi_call *call, const void *send, void *recv,
                            MPI_Comm handle, MPI_Request *ret_request)
{
    const struct arrays *in = &call->recv_arrays;

    return ISSUE(Allgatherv, Iallgatherv, in, ret_request, send, call->send.count, call->send.type,
                 recv, in->counts, in->displacements, call->recv.type, handle);
}

static int issue_alltoallv(const struct mpi_call *call, const void *send, void *recv,
                           MPI_Comm handle, MPI_Request *ret_request)
{
    const struct arrays *out = &call->send_arrays, *in = &call->recv_arrays;

    return ISSUE(Alltoallv, Ialltoallv, in, ret_request, send, out->counts, out->displacements,
                 call->send.type, recv, in->counts, in->displacements, call->recv.type, handle);
}

static int issue_reduce_scatter(const struct mpi_call *call, const void *send, void *recv,
                                MPI_Comm handle, MPI_Request *ret_request)
{
    const struct arrays *out = &call->send_arrays;

    return ISSUE(Reduce_scatter, Ireduce_scatter, out, ret_request, send, recv, out->counts,
                 call->recv.type, call->op, handle);
}

/* clang-format off */

#define DEFINE_HANDLERS(suffix, count_type, displacement_type, large)                              \
    int call_allgatherv##suffix(const void *send, count_type send_count, MPI_Datatype send_type,   \
                                void *recv, const count_type *counts,                              \
                                const displacement_type *displacements, MPI_Datatype recv_type,    \
                                MPI_Comm handle, MPI_Request *ret_request)                         \
    {                                                                                              \
        return call_run(&(struct mpi_call){                                                        \
            CAIL_ALLGATHERV, .uneven = true, .handle = handle, .issue = issue_allgatherv,          \
            .send = { (void *)send, send_type, .count = send_count },                              \
            .recv = { recv, .type = recv_type }, .recv_arrays = { counts, displacements, large },  \
        }, ret_request);                                                                           \
    }                                                                                              \
    int call_alltoallv##suffix(const void *send, const count_type *send_counts,                    \
                               const displacement_type *send_displacements,                        \
                               MPI_Datatype send_type, void *recv, const count_type *recv_counts,  \
                               const displacement_type *recv_displacements,                        \
                               MPI_Datatype recv_type, MPI_Comm handle, MPI_Request *ret_request)  \
    {                                                                                              \
        return call_run(&(struct mpi_call){                                                        \
            CAIL_ALLTOALLV, .uneven = true, .handle = handle, .issue = issue_alltoallv,            \
            .send = { (void *)send, .type = send_type }, .recv = { recv, .type = recv_type },      \
            .send_arrays = { send_counts, send_displacements, large },                             \
            .recv_arrays = { recv_counts, recv_displacements, large },                             \
        }, ret_request);                                                                           \
    }                                                                                              \
    int call_reduce_scatter##suffix(const void *send, void *recv, const count_type *counts,        \
                                    MPI_Datatype type, MPI_Op op, MPI_Comm handle,                 \
                                    MPI_Request *ret_request)                                      \
    {                                                                                              \
        return call_run(&(struct mpi_call){                                                        \
            CAIL_REDUCE_SCATTER, .uneven = true, .handle = handle, .issue = issue_reduce_scatter,  \
            .send = { (void *)send, .type = type }, .recv = { recv, .type = type }, .op = op,      \
            .send_arrays = { counts, NULL, large },                                                \
        }, ret_request);                                                                           \
    }
DEFINE_HANDLERS(, int, int, false)
DEFINE_HANDLERS(_c, MPI_Count, MPI_Aint, true)

/* clang-format on */

#include "shim/close/replay.h"

#include <stdlib.h>

#include "proto/sizes.h"
#include "shim/execute/native.h"
#include "shim/execute/offload.h"

static bool reserve(struct replay *replay, size_t bytes)
{
    if (bytes > replay->capacity) {
        free(replay->data);
        replay->data = malloc(bytes);
        replay->capacity = replay->data ? bytes : 0;
    }
    return replay->data != NULL;
}

bool replay_keep(struct replay *replay, const struct mpi_call *call, const struct offload *offload,
                 bool has_result)
{
    replay->block_bytes = offload->block_bytes;
    replay->is_result = mpi_call_row(call)->targets == ALL_RANKS;
    replay->holds = false;
    replay->ready = reserve(replay, max_size(offload->block_bytes * call->recv.blocks, 1));
    if (!replay->ready)
        return false;

    /* An exchange in place has run on a copy, so its input is still in the program's buffer. */
    if (!replay->is_result)
        replay->ready = replay->holds = buffer_pack(&call->send, replay->data) == MPI_SUCCESS;
    else if (has_result)
        replay->holds = cail_copy(replay->data, offload->recv, offload->block_bytes) == 0;
    return replay->holds;
}

int replay_start(struct replay *replay, int source, MPI_Comm handle, MPI_Request *ret_request)
{
    const int bytes = (int)replay->block_bytes;

    return replay->is_result
               ? PMPI_Ibcast(replay->data, bytes, MPI_BYTE, source, handle, ret_request)
               : PMPI_Ialltoall(MPI_IN_PLACE, bytes, MPI_BYTE, replay->data, bytes, MPI_BYTE,
                                handle, ret_request);
}

int replay_deliver(const struct replay *replay, const struct mpi_call *call)
{
    return offload_deliver(&(struct offload){ .recv = replay->data, .copies_output = true }, call);
}

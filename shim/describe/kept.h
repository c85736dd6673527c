/* What a call that outlasts its MPI function keeps of the program's arguments. */
#pragma once

#include "shim/describe/call.h"
#include "shim/mpi/comm.h"

/* Give @call datatypes of its own, since the program may free those that it gave. */
void kept_take_types(struct mpi_call *call);
void kept_drop_types(struct mpi_call *call);

/*
 * Point @call at copies of its arrays in @room, which has that many bytes. MPI forbids freeing them
 * early, but reads them at once, and mpi4py relies on that.
 */
size_t kept_array_bytes(const struct comm *comm, const struct mpi_call *call);
void kept_take_arrays(const struct comm *comm, struct mpi_call *call, MPI_Count *room);

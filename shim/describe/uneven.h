/* The collectives that take arrays of counts. */
#pragma once

#include "shim/describe/call.h"
#include "shim/mpi/comm.h"

/* Measure the buffers of @call, and set its size. False if the arguments are not valid. */
bool uneven_measure(const struct comm *comm, struct mpi_call *call);

/*
 * List a block for each rank, from @arrays of elements of @size bytes. If they are @packed, they
 * follow each other.
 */
void uneven_list(const struct arrays *arrays, size_t ranks, size_t size, bool packed,
                 struct cail_block *table);

/* For the report: which limit has kept a call native. */
#pragma once

#include "shim/mpi/comm.h"

/* The variable that moves it, or NULL. *@ret_limit is UINT64_MAX if it is no size or count. */
const char *limit_met(const struct comm *comm, enum cail_collective collective, size_t size,
                      enum cail_bypass reason, uint64_t *ret_limit);

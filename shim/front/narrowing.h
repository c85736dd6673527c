/* Copies of a large-count call's arrays, for an MPI that has only the form with ints. */
#pragma once

#include "shim/front/exports.h"
#include "shim/front/library.h"

struct narrowing {
    const char *function;
    const struct library *library;
    struct copies *copies;
    size_t length, used; /* of one array, and of all so far */
};

/* The ranks that an array has entries for. They differ on an intercommunicator. */
enum listed_ranks {
    PEERS,
    OWN_GROUP
};

/* Make room for @arrays arrays. Returns an MPI error code, whose handler has been called. */
int narrowing_begin(struct narrowing *narrowing, MPI_Comm comm, size_t arrays,
                    enum listed_ranks listed);

/* These abort if a value does not fit. NULL stays NULL. */
int narrow_count(const struct narrowing *narrowing, int64_t count);
const int *narrow_array(struct narrowing *narrowing, const int64_t *array);

/* Pass on the call's @result. If it has made a @request, the copies outlive that. */
int narrowing_end(struct narrowing *narrowing, int result, const MPI_Request *request);

_Noreturn void narrowing_refuse(const char *function);

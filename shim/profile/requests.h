/* For a report: the time that the program spends in starting, testing and waiting for a collective.
 */
#pragma once

#include "shim/profile/profile.h"

/* Only the latest so many collectives among the requests of one test or wait are looked at. */
#define COMPLETION_REQUESTS_MAX 64

extern atomic_uint timed_request_count;

static inline bool requests_are_timed(void)
{
    return __builtin_expect(atomic_load_explicit(&timed_request_count, memory_order_relaxed) > 0,
                            false);
}

/* After the start of @call, which has been given @handle. */
void requests_note_start(struct comm *comm, const struct mpi_call *call, struct outcome outcome,
                         uint64_t began, MPI_Request handle);

/* It was started as an offloaded call, but has run natively. */
void requests_note_bypass(MPI_Request handle, enum cail_bypass reason);

struct completion {
    const MPI_Request *requests;
    uint64_t began;
    int count;
    struct {
        int index;
        struct timed_request *timed;
    } found[COMPLETION_REQUESTS_MAX];
};

/* Around a test or wait, whose time goes to the last collective among the @requests. */
void completion_begin(struct completion *completion, int count, const MPI_Request *requests);
void completion_end(const struct completion *completion);

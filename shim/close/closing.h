/*
 * The end of an offloaded call. The ranks agree on whether it completed and, if it did not,
 * finish it natively. This is a series of native collectives, which a blocking call runs on its
 * own communicator and a non-blocking one on the private communicator. deferred.h spares most
 * blocking calls these steps.
 */
#pragma once

#include "shim/execute/native.h"
#include "shim/execute/offload.h"

/* Combined with MPI_MAX. */
struct damage {
    struct cail_damage to_call;
    int64_t last_call; /* the latest non-blocking one that the group has got */
    int64_t warned;
};

struct closing {
    struct comm *comm;
    const struct mpi_call *call;
    const struct offload *offload;
    MPI_Comm handle;
    MPI_Request *request; /* of the pending collective; NULL in a blocking call */
    /* What to do once the last collective is complete; NULL at the end. */
    int (*step)(struct closing *closing);
    int error; /* the call's result, at the end */

    bool failed, rescued;
    int vote;
    struct damage damage;
    struct cail_rescue rescue;
    struct mpi_call rest; /* what is left to run natively */
    bool staged, on_copy;
    struct staging staging;
    void *prefix; /* finished results, kept while the whole call is repeated */
    size_t prefix_bytes;
    struct cail_failure failure;
};

/* Begin, straight after the library has given its @result. *@request is MPI_REQUEST_NULL. */
void closing_begin(struct closing *closing, struct comm *comm, const struct mpi_call *call,
                   const struct offload *offload, int result, MPI_Request *request);

/* Take the steps that can be taken. True at the end, which a blocking call always reaches. */
bool closing_advance(struct closing *closing);

/* The last step of a call that needs no rescue. */
int closing_complete(struct closing *closing);

/* rescue.c: the first step, once all ranks know that the call has failed somewhere. */
int rescue_begin(struct closing *closing);

/* Count the call as one that was finished natively. */
void rescue_count(struct closing *closing);

/* Release what the steps hold, storing staged results if @result is a success. Returns it. */
int rescue_unstage(struct closing *closing, int result);

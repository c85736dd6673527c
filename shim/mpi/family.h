/* What differs between the families of MPIs: Open MPI, MPICH and the standard ABI. */
#pragma once

#include <mpi.h>
#include <stdbool.h>

/*
 * FAMILY_ALWAYS_PROGRESSES: whether a request is advanced by every MPI call, or only by those that
 * wait for or test it. Without this a rank that sits in MPI_Recv does nothing for its non-blocking
 * collectives.
 *
 * FAMILY_QUEUES_CONSTRUCTORS: see construction.h.
 */
#ifdef OPEN_MPI
#define FAMILY_ALWAYS_PROGRESSES true
#define FAMILY_QUEUES_CONSTRUCTORS true
#else
#define FAMILY_ALWAYS_PROGRESSES false
#define FAMILY_QUEUES_CONSTRUCTORS false
#endif

/* Whether the MPI library takes CUDA buffers in its blocking collectives. */
bool family_takes_device_memory(void);

/* Let the MPI library make progress, for a rank that waits elsewhere. */
void family_advance_mpi(void);

/* Have MPI call nonblocking_progress() while it waits. False if it cannot. */
bool family_enable_progress(void);

/*
 * Whether the program may wait in MPI without that: in a blocking send over Open MPI's OFI and PSM2
 * transports, or by polling a window that it has now.
 */
bool family_may_wait_without_hook(void);

/* The start of the state of a generalized request. */
struct request_state {
    _Atomic bool complete;
};

/* Only once family_enable_progress() has succeeded. */
int family_start_request(MPI_Grequest_query_function *query, MPI_Grequest_free_function *release,
                         struct request_state *state, MPI_Request *ret_request);

/* A persistent request that is never to be started. */
int family_make_inactive_request(MPI_Comm self, MPI_Request *ret_request);

/* What differs between Open MPI and MPICH, whose binary interfaces have nothing in common. */
#ifndef SHIM_FAMILY_H
#define SHIM_FAMILY_H

#include <mpi.h>
#include <stdbool.h>

/*
 * Whether the program uses the MPI that the shim was built for. If not, this says so once, and
 * calls can only be passed on. If the shim's own MPI library hides the program's, or the caller
 * @cannot_pass_on its call, the program would crash: it exits with the message instead.
 */
bool family_matches(bool cannot_pass_on);

/* Whether the MPI library takes CUDA buffers in its blocking collectives. */
bool family_takes_device_memory(void);

/*
 * Whether a request is advanced by every MPI call, or only by those that wait for or test it.
 * Without this a rank that sits in MPI_Recv does nothing for its non-blocking collectives.
 */
#ifdef OPEN_MPI
#define FAMILY_ALWAYS_PROGRESSES true
#else
#define FAMILY_ALWAYS_PROGRESSES false
#endif

/* Let the MPI library make progress, for a rank that waits elsewhere. */
void family_advance_mpi(void);

/* Have MPI call nonblocking_progress() while it waits. False if it cannot. */
bool family_enable_progress(void);

/* The start of the state of a generalized request. */
struct request_state {
    _Atomic bool complete;
};

int family_start_request(MPI_Grequest_query_function *query, MPI_Grequest_free_function *release,
                         struct request_state *state, MPI_Request *ret_request);

#endif

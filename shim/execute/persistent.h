/*
 * Persistent collectives. Most are MPI's own requests, of which the shim keeps no record. Each of
 * the others is a proxy (mpi/proxy.h) that starts a non-blocking call at every use.
 */
#pragma once

#include "shim/describe/call.h"
#include "shim/mpi/comm.h"

/* What one call of an _init function is making. */
struct draft {
    bool emulated; /* MPI lacks the function */
    MPI_Request *ret_request;

    /* If this is set, MPI's own function is to make a request there, on these addresses. */
    MPI_Request *native;
    const void *send;
    void *recv;
    struct persistent *made; /* or NULL */
};

/* In place of a request: the call is for the thread's draft, and is not to be started. */
extern MPI_Request persistent_marker;

/* The request to give to the collective's handler, which then reaches persistent_prepare(). */
MPI_Request *persistent_begin(struct draft *draft);

/* Collective. Route @call, to which route_inspect() has given @reason, for all its uses. */
int persistent_prepare(struct comm *comm, const struct mpi_call *call, enum cail_bypass reason);

/* Hand the program its request if @result is MPI_SUCCESS. Returns the first error. */
int persistent_end(struct draft *draft, int result);

/* For a call of @function that neither MPI nor the shim can serve. */
_Noreturn void persistent_refuse(const char *function);

/* MPI_Start, MPI_Startall and MPI_Request_free, for requests of any kind. */
int persistent_start(MPI_Request *request);
int persistent_start_all(int count, MPI_Request *requests);
int persistent_free(MPI_Request *request);

/*
 * The handle of a persistent request that the shim runs. MPI knows it as a persistent request that
 * is never started. While it is active, the shim passes the request of the current call in its
 * place to whatever waits for it, so MPI's own rules hold for statuses, errors and mixed arrays.
 */
#pragma once

#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "shim/mpi/request_table.h"

struct proxy {
    struct request_entry entry; /* with its handle */
    MPI_Request current;        /* MPI_REQUEST_NULL while it is inactive */

    /* During a wait or test. */
    MPI_Request *slot;
    struct proxy *next_swapped;
};

extern atomic_uint proxy_count, proxy_active_count;

/* Relaxed: whoever gave this thread such a request did so after it was counted. */
static inline bool proxies_exist(void)
{
    return __builtin_expect(atomic_load_explicit(&proxy_count, memory_order_relaxed) > 0, false);
}

static inline bool proxies_are_active(void)
{
    return __builtin_expect(atomic_load_explicit(&proxy_active_count, memory_order_relaxed) > 0,
                            false);
}

/* Give @proxy its handle. Returns an MPI error code. Only an inactive one may be closed. */
int proxy_open(struct proxy *proxy);
void proxy_close(struct proxy *proxy);

/* NULL for any other request. */
struct proxy *proxy_find(MPI_Request handle);

void proxy_activate(struct proxy *proxy, MPI_Request current);

/* What to ask MPI about in place of @handle, which may be any request. */
MPI_Request proxy_resolve(MPI_Request handle);

/* Around a wait or test of the program's @requests. The latter passes on @result. */
struct proxy *proxies_swap_in(int count, MPI_Request *requests);
int proxies_swap_out(struct proxy *swapped, int result);

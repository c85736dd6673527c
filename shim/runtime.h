/* The shim's life in a process. Nothing happens before the program's first MPI call. */
#pragma once

#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>

extern atomic_bool runtime_started;

/* If so, the shim's attribute on MPI_COMM_SELF is older than the program's, and is deleted last. */
extern bool runtime_saw_init;

/* A private communicator of this process alone, whose errors are returned. */
extern MPI_Comm runtime_self;

__attribute__((cold)) bool runtime_start(void);

/* False outside MPI_Init and MPI_Finalize, and under CAIL_DISABLE. */
static inline bool runtime_serves(void)
{
    /* Acquire, with the store in start(): who sees the flag sees the tables. */
    return atomic_load_explicit(&runtime_started, memory_order_acquire) || runtime_start();
}

/* At each collective call that is not simply left to MPI. The first fixes the settings, and aborts
 * if they cannot be obeyed. */
void runtime_note_call(void);

/* Pass on the @result of PMPI_Init*() or PMPI_Finalize(), having done the shim's part. */
int runtime_initialized(int result);
int runtime_finalized(int result);

/* The same for a blocking constructor, whose construction_begin() this ends. */
int runtime_constructed(int result, const MPI_Comm *created);

/* Print @message, and return CAIL's error code, whose string it becomes. */
int runtime_error(const char *message);

/*
 * Where a call to one of the front's exports goes: to a module, a profiler or MPI itself. That
 * depends on the library that makes the call, because it may be MPI, or have an MPI of its own.
 */
#pragma once

#include <stdatomic.h>

#include "shim/front/library.h"

/* The two names of a function. */
enum prefix {
    PREFIX_MPI,
    PREFIX_PMPI,
    PREFIX_COUNT
};

/* An executable or library that has called the front. It stays loaded from then on. */
struct caller {
    struct caller *next;
    void *scope;
    _Atomic(const struct library *) library; /* set before any target is */
    _Atomic(void *) targets[MPI_FUNCTION_COUNT][PREFIX_COUNT];
    struct object object;
};

extern _Atomic(struct caller *) callers;

static inline struct caller *caller_at(const void *address)
{
    /* Acquire, with the exchange in caller_new(): who sees a caller sees its fields. */
    struct caller *caller = atomic_load_explicit(&callers, memory_order_acquire);
    while (caller && !object_contains(&caller->object, address))
        caller = caller->next;
    return caller;
}

/* Find a target and remember it. NULL if only the front defines the function. Keeps errno. */
void *dispatch_choose(enum mpi_function function, enum prefix prefix, const void *return_address);

/* The target that was chosen, or NULL. */
static inline void *dispatch_recall(enum mpi_function function, enum prefix prefix,
                                    const void *return_address)
{
    struct caller *caller = caller_at(return_address);
    return caller ? caller->targets[function][prefix] : NULL;
}

/* The MPI libraries of this process, and the module that serves each. */
#pragma once

#include "shim/front/objects.h"
#include "shim/module.h"

/* Whatever defines this function counts as an MPI library. The front must not. */
#define MPI_MARKER "PMPI_Initialized"

/* Never freed or unloaded. */
struct library {
    struct object object;
    void *handle;
    void *private_scope;         /* of its first caller, if it was not in the global one */
    const struct module *module; /* NULL if its calls pass through */
    struct library *next;

    /* For the substitutes. The last is NULL in the MPICH family. */
    int (*comm_size)(void *comm, int *ret_size);
    int (*comm_remote_size)(void *comm, int *ret_size);
    int (*comm_test_inter)(void *comm, int *ret_inter);
    int (*request_c2f)(void *request);
};

/* The MPI that code with this @scope uses, or NULL. The first use loads its module. */
const struct library *library_for(void *scope);

/*
 * What @name would mean to that code without the front, or NULL. @library may be NULL. A persistent
 * collective is also sought under the MPIX_ name that it had before MPI 4.
 */
void *library_find(const struct library *library, void *scope, const char *name);

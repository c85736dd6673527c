#include "shim/front/dispatch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/spelling.h"
#include "shim/front/notice.h"
#include "shim/front/substitutes.h"

#define NAMES(form, name, suffix, ...) { "MPI_" #name #suffix, "PMPI_" #name #suffix },
static const char *const names[MPI_FUNCTION_COUNT][PREFIX_COUNT] = { INTERCEPTED(NAMES) };

_Atomic(struct caller *) callers;

/* Threads that race here each add one, which does no harm. */
static struct caller *caller_new(const void *address)
{
    struct caller *caller = calloc(1, sizeof(*caller));
    if (!caller)
        return NULL;

    if (object_at(address, &caller->object)) {
        caller->scope = object_open_scope(&caller->object);
    } else {
        uintptr_t page = (uintptr_t)getpagesize();
        caller->object = (struct object){ .start = (uintptr_t)address & -page, .size = page };
    }
    caller->next = callers;
    while (!atomic_compare_exchange_weak(&callers, &caller->next, caller))
        continue;
    return caller;
}

/*
 * MPI calls itself by PMPI_ names, and from Open MPI's plug-ins. An MPI_ name that seems to come
 * from the library may be the tail call of a callback of the program's, on only some of the ranks.
 */
static bool is_internal(const struct caller *caller, const struct library *library,
                        enum prefix prefix)
{
    return starts_with(basename(caller->object.path), "mca_") ||
           (prefix == PREFIX_PMPI && caller->object.start == library->object.start);
}

static void *choose(struct caller *caller, enum mpi_function function, enum prefix prefix)
{
    const struct library *library = library_for(caller->scope);
    void *next = library_find(library, caller->scope, names[function][prefix]);

    caller->library = library;
    if (!next && library)
        return substitutes[function]
                   ?: library->module ? library->module->bindings[function]
                                      : NULL;
    if (!library || !library->module || is_internal(caller, library, prefix))
        return next;
    /* A profiler defines MPI_X alone. It runs first, and comes back through PMPI_X. */
    if (!in_same_object(next, library_find(library, caller->scope, names[function][PREFIX_PMPI])))
        return next;
    if (function == MPI_FUNCTION_Init || function == MPI_FUNCTION_Init_thread)
        notice_taking_part();
    return library->module->bindings[function];
}

void *dispatch_choose(enum mpi_function function, enum prefix prefix, const void *return_address)
{
    int saved_errno = errno;
    struct caller *caller = caller_at(return_address);
    void *target = NULL;

    if (!caller)
        caller = caller_new(return_address);
    if (caller)
        caller->targets[function][prefix] = target = choose(caller, function, prefix);
    if (!target)
        notice_undefined(names[function][prefix]);
    errno = saved_errno;
    return target;
}

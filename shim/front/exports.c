#include "shim/front/exports.h"

#include "shim/front/dispatch.h"

/* For first_X(), where one more parameter would rule out tail calls. */
static _Thread_local const void *return_address __attribute__((tls_model("initial-exec")));

/* clang-format off */

/*
 * Tail calls, so that a profiler sees the program's return address. A caller's first call has a
 * function of its own, which spares all later ones the saving of their arguments.
 */
#define DEFINE_EXPORT(prefix, name, ...)                                                           \
    __attribute__((noinline)) static int first_##prefix##_##name(PARAMETERS(__VA_ARGS__))          \
    {                                                                                              \
        __typeof__(prefix##_##name) *target =                                                      \
            dispatch_choose(MPI_FUNCTION_##name, PREFIX_##prefix, return_address);                 \
        return target ? target(ARGUMENTS(__VA_ARGS__)) : FAILURE;                                  \
    }                                                                                              \
    int prefix##_##name(PARAMETERS(__VA_ARGS__))                                                   \
    {                                                                                              \
        __typeof__(prefix##_##name) *target =                                                      \
            dispatch_recall(MPI_FUNCTION_##name, PREFIX_##prefix, __builtin_return_address(0));    \
        if (target)                                                                                \
            return target(ARGUMENTS(__VA_ARGS__));                                                 \
        return_address = __builtin_return_address(0);                                              \
        return first_##prefix##_##name(ARGUMENTS(__VA_ARGS__));                                    \
    }
#define DEFINE_EXPORTS(form, name, suffix, handler, ...)                                           \
    DEFINE_EXPORT(MPI, name##suffix, __VA_ARGS__)                                                  \
    DEFINE_EXPORT(PMPI, name##suffix, __VA_ARGS__)
INTERCEPTED(DEFINE_EXPORTS)

#define DEFINE_ALIASES(form, name, ...)                                                            \
    EXPORT __typeof__(MPI_##name) MPIX_##name __attribute__((alias("MPI_" #name)));                \
    EXPORT __typeof__(MPI_##name) PMPIX_##name __attribute__((alias("PMPI_" #name)));
INT_COLLECTIVES(PERSISTENT_FORM, DEFINE_ALIASES)

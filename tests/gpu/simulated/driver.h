/*
 * A libcuda.so.1 for the simulated machine: the calls that CAIL and its tests make, under the rules
 * that cuda.h gives for them. What CUDA leaves undefined or does not promise fails here. Only
 * primary contexts exist. tests/gpu/rules checks the same rules on a real driver.
 */
#pragma once

#include <cuda.h>
#include <stdbool.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define SUCCEEDS(declaration)                                                                      \
    declaration                                                                                    \
    {                                                                                              \
        return 0;                                                                                  \
    }

/* contexts.c. A context is named by its GPU. */

/* Success if the thread has a live context, and no kernel of the process has faulted. */
CUresult context_current(int *ret_gpu);
CUcontext context_on(int gpu);
/* -1 if this process does not see @gpu. */
int ordinal_of(int gpu);
int gpu_of(int ordinal);
/* Whether @gpu could start to use memory of @peer. */
CUresult context_check_peer(int gpu, int peer);
bool context_has_enabled_peer(int gpu, int peer);
/* Say why, and fail every later call of the process. */
void context_fault(const char *why);

/* memory.c. Both fault and return NULL for an access that CUDA forbids. */

char *simulated_kernel_access(int gpu, uint64_t address, size_t bytes);
char *copy_access(uint64_t address, size_t bytes);

/* vmm.c, for addresses in a reserved region */

/* Whether all of a range is mapped, with access for one of the @gpus, a bit each. */
bool vmm_is_granted(unsigned gpus, uint64_t address, size_t bytes);
void vmm_describe(uint64_t address, CUpointer_attribute attribute, void *value);

/* streams.c */

/* Queue a call of @kernel with a copy of @arguments. */
CUresult simulated_launch(CUstream stream, void (*kernel)(int gpu, const void *arguments),
                          const void *arguments, size_t bytes);
void stream_end(int gpu);
/* Fault if this thread is in a stream callback. */
void forbid_in_callback(void);

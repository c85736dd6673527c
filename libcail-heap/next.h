/* The definitions that this library's own hide. */
#pragma once

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

/* What pthread_atfork(), which is linked into its caller, calls in the GNU C library. */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *dso);

/* clang-format off */
#define HIDDEN_FUNCTIONS(X) \
    X(aligned_alloc) X(calloc) X(free) X(malloc) X(malloc_trim) X(malloc_usable_size) X(memalign) \
    X(posix_memalign) X(pvalloc) X(realloc) X(valloc) \
    X(__register_atfork) X(madvise) X(pthread_attr_setstack)
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member */
#define DECLARE_POINTER(name) __typeof__(name) *name;

extern struct next {
    HIDDEN_FUNCTIONS(DECLARE_POINTER)
    atomic_bool found;
} next_functions __attribute__((visibility("hidden")));

void next_find(void);

/* The loader calls malloc() before any constructor has run. */
static inline const struct next *next(void)
{
    if (!atomic_load_explicit(&next_functions.found, memory_order_acquire))
        next_find();
    return &next_functions;
}

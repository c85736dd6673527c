/* The other calls by which a program could tell shared blocks from private ones. */
#include <pthread.h>
#include <sys/mman.h>

#include "libcail-client/arena/heaps.h"
#include "libcail-heap/blocks.h"
#include "libcail-heap/next.h"

/*
 * The heap's handlers are registered first, and so run closest to the fork. Any others may
 * allocate, and write to blocks.
 */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *dso)
{
    heaps_own();
    return next()->__register_atfork(prepare, parent, child, dso);
}

/* These would leave shared pages neither freed nor zeroed. */
int madvise(void *addr, size_t len, int advice)
{
    if ((advice == MADV_DONTNEED || advice == MADV_FREE) && blocks_share(addr, len))
        advice = MADV_REMOVE;
    return next()->madvise(addr, len, advice);
}

/* fork() writes to the descriptors of such threads, which lie on their stacks, in the child. */
int pthread_attr_setstack(pthread_attr_t *attr, void *stackaddr, size_t stacksize)
{
    blocks_unshare(stackaddr);
    return next()->pthread_attr_setstack(attr, stackaddr, stacksize);
}

/* The other calls by which a program could tell shared blocks from private ones. */
#include <pthread.h>
#include <sys/mman.h>

#include "libcail-client/arena/heaps.h"
#include "libcail-heap/blocks.h"
#include "libcail-heap/next.h"

/* The GNU C library exports these, but no longer declares them. */
void lock_streams(void) __asm__("_IO_list_lock");
void unlock_streams(void) __asm__("_IO_list_unlock");
void reset_streams_lock(void) __asm__("_IO_list_resetlock");

/*
 * The heap's handlers are registered first, and so run closest to the fork. Any others may
 * allocate, and write to blocks.
 *
 * Next come those for the list of streams, which fork() would lock only after the heap. Its holder
 * may be waiting, in fflush(NULL), for a thread that allocates in getline().
 */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *dso)
{
    static atomic_bool has_first;

    heaps_own();
    const int r = next()->__register_atfork(prepare, parent, child, dso);
    if (!atomic_exchange(&has_first, true))
        next()->__register_atfork(lock_streams, unlock_streams, reset_streams_lock, dso);
    return r;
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

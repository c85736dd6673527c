/*
 * Unwinding takes microseconds. But a binding's frame has a fixed size, so it is unwound once, and
 * later calls read the next return address straight from the stack.
 */
#include "shim/profile/sites.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <unwind.h>

#include "proto/hash.h"
#include "proto/spelling.h"

#define SLOT_BITS 13
/* Further return addresses are taken for the program's own. */
#define KNOWN_MAX (1 << (SLOT_BITS - 1))
#define FRAME_WORDS_MAX 1024
#define BINDINGS_MAX 8

struct step {
    uint16_t frame_words; /* 0 if the function is the program's */
    uint16_t return_word; /* where in the frame it keeps its return address */
};

_Thread_local const void *current_site;

static struct known {
    const void *_Atomic address;
    struct step step;
} known[1 << SLOT_BITS];
static atomic_uint known_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool is_binding(const void *address)
{
    Dl_info info;

    return dladdr(address, &info) && (starts_with(basename(info.dli_fname), "libmpi") ||
                                      starts_with(basename(info.dli_fname), "libcail.") ||
                                      starts_with(info.dli_sname, "MPI_"));
}

struct search {
    const void *const *frame;
    bool found_frame;
    struct step step;
};

/* The unwinder gives a return address together with the stack pointer at its call. */
__attribute__((no_sanitize("address"))) static _Unwind_Reason_Code
visit(struct _Unwind_Context *context, void *arg)
{
    struct search *search = arg;
    const void *const *frame = (const void *const *)_Unwind_GetCFA(context);
    const ptrdiff_t words = frame - search->frame;

    if (!search->found_frame) {
        search->found_frame = words == 0;
        return _URC_NO_REASON;
    }
    for (ptrdiff_t word = words - 1; words <= FRAME_WORDS_MAX && word >= 0; word--) {
        if ((uintptr_t)search->frame[word] == _Unwind_GetIP(context)) {
            search->step = (struct step){ (uint16_t)words, (uint16_t)word };
            break;
        }
    }
    return _URC_END_OF_STACK;
}

/* The slot that has @address, or would. */
static inline struct known *look_up(const void *address, bool *ret_found)
{
    for (size_t slot = hash_slot((uintptr_t)address, SLOT_BITS);; slot++) {
        struct known *entry = &known[slot % (1 << SLOT_BITS)];
        /* Acquire, with the store in learn(): who sees the address sees the step. */
        const void *held = atomic_load_explicit(&entry->address, memory_order_acquire);

        if ((*ret_found = held == address) || !held)
            return entry;
    }
}

__attribute__((cold, noinline)) static struct step learn(const void *address,
                                                         const void *const *frame)
{
    struct search search = { .frame = frame };
    bool found;

    if (known_count >= KNOWN_MAX)
        return search.step;
    if (is_binding(address))
        _Unwind_Backtrace(visit, &search);

    pthread_mutex_lock(&lock);
    struct known *entry = look_up(address, &found);
    if (!found && known_count++ < KNOWN_MAX) {
        entry->step = search.step;
        atomic_store_explicit(&entry->address, address, memory_order_release);
    }
    pthread_mutex_unlock(&lock);
    return search.step;
}

__attribute__((no_sanitize("address"))) void site_note(const void *address,
                                                       const void *const *frame)
{
    for (int depth = 0; depth < BINDINGS_MAX; depth++) {
        bool found;
        const struct known *entry = look_up(address, &found);
        const struct step step = found ? entry->step : learn(address, frame);

        if (step.frame_words == 0)
            break;
        address = frame[step.return_word];
        frame += step.frame_words;
    }
    current_site = address;
}

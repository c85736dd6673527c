/*
 * The one word on which a node's ranks and its daemon agree how far a group has come:
 *
 *   bits 8-63  chunks committed since the group was formed; wraps
 *   bit 7      WRITING: the daemon is writing the results that follow them
 *   bit 6      SPOILED: it wrote some of those, but they were never committed
 *   bits 4-5   HOLDER: how the ranks are working on the chunks that follow them, or 0
 *   bits 0-3   why the group stopped, or 0
 *
 * Commit and stop race by compare-and-swap, and the daemon never advances a stopped word. Ranks
 * finish what they hold, and none gives up before that. So all ranks see the same finished prefix,
 * and a daemon that was frozen cannot start to write after a stop.
 * tests/faults/progress.pml checks the daemon's part, and the simulation the ranks'.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "cail-types.h"

#define PROGRESS_WRITING UINT64_C(0x80)
#define PROGRESS_SPOILED UINT64_C(0x40)
#define PROGRESS_HOLDER UINT64_C(0x30)
#define PROGRESS_CAUSE UINT64_C(0x0f)
#define PROGRESS_SHIFT 8

enum holder {
    HOLDER_NONE = 0,
    HOLDER_CLAIMS = 0x10,   /* each rank that is free claims a slice of the next few chunks */
    HOLDER_TAKEOVER = 0x20, /* all ranks run the rest of the call as a blocking one */
    HOLDER_CLOSED = 0x30,   /* the group has stopped, and no rank will go on with it */
};

_Static_assert(CAIL_CAUSE_COUNT <= PROGRESS_CAUSE, "a cause does not fit in the word");

static inline enum holder progress_holder(uint64_t word)
{
    return (enum holder)(word & PROGRESS_HOLDER);
}

static inline bool progress_is_held(uint64_t word)
{
    return progress_holder(word) == HOLDER_CLAIMS || progress_holder(word) == HOLDER_TAKEOVER;
}

static inline uint64_t progress_position(uint64_t word)
{
    return word >> PROGRESS_SHIFT;
}

static inline enum cail_cause progress_cause(uint64_t word)
{
    uint64_t cause = word & PROGRESS_CAUSE;
    return cause < CAIL_CAUSE_COUNT ? (enum cail_cause)cause : CAIL_CAUSE_PROTOCOL;
}

/* How many chunks past @position are committed; negative if the word has not reached it. */
static inline int64_t progress_past(uint64_t word, uint64_t position)
{
    uint64_t committed = word >> PROGRESS_SHIFT << PROGRESS_SHIFT;
    return (int64_t)(committed - (position << PROGRESS_SHIFT)) >> PROGRESS_SHIFT;
}

/* The daemon's three moves. None loops for long: a client can rewrite the word at any time. */

/* More than honest ranks can foil. */
#define PROGRESS_ATTEMPTS 64

/* False if the group has stopped; then nothing may be written. */
static inline bool progress_begin_write(_Atomic uint64_t *word, uint64_t position)
{
    uint64_t expected = position << PROGRESS_SHIFT;
    return atomic_compare_exchange_strong(word, &expected, expected | PROGRESS_WRITING);
}

/* Unless the ranks have given this daemon up, and written the chunk themselves. */
static inline void progress_abandon_write(_Atomic uint64_t *word)
{
    uint64_t seen = atomic_load(word);

    for (int i = 0; i < PROGRESS_ATTEMPTS && (seen & PROGRESS_WRITING); i++)
        if (atomic_compare_exchange_strong(word, &seen,
                                           (seen & ~PROGRESS_WRITING) | PROGRESS_SPOILED))
            return;
}

/* Releases the results to whoever acquires the word. False if a stop came first. */
static inline bool progress_commit(_Atomic uint64_t *word, uint64_t position, uint64_t chunks)
{
    uint64_t expected = position << PROGRESS_SHIFT | PROGRESS_WRITING;
    if (atomic_compare_exchange_strong(word, &expected, (position + chunks) << PROGRESS_SHIFT))
        return true;
    progress_abandon_write(word);
    return false;
}

/* One attempt to stop a word last read as @seen. True if the group is now stopped, by anyone. */
static inline bool progress_try_stop(_Atomic uint64_t *word, uint64_t seen, enum cail_cause cause)
{
    return progress_cause(seen) != CAIL_CAUSE_NONE ||
           atomic_compare_exchange_strong(word, &seen, seen | cause) ||
           progress_cause(seen) != CAIL_CAUSE_NONE;
}

/*
 * For any rank that knows the work to be done: end what @holder began at @position, and commit
 * @chunks. The first to come does it.
 */
static inline void progress_release(_Atomic uint64_t *word, enum holder holder, uint64_t position,
                                    uint64_t chunks)
{
    uint64_t seen = atomic_load(word);

    while (progress_holder(seen) == holder && progress_position(seen) == position) {
        const uint64_t next = seen & PROGRESS_SPOILED
                                  ? seen | HOLDER_CLOSED
                                  : (seen & ~PROGRESS_HOLDER) + (chunks << PROGRESS_SHIFT);
        if (atomic_compare_exchange_strong(word, &seen, next))
            return;
    }
}

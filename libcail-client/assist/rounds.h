/*
 * How the ranks of a node run a call's moves themselves. In each round the sources leave a stretch
 * of their blocks in shared memory, all ranks pass a barrier, and each runs the moves that are its
 * own. In a call that goes one way, only the targets wait, and only for the sources. Ranks are
 * named here by their local rank.
 */
#pragma once

#include "libcail-client/assist/barrier.h"
#include "libcail-client/assist/scratch.h"
#include "libcail-client/operation.h"

/* What a rank stages in a round, so that its pair buffers stay in its core's cache. */
#define ROUND_BYTES (512 * KIB)
#define SLICE_MIN (4 * KIB)
/* Past this much data on the node, results would only push useful lines out of the cache. */
#define STREAMING_NODE_BYTES (24 * MIB)

struct rounds {
    struct cail_group *group;
    struct operation *operation;
    const struct collective *row;
    /* With pair buffers, a source leaves each rank its own part. Otherwise it leaves all of its
     * input in its half, in a slot of its outbox or, without either, in its mailbox. */
    struct scratch_needs scratch;
    bool one_way; /* through the outboxes' slots */
    size_t round; /* bytes of each block */
    /* If not 0, each rank reduces this much of a round for all, and leaves the result in its half
     * or, between nodes, in the window. */
    size_t slice;
    size_t slots, slot_bytes; /* in the window, between nodes */
    bool may_share;           /* worth running in place, if every buffer is shared */
    bool streaming;           /* the buffers are too large to stay in cache */
};

/* Not in place: the lines were just read, so streaming would only evict them. */
static inline bool rounds_should_stream(const struct cail_group *group,
                                        const struct operation *operation)
{
    return operation->size * group->local_size > STREAMING_NODE_BYTES &&
           !operation_overwrites_input(operation);
}

/* The ranks whose input this one reads. */
struct rank_range rounds_sources(const struct rounds *rounds);

/* False if only the daemon can run the call. */
bool rounds_plan(struct rounds *rounds, struct cail_group *group, struct operation *operation);

/* Leave this rank's input of the round at @offset for the next step. */
void rounds_stage(const struct rounds *rounds, size_t offset);

/* All the rest, after the step that follows the first round's staging. 0 or -ECANCELED. */
int rounds_run(const struct rounds *rounds);

/* In place of both, on the buffers that all ranks have exposed. */
void rounds_run_shared(const struct rounds *rounds);

/* After a step that follows its staging: reduce this rank's slice of the round at @offset, whose
 * result starts at @result. */
void rounds_reduce_into(const struct rounds *rounds, size_t offset, char *result);

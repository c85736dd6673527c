/*
 * An algorithm is a pure function from a shape to a schedule: steps over one flat work area of
 * elements. The input starts at element 0.
 *
 * Input and output are cells of @count elements: one each or, if any rank's buffer has several
 * blocks, one for each participant. Input cell i is then for participant i, and output cell i is
 * from it. A participant's cell for itself is left in the input, where a reduction also leaves its
 * result, and that output cell is undefined. So are the cells that a root's collective does not
 * use.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cail-types.h"

enum step_kind {
    STEP_SEND,    /* start sending @from to @peer */
    STEP_RECEIVE, /* start receiving from @peer into @to */
    STEP_WAIT,    /* until every transfer started so far has finished */
    STEP_REDUCE,  /* @to = @from op @with; @to may equal either */
    STEP_COPY,    /* @to = @from; they do not overlap */
};

/* No step is empty, and at most STEP_TRANSFERS_MAX transfers lie between two waits. */
#define STEP_TRANSFERS_MAX 32

struct step {
    enum step_kind kind;
    uint32_t peer;
    uint32_t round; /* equal in a send and its receive; unique for a sender and a receiver */
    size_t to, from, with;
    size_t count;
};

struct schedule {
    struct step *steps; /* every transfer is waited for before the end */
    size_t step_count, capacity;
    size_t output;  /* where the result starts */
    size_t scratch; /* where the input and the result end; no operand reaches across that */
    size_t extent;  /* the size of the work area */
};

struct schedule_shape {
    enum cail_algorithm algorithm;
    uint32_t participant, participants;
    size_t count;
    enum cail_collective collective;
    uint32_t root;
};

static inline bool schedule_shapes_equal(const struct schedule_shape *a,
                                         const struct schedule_shape *b)
{
    return a->algorithm == b->algorithm && a->participant == b->participant &&
           a->participants == b->participants && a->count == b->count &&
           a->collective == b->collective && a->root == b->root;
}

/*
 * Fill @schedule, which is zeroed or holds an earlier one whose memory is reused.
 * -ENOMEM, or -ENOSYS for an algorithm that has no schedule in this build.
 */
int schedule_build(struct schedule *schedule, const struct schedule_shape *shape);
void schedule_done(struct schedule *schedule);

/*
 * A carrier between runs of one thread. Whichever of a send and its receive starts second makes
 * the copy and finishes both. It finds the first in the peer's schedule, so there is no queue.
 */
#include <errno.h>

#include "caild/engine/run.h"
#include "proto/types.h"

struct participants {
    struct run *runs;
    size_t count;
};

/* The other end of @step, if @peer has started it. It cannot lie before a wait that has passed. */
static const struct step *find_started(const struct run *peer, const struct step *step, size_t self)
{
    enum step_kind kind = step->kind == STEP_SEND ? STEP_RECEIVE : STEP_SEND;

    for (size_t i = peer->next; peer->in_flight > 0 && i-- > 0;) {
        const struct step *other = &peer->schedule->steps[i];

        if (other->kind == STEP_WAIT)
            break;
        if (other->kind == kind && other->peer == self && other->round == step->round)
            return other;
    }
    return NULL;
}

static int meet(struct run *run, const struct step *step, struct region *region, void *data,
                size_t bytes)
{
    const struct participants *participants = run->carrier;

    (void)region;
    if (step->peer >= participants->count)
        return -EDEADLK;

    struct run *peer = &participants->runs[step->peer];
    const struct step *other = find_started(peer, step, (size_t)(run - participants->runs));
    size_t element_bytes = type_size(peer->type);

    if (!other)
        return 0;
    if (other->count * element_bytes != bytes)
        return -EDEADLK;

    bool sending = step->kind == STEP_SEND;
    struct blocks to = { sending ? run_address(peer, other->to) : data, bytes, NULL };
    struct blocks from = { sending ? data : run_address(peer, other->from), bytes, NULL };
    int r = run->executor->copy(run->executor, to, from, bytes, 1);

    if (r < 0)
        return r;
    run_transferred(run);
    run_transferred(peer);
    return 0;
}

static int advance_to_end(struct run *runs, size_t count)
{
    for (;;) {
        bool finished = true;
        bool moved = false;

        for (size_t i = 0; i < count; i++) {
            size_t before = runs[i].next;
            int r = run_advance(&runs[i]);

            if (r < 0)
                return r;
            finished &= r == 1;
            moved |= runs[i].next != before;
        }
        if (finished)
            return 0;
        if (!moved)
            return -EDEADLK;
    }
}

int run_all_locally(struct run *runs, size_t count)
{
    struct participants participants = { runs, count };

    for (size_t i = 0; i < count; i++) {
        runs[i].transfer = meet;
        runs[i].carrier = &participants;
    }

    int r = advance_to_end(runs, count);

    for (size_t i = 0; i < count; i++)
        runs[i].carrier = NULL;
    return r;
}

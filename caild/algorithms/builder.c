#include "caild/algorithms/builder.h"

#include <stdlib.h>

#include "proto/sizes.h"

static void append(struct builder *b, struct step step)
{
    struct schedule *schedule = b->schedule;

    if (b->out_of_memory)
        return;
    if (schedule->step_count == schedule->capacity) {
        size_t capacity = schedule->capacity ? 2 * schedule->capacity : 16;
        struct step *steps = reallocarray(schedule->steps, capacity, sizeof(*steps));

        if (!steps) {
            b->out_of_memory = true;
            return;
        }
        schedule->steps = steps;
        schedule->capacity = capacity;
    }
    schedule->steps[schedule->step_count++] = step;
}

static void add_work(struct builder *b, struct step step)
{
    if (step.count == 0)
        return;

    size_t end = max_size(step.to, max_size(step.from, step.with)) + step.count;

    b->schedule->extent = max_size(b->schedule->extent, end);
    b->transferring |= step.kind == STEP_SEND || step.kind == STEP_RECEIVE;
    append(b, step);
}

void add_send(struct builder *b, uint32_t peer, uint32_t round, struct span from)
{
    add_work(b, (struct step){ STEP_SEND, peer, round, .from = from.start, .count = from.count });
}

void add_receive(struct builder *b, uint32_t peer, uint32_t round, struct span to)
{
    add_work(b, (struct step){ STEP_RECEIVE, peer, round, .to = to.start, .count = to.count });
}

void add_wait(struct builder *b)
{
    if (b->transferring)
        append(b, (struct step){ .kind = STEP_WAIT });
    b->transferring = false;
}

void add_copy(struct builder *b, size_t to, struct span from)
{
    add_work(b, (struct step){ STEP_COPY, .to = to, .from = from.start, .count = from.count });
}

void add_reduce(struct builder *b, struct span own, size_t other, bool other_first)
{
    add_work(b, (struct step){ .kind = STEP_REDUCE,
                               .to = own.start,
                               .from = other_first ? other : own.start,
                               .with = other_first ? own.start : other,
                               .count = own.count });
}

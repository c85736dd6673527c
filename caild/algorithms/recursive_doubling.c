/*
 * Allreduce by recursive doubling: partners at distance 1, 2, 4, ... exchange everything. Both
 * reduce with the lower one's data first, and so get the same bits.
 *
 *   log2(Q) (a + nb + ng), plus the fold of fold.h; a work area of 2n
 */
#include "caild/algorithms/fold.h"

static void build_core(struct builder *b, const struct core *core)
{
    struct span all = { 0, b->count };
    struct span scratch = { b->count, b->count };

    for (uint32_t distance = 1, round = 1; distance < core->size; distance *= 2, round++) {
        uint32_t partner = core_partner(core, distance);

        add_receive(b, partner, round, scratch);
        add_send(b, partner, round, all);
        add_wait(b);
        add_reduce(b, all, scratch.start, partner < b->self);
    }
}

void build_recursive_doubling(struct builder *b)
{
    build_folded(b, build_core);
}

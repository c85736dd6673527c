/*
 * Rabenseifner's allreduce: a reduce-scatter by recursive halving, then the same exchanges
 * backwards as an allgather. The distance grows as the data shrinks, so neighbours trade the
 * most, and each element is bracketed as in recursive doubling: the two give the same bits.
 *
 *   2 log2(Q) a + (Q - 1)/Q (2nb + ng), plus the fold of fold.h
 *   a work area of 1.5n, or 2n where a neighbour is folded in
 */
#include "caild/algorithms/fold.h"

struct halving {
    uint32_t partner;
    struct span kept, given;
};

static struct halving halve(struct span whole, uint32_t self, uint32_t partner)
{
    struct span lower = { whole.start, whole.count / 2 };
    struct span upper = { whole.start + lower.count, whole.count - lower.count };

    return self < partner ? (struct halving){ partner, lower, upper }
                          : (struct halving){ partner, upper, lower };
}

static void build_core(struct builder *b, const struct core *core)
{
    struct halving levels[32];
    struct span own = { 0, b->count };
    uint32_t depth = 0;
    uint32_t round = 1;

    for (uint32_t distance = 1; distance < core->size; distance *= 2, round++) {
        struct halving level = halve(own, b->self, core_partner(core, distance));

        levels[depth++] = level;
        own = level.kept;
        add_receive(b, level.partner, round, (struct span){ b->count, own.count });
        add_send(b, level.partner, round, level.given);
        add_wait(b);
        add_reduce(b, own, b->count, level.partner < b->self);
    }
    for (; depth > 0; round++) {
        struct halving level = levels[--depth];

        add_receive(b, level.partner, round, level.given);
        add_send(b, level.partner, round, level.kept);
        add_wait(b);
    }
}

void build_rabenseifner(struct builder *b)
{
    build_folded(b, build_core);
}

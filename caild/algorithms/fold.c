#include "caild/algorithms/fold.h"

#define FOLD_ROUND 0

static void sit_out(struct builder *b, struct span all)
{
    add_send(b, b->self + 1, FOLD_ROUND, all);
    add_wait(b);
    add_receive(b, b->self + 1, FOLD_ROUND, all);
    add_wait(b);
}

void build_folded(struct builder *b, void (*build_core)(struct builder *, const struct core *))
{
    uint32_t size = 1U << (31 - __builtin_clz(b->participants));
    uint32_t pairs = b->participants - size;
    struct span all = { 0, b->count };

    if (b->self >= 2 * pairs) {
        build_core(b, &(struct core){ b->self - pairs, size, pairs });
    } else if (b->self % 2 == 0) {
        sit_out(b, all);
    } else {
        add_receive(b, b->self - 1, FOLD_ROUND, (struct span){ b->count, b->count });
        add_wait(b);
        add_reduce(b, all, b->count, true);
        build_core(b, &(struct core){ b->self / 2, size, pairs });
        add_send(b, b->self - 1, FOLD_ROUND, all);
        add_wait(b);
    }
}

/*
 * A broadcast down a binomial tree, or a reduction up it. Counted from the root, a participant's
 * parent is the one without its lowest bit. The child with the largest subtree is served first, and
 * heard last.
 *
 *   ceil(log2 P)(a + nb); a work area of n. In a reduction, ng more a round, and 2n
 */
#include "caild/algorithms/builder.h"

static void add_broadcast(struct builder *b, uint32_t from_root, uint32_t subtree)
{
    if (from_root > 0)
        add_receive(b, behind(b, subtree), 0, cells(b, 0, 1));
    add_wait(b);
    for (uint32_t distance = subtree / 2; distance > 0; distance /= 2)
        if (from_root + distance < b->participants)
            add_send(b, ahead(b, distance), 0, cells(b, 0, 1));
}

static void add_reduction(struct builder *b, uint32_t from_root, uint32_t subtree)
{
    for (uint32_t distance = 1; distance < subtree && from_root + distance < b->participants;
         distance *= 2) {
        add_receive(b, ahead(b, distance), 0, cells(b, 1, 1));
        add_wait(b);
        add_reduce(b, cells(b, 0, 1), b->count, false);
    }
    if (from_root > 0)
        add_send(b, behind(b, subtree), 0, cells(b, 0, 1));
}

void build_binomial(struct builder *b)
{
    uint32_t from_root = behind(b, b->root);
    uint32_t subtree =
        from_root > 0 ? from_root & -from_root : 2U << (31 - __builtin_clz(b->participants));

    (collective_reduces(b->row) ? add_reduction : add_broadcast)(b, from_root, subtree);
    add_wait(b);
}

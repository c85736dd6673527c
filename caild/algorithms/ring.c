/*
 * Allreduce round a ring. Segment i starts at participant i and gathers one operand at each hop;
 * finished, it goes round again. Each element is reduced along one path, so all get the same bits.
 *
 *   2(P - 1) a + (P - 1)/P (2nb + ng); a work area of n + n/P
 */
#include "caild/algorithms/builder.h"

static struct span segment(const struct builder *b, size_t index)
{
    size_t least = b->count / b->participants;
    size_t longer = b->count % b->participants;

    return index < longer ? (struct span){ index * (least + 1), least + 1 }
                          : (struct span){ index * least + longer, least };
}

void build_ring(struct builder *b)
{
    uint32_t hops = b->participants - 1;
    struct span outgoing = segment(b, b->self);

    for (uint32_t round = 0; round < 2 * hops; round++) {
        bool reducing = round < hops;
        struct span incoming = segment(b, behind(b, reducing ? round + 1 : round - hops));
        struct span scratch = { b->count, incoming.count };

        add_receive(b, behind(b, 1), round, reducing ? scratch : incoming);
        add_send(b, ahead(b, 1), round, outgoing);
        add_wait(b);
        if (reducing)
            add_reduce(b, incoming, scratch.start, true);
        outgoing = incoming;
    }
}

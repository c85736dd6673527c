/*
 * Each cell goes straight to its owner. Everyone sends to the participant at the same distance at
 * once, so that none is flooded, and WINDOW distances share one wait. With a root, only it sends or
 * only it receives. In a reduction the owner combines the cells as they come, in a fixed order.
 *
 *   (P - 1)(a + nb), with the latencies of a window overlapped, and (P - 1) ng in a reduction
 *   a work area of 2Pn
 */
#include "caild/algorithms/builder.h"

#define WINDOW (STEP_TRANSFERS_MAX / 2)

static bool sends(const struct builder *b, uint32_t from, uint32_t to)
{
    return parties_include(b->row->sources, b->root, from) &&
           parties_include(b->row->targets, b->root, to);
}

void build_pairwise(struct builder *b)
{
    size_t output = b->participants;

    b->schedule->output = cells(b, output, 1).start;
    for (uint32_t first = 1; first < b->participants; first += WINDOW) {
        uint32_t end = b->participants - first < WINDOW ? b->participants : first + WINDOW;

        for (uint32_t distance = first; distance < end; distance++)
            if (sends(b, behind(b, distance), b->self))
                add_receive(b, behind(b, distance), 0, cells(b, output + behind(b, distance), 1));
        for (uint32_t distance = first; distance < end; distance++)
            if (sends(b, b->self, ahead(b, distance)))
                add_send(b, ahead(b, distance), 0, cells(b, ahead(b, distance), 1));
        add_wait(b);
        for (uint32_t distance = first; collective_reduces(b->row) && distance < end; distance++)
            add_reduce(b, cells(b, b->self, 1), cells(b, output + behind(b, distance), 1).start,
                       true);
    }
}

#include "caild/engine/roster.h"

#include <errno.h>
#include <stdlib.h>

size_t roster_source_bytes(uint32_t ranks, uint32_t nodes)
{
    return nodes * sizeof(struct card) + ranks * sizeof(uint16_t);
}

static bool find_own_node(struct roster *roster, uint64_t own)
{
    unsigned found = 0;

    for (uint32_t node = 0; node < roster->layout.nodes; node++) {
        if (roster->cards[node].node == own) {
            roster->own_node = node;
            found++;
        }
    }
    return found == 1;
}

/* A counting sort. */
static bool sort_ranks(struct roster *roster, const uint16_t *node_of)
{
    struct layout *layout = &roster->layout;
    uint32_t *end = roster->first;

    for (uint32_t rank = 0; rank < layout->ranks; rank++) {
        if (node_of[rank] >= layout->nodes)
            return false;
        end[node_of[rank]]++;
    }
    for (uint32_t node = 0; node < layout->nodes; node++) {
        if (end[node] == 0 || end[node] > NODE_RANKS_MAX)
            return false;
        if (end[node] > layout->widest)
            layout->widest = end[node];
        end[node] += node > 0 ? end[node - 1] : 0;
    }
    end[layout->nodes] = layout->ranks;
    for (uint32_t rank = layout->ranks; rank-- > 0;)
        roster->ranks[--end[node_of[rank]]] = rank;
    return true;
}

int roster_init(struct roster *roster, const void *source, uint32_t ranks, uint32_t nodes,
                uint64_t own, struct error *err)
{
    size_t bytes = roster_source_bytes(ranks, nodes);

    *roster = (struct roster){ .layout = { .ranks = ranks, .nodes = nodes } };
    roster->cards = malloc(bytes);
    roster->first = calloc(nodes + 1, sizeof(*roster->first));
    roster->ranks = calloc(ranks, sizeof(*roster->ranks));
    if (!roster->cards || !roster->first || !roster->ranks) {
        roster_done(roster);
        return error_set(err, -ENOMEM, "caild is out of memory");
    }

    memcpy(roster->cards, source, bytes);
    if (!find_own_node(roster, own) || !sort_ranks(roster, (uint16_t *)(roster->cards + nodes))) {
        roster_done(roster);
        return error_set(err, -EINVAL, "the group's list of ranks and nodes is invalid");
    }
    return 0;
}

void roster_done(struct roster *roster)
{
    free(roster->cards);
    free(roster->first);
    free(roster->ranks);
    *roster = (struct roster){ 0 };
}

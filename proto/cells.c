#include "proto/cells.h"

#include "proto/sizes.h"
#include "proto/types.h"

/* A counting sort. */
bool placement_sort(const struct placement *placement, struct layout *layout,
                    const uint16_t *node_of)
{
    uint32_t *end = placement->first;

    for (uint32_t rank = 0; rank < layout->ranks; rank++) {
        if (node_of[rank] >= layout->nodes)
            return false;
        end[node_of[rank]]++;
    }
    for (uint32_t node = 0; node < layout->nodes; node++) {
        if (end[node] == 0 || end[node] > NODE_RANKS_MAX)
            return false;
        if (end[node] > layout->max_local_size)
            layout->max_local_size = end[node];
        end[node] += node > 0 ? end[node - 1] : 0;
    }
    end[layout->nodes] = layout->ranks;
    for (uint32_t rank = layout->ranks; rank-- > 0;)
        placement->ranks[--end[node_of[rank]]] = rank;
    return true;
}

static uint32_t node_of(const struct placement *placement, uint32_t rank)
{
    uint32_t index = 0, node = 0;

    while (placement->ranks[index] != rank)
        index++;
    while (placement->first[node + 1] <= index)
        node++;
    return node;
}

struct cells cells_plan(const struct call *call, const struct layout *layout,
                        struct placement placement, size_t length)
{
    const bool blocks = collective_has_blocks(call_row(call));
    /* A call of no bytes still sends an element, so that the nodes meet. */
    size_t cell_bytes = max_size(call_cell_blocks(call, layout) * length, type_size(call->type));
    uint32_t count = blocks ? layout->nodes : 1;
    size_t output = blocks ? count * cell_bytes : 0;

    return (struct cells){ call_row(call), placement,
                           call->root,     length,
                           cell_bytes,     count,
                           output,         .bytes = output + count * cell_bytes };
}

static struct cell_range cells_of(const struct cells *cells, enum parties parties)
{
    if (parties != THE_ROOT || cells->count == 1)
        return (struct cell_range){ 0, cells->count };

    uint32_t node = node_of(&cells->placement, cells->root);
    return (struct cell_range){ node, node + 1 };
}

struct cell_range cells_inputs(const struct cells *cells)
{
    return cells_of(cells, cells->row->targets);
}

struct cell_range cells_outputs(const struct cells *cells)
{
    const uint32_t own = cells->count > 1 ? cells->placement.own_node : 0;

    return collective_reduces(cells->row) ? (struct cell_range){ own, own + 1 }
                                          : cells_of(cells, cells->row->sources);
}

/* How many of the @parties on @node a cell tells apart. */
static size_t width(const struct cells *cells, enum parties parties, uint32_t node)
{
    const uint32_t *first = cells->placement.first;
    return parties == EACH_RANK ? first[node + 1] - first[node] : 1;
}

/* The @parties on @node. Their buffers lie @apart in a cell, from @first on. */
static struct move_ends ends_in_cell(const struct cells *cells, enum parties parties, uint32_t node,
                                     struct blocks first, size_t apart, struct blocks *buffers)
{
    const struct placement *placement = &cells->placement;
    struct move_ends ends = { buffers, width(cells, parties, node), parties == EACH_RANK,
                              placement->ranks + placement->first[node] };

    for (size_t i = 0; i < ends.count; i++)
        buffers[i] = (struct blocks){ first.base + i * apart, first.stride, NULL };
    return ends;
}

/* What the ranks of @node have for one target. */
static size_t column_bytes(const struct cells *cells, uint32_t node)
{
    return width(cells, cells->row->sources, node) * cells->length;
}

struct move_ends cells_targets(const struct cells *cells, uint32_t index, struct blocks *buffers)
{
    struct blocks first = { cells->area + index * cells->cell_bytes, cells->length, NULL };

    if (cells->row->sources == EACH_RANK)
        first.base = block_at(first, cells->local_rank);
    return ends_in_cell(cells, cells->row->targets, index, first,
                        column_bytes(cells, cells->placement.own_node), buffers);
}

struct move_ends cells_sources(const struct cells *cells, uint32_t index, struct blocks *buffers)
{
    /* What a node has for itself stays in the input. */
    size_t start = index == cells->placement.own_node ? 0 : cells->output;
    struct blocks first = { cells->area + start + index * cells->cell_bytes,
                            column_bytes(cells, index), NULL };

    if (cells->row->targets == EACH_RANK)
        first.base = block_at(first, cells->local_rank);
    return ends_in_cell(cells, cells->row->sources, index, first, cells->length, buffers);
}

void cells_clear_padding(const struct cells *cells, uint32_t index)
{
    size_t used =
        width(cells, cells->row->targets, index) * column_bytes(cells, cells->placement.own_node);

    memset(cells->area + index * cells->cell_bytes + used, 0, cells->cell_bytes - used);
}

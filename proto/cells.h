/*
 * Between nodes a call is the same collective among daemons, on cells. A cell holds, for each
 * target on one node, a block from each source on another. Whoever has a node's buffers, its ranks
 * or its daemon, moves a chunk into the input cells and out of the output cells.
 */
#pragma once

#include "proto/call.h"
#include "proto/moves.h"

/* The most that the ranks of a node share with its daemon for one call. */
#define WINDOW_BYTES_MAX ((size_t)32 << 20)

/* Which ranks of a group are on which node. */
struct placement {
    uint32_t own_node;
    uint32_t *first; /* a node each, and one more: where its ranks start in @ranks */
    uint32_t *ranks; /* by node, then ascending */
};

/*
 * Fill the arrays of @placement, of which @first is zeroed, and set layout->max_local_size.
 * False if @node_of names a node that @layout lacks, or one has no rank or too many.
 */
bool placement_sort(const struct placement *placement, struct layout *layout,
                    const uint16_t *node_of);

/* One chunk's cells on this node, laid out as its schedule expects them. */
struct cells {
    const struct collective *row;
    struct placement placement;
    uint32_t root;
    size_t length;       /* of each block */
    size_t cell_bytes;   /* with its padding */
    uint32_t count;      /* of the input, and of the output: one, or one for each node */
    size_t output;       /* where that starts; the input starts at 0 */
    size_t bytes;        /* of both */
    char *area;          /* from the caller */
    uint32_t local_rank; /* of the first rank whose buffers the caller moves */
};

struct cells cells_plan(const struct call *call, const struct layout *layout,
                        struct placement placement, size_t length);

/* The indices from @first to @end - 1. */
struct cell_range {
    uint32_t first, end;
};

/* The input cells that the schedule sends, and the output cells that it fills. */
struct cell_range cells_inputs(const struct cells *cells);
struct cell_range cells_outputs(const struct cells *cells);

/*
 * The targets of the moves from local ranks into input cell @index, and the sources of the moves
 * from output cell @index to local ranks. @buffers has room for the most ranks on a node.
 */
struct move_ends cells_targets(const struct cells *cells, uint32_t index, struct blocks *buffers);
struct move_ends cells_sources(const struct cells *cells, uint32_t index, struct blocks *buffers);

/* Zero the end of input cell @index, which no move writes. */
void cells_clear_padding(const struct cells *cells, uint32_t index);

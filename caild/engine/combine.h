/* The work on a chunk that stays within the node, on the host or queued on the chunk's GPU. */
#ifndef CAILD_COMBINE_H
#define CAILD_COMBINE_H

#include "caild/engine/chunk.h"

/* One node: from the inputs to the outputs in one pass. */
int combine_directly(struct chunk *chunk, struct error *err);

/* One node with a forced algorithm, whose participants are the ranks. */
int combine_by_schedule(struct chunk *chunk, struct error *err);

/* Several nodes: set up chunk->runs[0], and reduce or pack the inputs into its work area. */
int combine_inputs(struct chunk *chunk, struct error *err);

/* Several nodes: from the work area to the outputs. */
int combine_distribute(struct chunk *chunk, struct error *err);

#endif

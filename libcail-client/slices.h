/*
 * An assisted allreduce goes round by round, and in each round every rank reduces one slice.
 * The others' inputs reach it in trays.
 */
#ifndef CLIENT_SLICES_H
#define CLIENT_SLICES_H

#include "libcail-client/assist.h"

/* Set the pass's round, slice and tray size, for rounds of at most @round bytes. */
void slices_plan(struct pass *pass, size_t round);

/* What each of @ranks takes of @bytes, in whole cache lines. */
size_t slices_share(size_t bytes, size_t ranks);

/* The part of the message that @place reduces in @round; it may be empty. */
struct extent slice_of(const struct pass *pass, size_t round, uint32_t place);

/* Leave this rank's input of @round for the next tick. */
void slices_scatter(const struct pass *pass, size_t round);
void slices_scatter_first(const struct pass *pass);

/*
 * Reduce this rank's slice of @round, after the tick that followed its scattering, into
 * @shared_copy and, with @keep, into the receive buffer too.
 */
void slices_reduce(const struct pass *pass, size_t round, void *shared_copy, bool keep);

/* Reduce group->sources, one for each rank of the node, into group->targets. */
void reduce_places(const struct pass *pass, size_t bytes, size_t target_count,
                   size_t first_streamed);

#endif

/* Reading the ranks' rings. */
#pragma once

#include "caild/engine/chunk.h"

/*
 * Take a piece from each ring that has none in hand, and answer pings. Sets *moved if one came.
 * 1 if every member now has a piece of the same call, which is in pipeline->call; 0 if not yet;
 * -EINVAL for an invalid piece; -EBADE if the members disagree.
 */
int ring_reader_poll(struct pipeline *pipeline, bool *moved, struct error *err);

/* The next part of the pieces has gone into @chunk. */
void ring_reader_consume(struct pipeline *pipeline, const struct chunk *chunk);

/* Go on from @position, up to which the ranks have run the chunks themselves. */
void ring_reader_seek(struct pipeline *pipeline, uint64_t position);

/* Getting a request's buffers to the daemon: by reference where it can map them, else by copy. */
#pragma once

#include "libcail-client/submit/request.h"
#include "proto/stage.h"

/* Copy @bytes of each block between host memory and a program's @buffer, in any memory. -EIO. */
int staging_copy(const struct buffer *buffer, struct blocks to, struct blocks from, size_t bytes,
                 struct error *err);

/* Set the request's references and path, and later release them. Under the group's lock. */
void staging_bind(struct cail_request *request);
void staging_unbind(struct cail_request *request);

/*
 * Cut the request's next piece and copy its input in.
 * -EAGAIN: the group must collect a piece first. -ENOMEM, -EIO.
 */
int staging_load(struct cail_request *request, struct piece *ret_piece,
                 struct descriptor *ret_descriptor, struct error *err);

struct descriptor staging_describe(const struct piece *piece);

/* Where an executor in this process finds @piece. */
void staging_locate(const struct piece *piece, struct blocks *ret_input, struct blocks *ret_output);

/* Copy out the first @length bytes of each block of @piece. */
int staging_store(const struct piece *piece, size_t length, struct error *err);

/* Without @reusable, the memory is left to a daemon that may still write it. */
void staging_release(const struct piece *piece, bool reusable);

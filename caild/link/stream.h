/* Frames and writes in a byte stream: the format, and the receiving end. No I/O happens here. */
#pragma once

#include <sys/uio.h>

#include "caild/link/transport.h"

#define STREAM_MESSAGE_MAX ((size_t)65536 + 128)

/* Little-endian, the same in every wire version. @bytes follow, without padding. */
struct stream_header {
    uint32_t kind; /* enum frame_kind */
    uint32_t id;   /* of a write's clear-to-send */
    uint64_t bytes;
};

/* Starts zeroed. */
struct stream {
    char *buffer;
    size_t capacity, used;
    size_t frame_bytes; /* of the unfinished frame in @buffer, once its header is there */
    bool expect_write;  /* so read little into @buffer, from where it would have to be copied */

    char *destination; /* for the rest of a write */
    size_t missing, write_bytes;
    uint32_t write_id;
};

/* Where the next bytes belong. Returns how many @parts that takes, or 0 if @connection failed. */
size_t stream_space(struct stream *stream, struct connection *connection, struct iovec parts[2]);
/* @bytes have been put there: deliver what is complete. */
void stream_advance(struct stream *stream, struct connection *connection, size_t bytes);
void stream_done(struct stream *stream);

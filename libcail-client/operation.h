/* A call with its buffers, as this rank made it. */
#pragma once

#include "libcail-client/group/group.h"
#include "libcail-client/memory/exports.h"
#include "proto/shm/counters.h"

struct buffer {
    char *address; /* of its lowest byte */
    size_t bytes;  /* from there to its highest, with any gaps */
    size_t blocks; /* 0 if this rank does not use it; it then counts as shared host memory */
    struct blocks layout;
    bool shared;        /* it lies in the heap, */
    struct block block; /* in this region, which other ranks map whole */
    bool unasked;       /* shared by the malloc heap, not at the program's request */
    struct located where;
    struct exported exported; /* only in a queued call, which acquires it beforehand */
};

struct operation {
    struct call call;
    struct buffer send, recv;
    size_t size;      /* for the statistics */
    uint64_t started; /* in ticks */
    enum path path;   /* set by whoever runs it */
    size_t finished;  /* of an assisted call that has failed */
    bool nonblocking;
    bool averages;       /* the call is a sum, and its result is then divided */
    bool internal;       /* not the caller's, and so not counted */
    bool unsized;        /* call.bytes is still the largest block of this rank alone */
    bool lengths_differ; /* set when an unsized call is declined */
    bool host_staged;    /* the buffers are host copies of device memory */
    bool insists;        /* from cail_alltoall(), which is declined less often */
    bool failed;         /* on this rank, before it began: its buffers cannot be used */
};

static inline bool buffer_on_host(const struct buffer *buffer)
{
    return buffer->where.residence <= RESIDENCE_PINNED;
}

static inline bool operation_on_host(const struct operation *operation)
{
    return buffer_on_host(&operation->send) && buffer_on_host(&operation->recv);
}

static inline bool operation_is_uneven(const struct operation *operation)
{
    return operation->send.layout.uneven || operation->recv.layout.uneven;
}

static inline bool operation_overwrites_input(const struct operation *operation)
{
    return call_row(&operation->call)->in_place &&
           operation->send.address == operation->recv.address;
}

static inline void operation_fail(struct cail_group *group, struct operation *operation,
                                  enum cail_cause cause, const char *reason)
{
    operation->failed = true;
    group_stop(group, cause, reason);
}

/*
 * Set operation->call from the caller's arguments. -EINVAL; -EOPNOTSUPP, the same on all ranks.
 */
int operation_describe(struct cail_group *group, struct operation *operation,
                       const struct cail_call *from);

/* Set the rest. */
void operation_lay_out(struct cail_group *group, struct operation *operation,
                       const struct cail_call *from);

/* The same, and wait for what the program has queued on the buffers. */
void operation_begin(struct cail_group *group, struct operation *operation,
                     const struct cail_call *from);

/* Both, for a call that the library makes for itself: one that leaves the largest of all ranks'
 * @maximum in place or, without that, a barrier. False if its algorithm is not built. */
bool operation_begin_internal(struct cail_group *group, struct operation *operation,
                              uint64_t *maximum);

/* Count a finished operation in the statistics. */
void operation_count(const struct cail_group *group, const struct operation *operation);

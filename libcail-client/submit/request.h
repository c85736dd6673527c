/*
 * Calls that are posted to the ring piece by piece, and collected in order. The daemon runs them,
 * and on one node so do ranks that are free: see claims.h and takeover.h.
 */
#pragma once

#include "libcail-client/operation.h"

struct cail_request {
    STAILQ_ENTRY(cail_request) link;
    struct cail_group *group;
    struct operation operation;
    /* The start of each buffer as the daemon knows it; SPACE_STAGING if it does not. */
    struct reference send, recv;
    struct block tables; /* of the uneven blocks that the references name; may be empty */
    uint64_t largest;    /* block of all ranks, if the operation is unsized */
    uint64_t position;   /* of its first chunk, in the group's progress */
    size_t chunk;        /* 0 until it has that position */
    size_t posted, finished;
    bool copy_failed;       /* on this rank alone, after the daemon had committed */
    uint64_t exit_deadline; /* for a daemon that has hung up in mid-write; 0 until then */

    bool claimable;   /* as far as this rank's buffers go */
    bool guarded;     /* the daemon's writes to the output can be cut off and undone */
    bool lazy;        /* its input is not staged unless it has to be */
    bool awaited;     /* this rank does nothing else until it has finished */
    bool listed;      /* in the backlog, from which others may have run it */
    bool no_takeover; /* one was tried, and called off */
    bool overwritten; /* in part, by one that failed */
    uint64_t started; /* clock_now(), if it could be lazy; else 0 */

    struct control_block *absent; /* see takeover_await_rank() */
    uint64_t absent_since;

    int result; /* -EINPROGRESS at first */
    struct cail_failure failure;
};

static inline bool request_is_staged(const struct cail_request *request)
{
    return request->send.space == SPACE_STAGING || request->recv.space == SPACE_STAGING;
}

/* The position after its last chunk, once it has one. */
static inline uint64_t request_end(const struct cail_request *request)
{
    return request->position + chunks_to_cover(request->operation.call.bytes, request->chunk);
}

/* Why a thread advances a group's requests. */
enum visit {
    VISIT_START,
    VISIT_TEST,
    VISIT_WAIT, /* and it will come back until the first has finished */
};

/* An unsized operation follows one that finds its size. */
#define REQUESTS_A_CALL 2

/* Queue @operation in the first of @requests, the caller's memory. Waits for no other rank. */
void request_start(struct cail_request requests[REQUESTS_A_CALL], struct cail_group *group,
                   const struct operation *operation);

/* Both return the request's result, with the thread's failure set from it. */
int request_poll(struct cail_request *request, enum visit visit);
int request_wait(struct cail_request *request);

/* Wait until no request of @group is unfinished. */
void requests_drain(struct cail_group *group);

/* Advance the non-blocking calls of all groups. True if any moved. Hold no group's lock. */
bool requests_advance_all(void);

/* Before @group is freed: after this no other thread touches it. */
void requests_abandon(struct cail_group *group);

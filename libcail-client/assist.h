/*
 * Assisted calls: the blocked ranks of a node do its share of the work themselves. On one node
 * the daemon takes no part, so its failure cannot interrupt one. Ranks are named here by their
 * place on the node.
 */
#ifndef CLIENT_ASSIST_H
#define CLIENT_ASSIST_H

#include "libcail-client/lane.h"
#include "libcail-client/operation.h"

/* What a rank stages in a round, so that its trays stay in its core's cache. */
#define ROUND_BYTES (512 * KIB)
#define SLICE_MIN (4 * KIB)

#define ASSIST_NEEDS_DAEMON 1

/* 0, ASSIST_NEEDS_DAEMON, -EOPNOTSUPP or -ECANCELED: the same on all the node's ranks. */
int assist_call(struct cail_group *group, struct operation *operation);

/* One way to move a call's data, with what it works out from the call's size. */
struct pass {
    struct cail_group *group;
    struct operation *operation;
    const struct method *method; /* NULL if only the daemon can run the call */
    struct lane_needs lane;      /* all 0 if the box is enough */
    size_t round;                /* allreduce: how much of the message a round covers */
    size_t slice;                /* what one rank reads from another in a round */
    bool streaming;              /* the buffers are too large to stay in cache */
};

struct method {
    /* Leave the first round's data for the next tick, which may also carry the offer. */
    void (*stage_first)(const struct pass *pass);
    /* The rest, once every rank has done so. */
    int (*finish)(const struct pass *pass);
    /* In place of both, when all buffers are shared; NULL where copying is faster. */
    void (*share)(const struct pass *pass);
};

/* These fill in the pass from its group and operation. */
void plan_allreduce_pass(struct pass *pass);
void plan_alltoall_pass(struct pass *pass);
void plan_across_pass(struct pass *pass);

/* For method.share: the buffers that @rank has offered. */
char *offered_send(const struct cail_group *group, uint32_t rank);
char *offered_recv(const struct cail_group *group, uint32_t rank);

/* Where @rank's data for everyone lies at @tick. */
char *pass_data(const struct pass *pass, uint32_t rank, uint32_t tick);

/* Copy into the receive buffer. */
void pass_deliver(const struct pass *pass, void *to, const void *from, size_t bytes);

#endif

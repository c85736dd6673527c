/* A rank's view of a group. */
#pragma once

#include "libcail-client/client.h"
#include "proto/cells.h"
#include "proto/shm/control_block.h"
#include "proto/shm/progress.h"

/* How many buffers a rank can expose in a call; see attach.h. */
#define EXPOSED_MAX 2

#define DOMAINS_MAX 32

/* An exposed buffer, and the block around it; see attach.c. */
struct description {
    uint64_t offset;
    uint32_t first_unit, units;
};

/* A member on this node, this rank included. */
struct local_member {
    uint32_t rank;
    struct local_peer *peer;
    struct control_block *control;
    struct mailbox *mailboxes; /* in @control or @outbox */
    uint32_t mailbox_count;
    uint16_t head, place,
        next; /* see relay.h: its domain's first rank; its index there; the next, or 0 */
    struct outbox *outbox; /* NULL unless the group has them */
    char *scratch;         /* its halves; this rank's own pair buffers follow them */
    char *pair_buffer;     /* the one in its scratch area that it trades with this rank */
    struct pin *control_pin, *scratch_pin, *pair_pin, *outbox_pin;
    char *exposed[EXPOSED_MAX];
    struct description described[EXPOSED_MAX]; /* which @exposed maps, */
    uint64_t removals;                         /* while the peer's count is still this */
    struct descriptor piece;                   /* its next, as claims_survey() last found it */
};

/* A descriptor in the ring, as its owner remembers it. */
struct piece {
    struct cail_request *request;
    size_t offset, length;
    struct block staging; /* empty if both buffers are used in place */
};

struct last_call {
    bool valid;
    struct cail_call arguments;
    struct call call; /* what they describe */
};

struct cail_group {
    struct cail_client *client;
    struct layout layout;
    uint32_t rank;
    struct cail_tuning tuning;
    bool may_decline;
    bool assist;
    bool crowded;         /* the node has no processor to spare for spinning */
    unsigned spins;       /* how long a wait spins before it yields; adapts */
    uint64_t holding_ns;  /* and how long it then polls first, after a costly yield, */
    uint64_t holds_until; /* up to this time */
    void (*idle)(void *arg);
    void *idle_arg;
    bool gives_way;              /* see cail_group_give_way() */
    bool in_callback;            /* of a stream: a wait must not run what may use CUDA */
    uintptr_t stream;            /* see cail_group_set_stream() */
    _Atomic uint64_t timeout_ns; /* 0 for none */

    uint32_t control_index;
    struct control_block *control;
    bool joined;                  /* the daemon knows the control block */
    struct control_block *leader; /* holds the progress word */
    struct local_member *members; /* by rank if @assist; otherwise only the leader */
    uint32_t local_size;
    uint32_t local_rank; /* this rank's, among those of its node */
    uint64_t calls;
    struct last_call last_calls[CAIL_COLLECTIVE_COUNT];

    atomic_bool ended; /* a call has failed, so all later ones do */
    bool stop_wanted;
    bool disagreed;           /* with a root, which may have left and so stopped the group first */
    struct error stop_reason; /* if this rank stopped the group */

    struct block_hint send_hint, recv_hint; /* programs use the same buffers again and again */

    /* Assisted calls. */
    bool has_outboxes;
    bool attentive;                          /* in this call: see struct waiter */
    uint16_t heads[DOMAINS_MAX];             /* of the domains; see relay.h */
    uint32_t domains;                        /* 0 if the group has one level */
    uint32_t barriers;                       /* passed so far */
    bool relayed;                            /* every domain's relay of the last step is there */
    size_t ahead_max[CAIL_COLLECTIVE_COUNT]; /* see cail_group_ahead_max() */
    struct {
        uint32_t offer;
        struct call call;
        unsigned char payload[MAILBOX_PAYLOAD];
        size_t payload_bytes;
    } draft; /* of the next step's mailbox */
    uint32_t sequence;
    uint32_t synced;               /* the last step that all ranks are known to have posted */
    bool deserted;                 /* a rank has gone without posting it */
    bool pair_buffers_swapped;     /* see scratch.h; the same on all the node's ranks */
    size_t half_bytes, pair_bytes; /* how this group divides a scratch area */
    void *attached; /* a tsearch() tree of this rank's blocks that all have in view */
    struct extent last_attached[EXPOSED_MAX]; /* two of them, which saves the search */
    uint64_t views_dropped, releases;         /* the client's, as last told to the others */
    struct placement placement;               /* between nodes */
    struct blocks *sources, *targets;         /* room for every rank */

    /* Calls that the daemon runs. */
    pthread_mutex_t lock; /* guards the rest, and the requests */
    atomic_bool pending;  /* other threads can find the group; see pending.h */
    TAILQ_ENTRY(cail_group) pending_link;
    STAILQ_HEAD(, cail_request) requests; /* unfinished, in order */
    struct cail_request *posting;         /* the first with bytes still to post */
    uint64_t position;                    /* where the next request starts */
    struct piece pieces[RING_SLOTS];
    uint32_t head, tail;
    size_t staged_bytes;
    uint64_t next_ping, ping_sent, stalled_since;
    uint64_t still_since; /* when a wait or test first found that nothing had moved; else 0 */
    enum cail_progress progress;
    struct block undo, backlog; /* see struct control_block; either may be empty */
    uint64_t word_at_last_test;
    uint64_t claimed_end; /* this rank has done what it can of the claims that begin just before */
    bool taking_over;     /* a thread is doing that, without the lock */
    int overlaps;         /* positive while the program computes for long beside its calls */
};

static inline uint64_t group_progress(const struct cail_group *group)
{
    /* Acquire, with progress_commit(): who sees the count sees the results. */
    return atomic_load_explicit(&group->leader->progress, memory_order_acquire);
}

static inline bool group_has_stopped(const struct cail_group *group)
{
    return progress_cause(group_progress(group)) != CAIL_CAUSE_NONE;
}

/* Whether its requests go on after the daemon has stopped it, or has gone. */
static inline bool group_outlasts_daemon(const struct cail_group *group)
{
    return group->progress == CAIL_PROGRESS_NEVER && cail_group_assists(group);
}

/* For the daemon's report of stalls. */
static inline void group_show_call(struct cail_group *group, enum cail_collective collective,
                                   uint64_t number)
{
    atomic_store_explicit(&group->control->collective, collective, memory_order_relaxed);
    atomic_store_explicit(&group->control->calls, number, memory_order_relaxed);
}

static inline bool group_is_past_timeout(const struct cail_group *group, uint64_t waited_ns)
{
    const uint64_t timeout_ns = group->timeout_ns;
    return timeout_ns > 0 && waited_ns > timeout_ns;
}

/* Whether a rank may have reused its shared memory before this one had finished reading it. */
static inline bool group_has_timed_out(const struct cail_group *group)
{
    /* With group_time_out(): who has read what the rank wrote afterwards sees the flag. */
    atomic_thread_fence(memory_order_acquire);
    return atomic_load_explicit(&group->leader->timed_out, memory_order_relaxed);
}

/* Stop @group, whose wait for @late is past its time-out. @late is NULL if it is not known. */
void group_time_out(struct cail_group *group, const struct local_member *late);

/* Set the placement of @group, whose layout is known, from each rank's node. -ENOMEM. */
int group_place_ranks(struct cail_group *group, const uint16_t *node_of, struct error *err);

/* Stop @group on this node, unless it already has. */
void group_stop(struct cail_group *group, enum cail_cause cause, const char *reason);

/* Describe why @group stopped, and mark it as ended. */
void group_explain_stop(struct cail_group *group, struct cail_failure *ret_failure);

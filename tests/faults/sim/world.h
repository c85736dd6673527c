/*
 * Several nodes and their ranks in one thread, under a clock that jumps from event to event.
 * Engines, links and the library's collectives are the product's. The transport, the
 * worker's sleep and the control plane's part in a group's life are modelled.
 */
#pragma once

#include "caild/engine/pipeline.h"
#include "libcail-client/group/group.h"
#include "tests/faults/check.h"
#include "tests/faults/random.h"
#include "tests/oracle.h"

#define NODES_MAX 7
#define NODE_CHANNELS_MAX 3
#define JOBS_MAX 2
#define RANKS_MAX 9
#define CALLS_MAX 24
#define TIMEOUT_NS (2 * NS_PER_S)
#define NAP_NS (101 * NS_PER_MS)
#define PRIVATE_BYTES (64 * MIB)
#define REUSED 0xee
#define NEVER UINT64_MAX

enum fault {
    FAULT_NONE,
    /* These may stop the first job alone. */
    FAULT_RANK_STOP,
    FAULT_RANK_DEATH,
    FAULT_MEMORY_LIMIT,
    /* These may stop any. */
    FAULT_CONGESTION, /* too short to count as a lost link, so it must stop nothing */
    FAULT_NO_REGISTRATION,
    FAULT_DRAIN,
    FAULT_LINK_RESET,
    FAULT_LINK_SILENCE,
    FAULT_FREEZE,
    FAULT_FREEZE_AT_WORK, /* inside the engine, just before it touches the ranks' memory */
    FAULT_KILL,
    FAULT_POWER_LOSS,
    FAULT_COUNT
};

/* One call of one rank. */
struct attempt {
    struct call call;
    struct cail_request *request; /* while a non-blocking call is under way */
    int result;
    struct cail_failure failure;
    unsigned char *send, *recv;
    struct oracle oracle; /* for where its blocks lie */
    struct cail_block tables[2 * RANKS_MAX];
    size_t bytes; /* of each buffer, whether the rank uses it or not */
    bool taken_back;
};

struct rank {
    struct job *job;
    struct node *node;
    struct cail_client client;
    struct cail_group group;
    struct arena heap;
    char *private; /* its ordinary memory */
    size_t private_used;
    struct client_memory memory; /* as its daemon sees it */
    struct attempt attempts[CALLS_MAX];
    struct local_member members[RANKS_MAX];
    struct blocks sources[RANKS_MAX], targets[RANKS_MAX];
    unsigned started, finished;
    unsigned depth;     /* how many calls it has under way at once */
    unsigned late_call; /* the one that it starts late, or CALLS_MAX */
    uint64_t late_ns;   /* NEVER: until the other job is over */
    uint64_t due;       /* when it acts, at the latest */
    struct wait {
        const _Atomic uint32_t *futex; /* may be NULL */
        uint32_t seen;
        bool idle; /* nothing has moved if it comes back to the same wait */
    } wait;
    bool rang, dead, left, departure_noted;
};

/* A job's part on one node. */
struct share {
    struct rank_map rank_map;
    struct account account;
    struct pipeline *pipeline;
    struct rank *ranks[RANKS_MAX];
    uint32_t width; /* 0 if the job has no rank there */
    uint64_t start_at, committed;
    bool started, opened;
    const struct attempt *first_ended[CALLS_MAX];
};

struct job {
    struct layout layout;
    struct call calls[CALLS_MAX];
    bool blocking[CALLS_MAX];
    struct oracle forms[CALLS_MAX]; /* only the seed and the form, which the ranks must share */
    unsigned call_count;
    unsigned mismatched_call; /* or CALLS_MAX */
    bool all_shared;          /* some ways to run a call need every rank's buffers in the heap */
    bool full;                /* no processor is left for a worker */
    enum cail_progress progress;
    bool assist, outboxes, has_root, has_late_rank, has_dead_rank, formed, abandoned;
    unsigned causes; /* a bit for each one that a rank may see */
    struct rank ranks[RANKS_MAX];
    struct share shares[NODES_MAX];
};

/* A worker's thread. The first also stands for the control thread. */
struct channel {
    struct engine engine;
    uint64_t due;
};

struct node {
    uint32_t number;
    struct channel channels[NODE_CHANNELS_MAX];
    unsigned channel_count;
    struct crew crew;
    struct signed_address addr;
    uint64_t frozen_until;
    uint64_t freeze_at_work_ns;
    bool in_turn, drain_wanted, drained, exits_when_drained, dead;
};

struct world {
    uint64_t random, now;
    uint64_t steps;       /* in which something moved */
    uint64_t quiet_since; /* the last of them, or the end of a delay that the scenario imposes */
    uint32_t jitter_ns;
    size_t chunk_bytes[CAIL_COLLECTIVE_COUNT]; /* 0 for the product's */
    struct node nodes[NODES_MAX];
    struct job jobs[JOBS_MAX];
    uint32_t node_count, job_count;
    struct rank *acting; /* or NULL */
    unsigned faults;     /* injected so far */
    const struct node *only_drained;
};

/* What all runs together have reached, so that a simulation that tests nothing is noticed. */
struct tally {
    uint64_t runs, steps, completed[CAIL_ALGORITHM_COUNT], cancelled[CAIL_CAUSE_COUNT];
    uint64_t assisted, combined, partial, unsafe, equal_drains, unmappable;
    uint64_t later_channel_messages, uneven, by_outbox;
    uint64_t claimed, taken_over, carried_on, undone, helped;
};

extern struct world world;
extern struct tally tally;

static inline uint32_t draw(uint64_t bound)
{
    return random_below(&world.random, bound);
}

static inline uint64_t soon(void)
{
    return world.now + 1 + draw(world.jitter_ns);
}

static inline void wake(uint64_t *due)
{
    uint64_t at = soon();
    *due = at < *due ? at : *due;
}

static inline void wake_node(struct node *node)
{
    wake(&node->channels[0].due);
}

static inline void excuse_quiet_until(uint64_t time)
{
    world.quiet_since = time > world.quiet_since ? time : world.quiet_since;
}

#define for_each_node(n)                                                                           \
    for (struct node * (n) = world.nodes; (n) < world.nodes + world.node_count; (n)++)
#define for_each_job(j)                                                                            \
    for (struct job * (j) = world.jobs; (j) < world.jobs + world.job_count; (j)++)
#define for_each_rank(r, j)                                                                        \
    for (struct rank * (r) = (j)->ranks; (r) < (j)->ranks + (j)->layout.ranks; (r)++)

/* scenario.c: all that a seed decides. */
void scenario_draw(uint64_t seed, const char *key_file);
/* @random picks the victim. */
void fault_inject(enum fault fault, uint64_t *random);

/* world.c. Let the next actor act, unless that would be after @until. False if none did. */
bool world_step(uint64_t until);
/* Check what must hold once nothing acts any more, and release everything. */
void world_end(void);

/* node.c */
void node_init(struct node *node, const char *key_file);
uint64_t node_due(const struct node *node);
bool node_act(struct node *node);
/* Whether no pipeline is left, and none will be started. */
bool node_finished(const struct node *node);
void node_kill(struct node *node);

/* rank.c. Each rank is a coroutine. */
/* An empty arena for one of the rank's two files, and the whole file as its daemon maps it. */
struct mapping memory_open(const struct rank *rank, enum space space, struct arena *ret_arena);

void rank_init(struct rank *rank, struct job *job, struct node *node);
/* All ranks of the job have been made. */
void rank_meet_members(struct rank *rank);
bool rank_act(struct rank *rank);
/* Let the others act until @due, or until @wait's futex changes. */
void rank_pause(uint64_t due, struct wait wait);
void rank_leave(struct rank *rank);
void rank_done(struct rank *rank);
bool job_finished(const struct job *job);

/* program.c: the acting rank's calls, with the checks of what they return. */
void program_run(void);
void program_check_buffers(const struct rank *rank);

/* values.c. These fill and check one rank's buffers. */
void values_fill(const struct rank *rank, struct attempt *attempt);
/* The first @finished bytes of each block are the result; with @intact, the rest is unchanged. */
void values_check(const struct rank *rank, const struct attempt *attempt, size_t finished,
                  bool intact);

bool values_are_reused(const unsigned char *memory, size_t bytes);

/* system.c. A rank's socket and doorbell are this number. */
int system_descriptor(const struct rank *rank);
/* Let a node freeze inside the host's reductions and copies. */
void system_init(void);

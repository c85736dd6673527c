/*
 * A pipeline runs one group's calls on this node. It takes the ranks' pieces from their rings,
 * cuts chunks that all of them have posted, and commits the chunks in order.
 */
#pragma once

#include "caild/engine/engine.h"
#include "caild/engine/memory/client_memory.h"
#include "caild/engine/pacing.h"
#include "caild/engine/rank_map.h"
#include "proto/clock.h"

/* A call that has waited this long is reported as stalled. */
#define STALL_NS NS_PER_S

struct member {
    /* From whoever makes the pipeline. */
    struct control_block *control;
    struct client_memory *memory;
    uint32_t rank;
    pid_t pid;
    int doorbell;

    /* The worker's, to get from a doorbell to the pipelines that it may mean. */
    LIST_ENTRY(member) bell_link;
    struct pipeline *pipeline;

    uint32_t head;
    bool seeking; /* @head is out of date */
    bool has_piece;
    struct descriptor piece; /* checked, and not yet all in chunks */
    uint64_t taken;          /* when @piece was */
};

enum pipeline_state {
    PIPELINE_OPENING, /* its exchanges are not all open */
    PIPELINE_RUNNING,
    PIPELINE_HALTED,  /* the ranks have been told; a GPU or a peer may still touch its memory */
    PIPELINE_RETIRED, /* it can be freed */
};

struct pipeline_channels {
    struct exchange *exchanges[CHANNELS_MAX];
    unsigned count;
    unsigned opening, open; /* how many have yet to open, and to close */
};

struct pipeline {
    struct engine *engine;
    void *owner;
    uint64_t id;
    struct account *account;
    const struct rank_map *rank_map;
    struct exchange *exchange; /* channel 0's; NULL on one node */
    struct pipeline_channels channels;
    enum pipeline_state state;
    bool crowded;   /* its ranks, or the channels, outnumber the processors */
    bool full;      /* its ranks leave no processor for a worker */
    size_t helpers; /* other workers for which they leave one too */

    struct call call;                       /* the one that is being cut */
    uint32_t posters;                       /* how many members post it: all, or one for all */
    size_t offset;                          /* in it; 0 between calls */
    bool knows_offset;                      /* again, after a seek */
    uint64_t cut;                           /* the position of the next chunk; see progress.h */
    uint64_t committed;                     /* the position of the first chunk in flight */
    uint64_t first_arrival;                 /* when a rank posted the next call; 0 if none has */
    struct chunk *chunks[CHUNKS_IN_FLIGHT]; /* oldest first */
    unsigned chunk_count;
    struct pacing pacing;

    enum cail_cause cause; /* set once a stop is wanted */
    struct error reason;
    uint64_t stop_position;
    bool impatient;   /* it does not wait for late ranks to get there */
    uint64_t assured; /* another node has committed this much, so no rank is late for it */

    TAILQ_ENTRY(pipeline) active_link;
    LIST_ENTRY(pipeline) news_link;
    bool active, dozing, has_news;
    uint64_t last_moved;

    uint32_t member_count;
    struct member members[];
};

/* Members are zeroed, for the caller to fill in by ascending rank. @rank_map must outlive it. */
struct pipeline *pipeline_new(uint64_t id, struct account *account,
                              const struct rank_map *rank_map);

/* On failure the pipeline can only be freed. */
int pipeline_start(struct pipeline *pipeline, struct engine *engine, struct error *err);

/* It is retired, or was never started, or no engine will run again. Takes NULL. */
void pipeline_free(struct pipeline *pipeline);

/* Stop as soon as no result is half written. The first cause sticks. */
void pipeline_stop(struct pipeline *pipeline, enum cail_cause cause, const char *reason);

/* Stop once the call in progress has finished, or has stood still for STALL_NS. */
void pipeline_finish_and_stop(struct pipeline *pipeline, enum cail_cause cause, const char *reason);

/* Stop once everything before @position, which another node has committed, is committed here. */
void pipeline_stop_at(struct pipeline *pipeline, uint64_t position, enum cail_cause cause,
                      const char *reason);

/* Stop for a failure of this node's, given as a negative errno value. */
void pipeline_fail(struct pipeline *pipeline, int code, const struct error *err);
enum cail_cause cause_of_failure(int code);

/* For the engine. */
bool pipeline_advance(struct pipeline *pipeline);
bool pipeline_idle(const struct pipeline *pipeline);
bool pipeline_needs_polling(const struct pipeline *pipeline);

/* Whether some ranks have posted work that is not finished. */
bool pipeline_waiting(const struct pipeline *pipeline);

/* Whether a waiting pipeline waits for @member. */
static inline bool member_is_late(const struct pipeline *pipeline, const struct member *member)
{
    return pipeline->chunk_count == 0 && !member->has_piece && member->control->waiting_since == 0;
}

static inline struct control_block *pipeline_leader(const struct pipeline *pipeline)
{
    return pipeline->members[0].control;
}

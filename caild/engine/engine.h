/*
 * The data plane of one worker, without its thread: it is driven by engine_poll() with a time that
 * the caller supplies. One thread at a time.
 */
#pragma once

#include <sys/queue.h>

#include "caild/engine/crew.h"
#include "caild/engine/inbox.h"
#include "caild/engine/memory/pool.h"

#define LOST_NODES_MAX 32

struct chunk;
struct exchange;
struct pipeline;
struct transfer;

/* Open clear-to-send (CTS) frames by id. A free entry holds the index of the next free one. */
struct cts_table {
    struct cts_entry {
        struct transfer *transfer;
        uint32_t next_free;
    } * entries;
    uint32_t capacity, first_free;
};

struct engine_counters {
    uint64_t host_chunks, device_chunks;
    uint64_t rank_chunks;   /* that the ranks ran in place of a worker */
    uint64_t packed_bytes;  /* moved between ranks' buffers and cells */
    uint64_t messages_sent; /* that carry payload */
};

struct engine {
    struct pool pool;
    struct inbox inbox;
    struct crew *crew;       /* of all workers; may be NULL if no pipeline has helpers */
    struct network *network; /* NULL unless this engine runs a channel */
    /* The engines of all channels. Only the first has these, and the groups that span nodes. */
    struct engine *channels[CHANNELS_MAX];
    unsigned channel_count;
    uint64_t spin_ns, spin_in_call_ns; /* the second while @ranks_sleep */
    /* Called when engine_take_news() has something. */
    void (*notify)(void *arg);
    void *notify_arg;

    uint64_t now;
    uint64_t last_work, polls_until;
    bool ranks_sleep;    /* until this engine has done its part of their call; see chunk.h */
    bool expects_chunks; /* of such a call, from the first engine */
    TAILQ_HEAD(, pipeline) active; /* the rest wait for a doorbell or a frame */
    LIST_HEAD(, pipeline) news;    /* those that have opened or retired */
    LIST_HEAD(, exchange) exchanges;
    TAILQ_HEAD(, exchange) busy_exchanges; /* those that are opening or have chunks */
    void *exchanges_by_key;                /* a tsearch() tree */
    uint64_t lost_nodes[LOST_NODES_MAX];   /* see dispatch_has_lost() */
    size_t lost_count;
    struct chunk *idle_chunks;
    struct cts_table cts_table;
    struct engine_counters counters;
};

void engine_init(struct engine *engine, struct gpus *gpus, void (*notify)(void *arg), void *arg);

/* The handlers for network_new(), whose results go to engine_add_channel(). */
struct network_events engine_network_events(struct engine *engine);

/* Have @engine run the next channel. @first runs channel 0, and so adds itself first. */
void engine_add_channel(struct engine *first, struct engine *engine, struct network *network);

/* All pipelines have been freed. The network is still there, and stays the caller's. */
void engine_done(struct engine *engine);

/* Give every busy exchange and active pipeline one turn. True if anything moved. */
bool engine_poll(struct engine *engine, uint64_t now);

/* When engine_poll() is next due without a doorbell or a task, or UINT64_MAX for never. */
uint64_t engine_prepare_sleep(struct engine *engine);

/* A pipeline that has opened or retired since it was last returned, or NULL. */
struct pipeline *engine_take_news(struct engine *engine);
void engine_post_news(struct pipeline *pipeline);
void engine_drop_news(struct pipeline *pipeline);

/* Have @pipeline polled, or no longer. */
void engine_activate(struct pipeline *pipeline);
void engine_deactivate(struct pipeline *pipeline);

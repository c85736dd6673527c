/* A group as the control plane knows it: who has joined, and whether its pipeline runs. */
#pragma once

#include "caild/control/client.h"

enum group_state {
    GROUP_FORMING,
    GROUP_OPENING, /* it has a pipeline, whose links are not all up */
    GROUP_RUNNING,
    GROUP_ENDED, /* it lives on while its members may read their control blocks */
};

struct membership {
    struct group *group;
    struct client *client; /* NULL before the rank has joined, and after it has been released */
    uint32_t control;
    bool present; /* joined, and neither left nor dead */
    bool awaits_open;
};

struct group {
    LIST_ENTRY(group) link;
    struct daemon *daemon;
    struct user *user;
    uint64_t id;
    struct rank_map rank_map;
    size_t charged_bytes;
    bool assist;

    enum group_state state;
    struct worker *worker;
    struct pipeline *pipeline; /* under the worker's lock */
    struct error end_reason;
    int end_status; /* what a late OPEN is told */

    uint32_t joined, present;
    uint32_t member_count;
    struct membership members[]; /* by ascending rank */
};

/* The failure is a refusal, for the client to pass on. */
int group_join(struct client *client, const struct message *request, struct error *err);

/* OPEN, LOCAL_PEER or LEAVE. Replies where that is due; fails only for an unused control block. */
int group_serve(struct client *client, const struct message *request, struct error *err);

/* @client has gone without leaving. */
void groups_lose_client(struct client *client);

/* Act on the pipelines that have opened or retired. */
void groups_follow_up(struct daemon *daemon);

/* Stop every group after its call in progress. */
void groups_drain(struct daemon *daemon);

/* -ESHUTDOWN, with why a daemon that is not serving takes nothing new. */
int groups_refusal(const struct daemon *daemon, struct error *err);

/* How many have a pipeline. */
size_t groups_running(const struct daemon *daemon);

static inline uint32_t membership_rank(const struct membership *member)
{
    const struct rank_map *rank_map = &member->group->rank_map;
    return rank_map_ranks(rank_map, rank_map->own_node)[member - member->group->members];
}

static inline struct control_block *membership_control_block(const struct membership *member)
{
    return segment_control_block(&member->client->memory.shared.segment, member->control);
}

void membership_add_caused_wait(const struct membership *member, struct caused_wait *sum);

/* Between group.c and join.c. */
void group_close_to_joiners(struct group *group);
void group_free(struct group *group);

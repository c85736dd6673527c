/* Making groups from their members' requests, none of which is trusted. */
#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

#include "caild/control/group.h"

/* The user is part of the key, so that no id can name another user's group. */
static int compare_groups(const void *a, const void *b)
{
    const struct group *left = a;
    const struct group *right = b;

    if (left->id != right->id)
        return left->id < right->id ? -1 : 1;
    return (left->user->account.uid > right->user->account.uid) -
           (left->user->account.uid < right->user->account.uid);
}

void group_close_to_joiners(struct group *group)
{
    if (group->state == GROUP_FORMING)
        tdelete(group, &group->daemon->forming, compare_groups);
}

void group_free(struct group *group)
{
    group_close_to_joiners(group);
    LIST_REMOVE(group, link);
    rank_map_done(&group->rank_map);
    account_refund(&group->user->account, group->charged_bytes);
    user_unref(group->user);
    free(group);
}

static int read_rank_map(struct client *client, const struct message *request,
                         struct rank_map *rank_map, struct error *err)
{
    uint32_t ranks = request->join.size;
    uint32_t nodes = request->join.nodes;
    struct reference where = { .offset = request->join.rank_map, .space = SPACE_STAGING };
    struct side source;

    if (nodes == 0 || nodes > ranks || nodes > GROUP_NODES_MAX || ranks > GROUP_RANKS_MAX)
        return error_set(err, -E2BIG, "a group has 1 to %d ranks on 1 to %d nodes", GROUP_RANKS_MAX,
                         GROUP_NODES_MAX);

    int r = client_memory_resolve(&client->memory, where, rank_map_source_bytes(ranks, nodes), 0, 1,
                                  &source, err);
    return r < 0 ? r
                 : rank_map_init(rank_map, source.blocks.base, ranks, nodes,
                                 client->daemon->addr.node, err);
}

/* Takes @rank_map on success. */
static int register_group(struct client *client, uint64_t id, const struct rank_map *rank_map,
                          struct group **ret_group, struct error *err)
{
    struct daemon *daemon = client->daemon;
    uint32_t members = rank_map_local_size(rank_map, rank_map->own_node);
    size_t bytes = sizeof(struct group) + members * sizeof(struct membership);
    /* With the rank map, and roughly what its pipeline keeps for each member and node. */
    size_t charge = bytes + members * sizeof(struct member) +
                    2 * rank_map_source_bytes(2 * rank_map->layout.ranks, rank_map->layout.nodes);

    int r = account_charge(&client->user->account, charge, err);
    if (r < 0)
        return r;

    struct group *group = calloc(1, bytes);
    if (group)
        *group = (struct group){ .daemon = daemon,
                                 .user = client->user,
                                 .id = id,
                                 .rank_map = *rank_map,
                                 .charged_bytes = charge,
                                 .assist = daemon->config.assist,
                                 .member_count = members };
    if (!group || !tsearch(group, &daemon->forming, compare_groups)) {
        account_refund(&client->user->account, charge);
        free(group);
        return error_set(err, -ENOMEM, "caild is out of memory");
    }
    group->user->references++;
    LIST_INSERT_HEAD(&daemon->groups, group, link);
    *ret_group = group;
    return 0;
}

/* The first member's rank map counts. The others are the same user's, and can harm only it. */
static int find_or_make_group(struct client *client, const struct message *request,
                              struct group **ret_group, struct error *err)
{
    struct group key = { .id = request->join.group, .user = client->user };
    struct group **entry = tfind(&key, &client->daemon->forming, compare_groups);
    struct rank_map rank_map;

    if (entry) {
        *ret_group = *entry;
        return 0;
    }
    int r = read_rank_map(client, request, &rank_map, err);
    if (r != 0)
        return r;
    r = register_group(client, key.id, &rank_map, ret_group, err);
    if (r != 0)
        rank_map_done(&rank_map);
    return r;
}

static int check_control_block(struct client *client, uint32_t control, struct error *err)
{
    if (control >= CONTROL_BLOCKS_MAX ||
        (control < client->control_block_capacity && client->control_blocks[control]))
        return error_set(err, -EINVAL, "control block %u is out of range or in use", control);
    if (control < client->control_block_capacity)
        return 0;

    size_t capacity = 2 * (size_t)control + 1;
    struct membership **control_blocks =
        reallocarray((void *)client->control_blocks, capacity, sizeof(struct membership *));
    if (!control_blocks)
        return error_set(err, -ENOMEM, "caild is out of memory");
    while (client->control_block_capacity < capacity)
        control_blocks[client->control_block_capacity++] = NULL;
    client->control_blocks = control_blocks;
    return 0;
}

static struct membership *vacancy_for(struct group *group, const struct message *request)
{
    const struct rank_map *rank_map = &group->rank_map;

    if (request->join.size != rank_map->layout.ranks ||
        request->join.nodes != rank_map->layout.nodes)
        return NULL;
    for (uint32_t i = 0; i < group->member_count; i++)
        if (rank_map_ranks(rank_map, rank_map->own_node)[i] == request->join.rank)
            return group->members[i].client ? NULL : &group->members[i];
    return NULL;
}

int group_join(struct client *client, const struct message *request, struct error *err)
{
    struct daemon *daemon = client->daemon;
    struct group *group;

    if (daemon->state != DAEMON_SERVING)
        return groups_refusal(daemon, err);
    if (client->user->memberships >= daemon->config.max_groups)
        return error_set(err, -EDQUOT,
                         "uid %u has reached max_groups (%" PRIu64 "); raise it in cail.conf",
                         client->user->account.uid, daemon->config.max_groups);
    int r = check_control_block(client, request->control, err);
    if (r == 0)
        r = find_or_make_group(client, request, &group, err);
    if (r != 0)
        return r;

    struct membership *member = vacancy_for(group, request);
    if (!member) {
        if (group->joined == 0)
            group_free(group);
        return error_set(err, -EINVAL, "rank %u has no place in that group", request->join.rank);
    }
    *member = (struct membership){ group, client, request->control, .present = true };
    client->control_blocks[request->control] = member;
    if (group->rank_map.layout.ranks > client->largest_group) {
        client->largest_group = group->rank_map.layout.ranks;
        client->rank = request->join.rank;
    }
    client->references++;
    client->user->memberships++;
    group->joined++;
    group->present++;
    return 0;
}

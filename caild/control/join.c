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
    roster_done(&group->roster);
    account_refund(&group->user->account, group->charged_bytes);
    user_unref(group->user);
    free(group);
}

static int read_roster(struct client *client, const struct message *request, struct roster *roster,
                       struct error *err)
{
    uint32_t ranks = request->join.size;
    uint32_t nodes = request->join.nodes;
    struct reference where = { .offset = request->join.roster, .space = SPACE_STAGING };
    struct side source;

    if (nodes == 0 || nodes > ranks || nodes > GROUP_NODES_MAX || ranks > GROUP_RANKS_MAX)
        return error_set(err, -E2BIG, "a group has 1 to %d ranks on 1 to %d nodes", GROUP_RANKS_MAX,
                         GROUP_NODES_MAX);

    int r = client_memory_resolve(&client->memory, where, roster_source_bytes(ranks, nodes), 0, 1,
                                  &source, err);
    return r < 0 ? r
                 : roster_init(roster, source.blocks.base, ranks, nodes, client->daemon->card.node,
                               err);
}

/* Takes @roster on success. */
static int register_group(struct client *client, uint64_t id, const struct roster *roster,
                          struct group **ret_group, struct error *err)
{
    struct daemon *daemon = client->daemon;
    uint32_t members = roster_width(roster, roster->own_node);
    size_t bytes = sizeof(struct group) + members * sizeof(struct membership);
    /* With the roster, and roughly what its pipeline keeps for each member and node. */
    size_t charge = bytes + members * sizeof(struct member) +
                    2 * roster_source_bytes(2 * roster->layout.ranks, roster->layout.nodes);

    int r = account_charge(&client->user->account, charge, err);
    if (r < 0)
        return r;

    struct group *group = calloc(1, bytes);
    if (group)
        *group = (struct group){ .daemon = daemon,
                                 .user = client->user,
                                 .id = id,
                                 .roster = *roster,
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

/* The first member's roster counts. The others are the same user's, and can harm only it. */
static int find_or_make_group(struct client *client, const struct message *request,
                              struct group **ret_group, struct error *err)
{
    struct group key = { .id = request->join.group, .user = client->user };
    struct group **entry = tfind(&key, &client->daemon->forming, compare_groups);
    struct roster roster;

    if (entry) {
        *ret_group = *entry;
        return 0;
    }
    int r = read_roster(client, request, &roster, err);
    if (r != 0)
        return r;
    r = register_group(client, key.id, &roster, ret_group, err);
    if (r != 0)
        roster_done(&roster);
    return r;
}

static int check_seat(struct client *client, uint32_t seat, struct error *err)
{
    if (seat >= SEATS_MAX || (seat < client->seat_capacity && client->seats[seat]))
        return error_set(err, -EINVAL, "seat %u is out of range or in use", seat);
    if (seat < client->seat_capacity)
        return 0;

    size_t capacity = 2 * (size_t)seat + 1;
    struct membership **seats =
        reallocarray((void *)client->seats, capacity, sizeof(struct membership *));
    if (!seats)
        return error_set(err, -ENOMEM, "caild is out of memory");
    while (client->seat_capacity < capacity)
        seats[client->seat_capacity++] = NULL;
    client->seats = seats;
    return 0;
}

static struct membership *vacancy_for(struct group *group, const struct message *request)
{
    const struct roster *roster = &group->roster;

    if (request->join.size != roster->layout.ranks || request->join.nodes != roster->layout.nodes)
        return NULL;
    for (uint32_t i = 0; i < group->member_count; i++)
        if (roster_ranks(roster, roster->own_node)[i] == request->join.rank)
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
    int r = check_seat(client, request->seat, err);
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
    *member = (struct membership){ group, client, request->seat, .present = true };
    client->seats[request->seat] = member;
    client->references++;
    client->user->memberships++;
    group->joined++;
    group->present++;
    return 0;
}

/*
 * Forming a group: exchange each member's info, join the local daemons, then open. All ranks
 * compare notes after each of the three steps, so that none goes on while another has given up.
 */
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "libcail-client/assist/ahead.h"
#include "libcail-client/assist/relay.h"
#include "libcail-client/failure.h"
#include "libcail-client/group/members.h"
#include "proto/sizes.h"
#include "proto/types.h"

struct member_info {
    /* First in every version, and the size is fixed, so that a mismatch can be explained. */
    int32_t status;
    uint16_t version;
    uint16_t control;
    uint64_t client;
    uint64_t group; /* rank 0's counts */
    uint8_t addr_head[SIGNED_ADDRESS_HEAD_BYTES];
};
_Static_assert(sizeof(struct member_info) == 128, "ranks of every release gather this together");

/* The rest of a signed address, which is gathered only if a daemon has several addresses. */
#define ADDR_TAIL_BYTES (sizeof(struct signed_address) - SIGNED_ADDRESS_HEAD_BYTES)

#define MEMBER_INFO_VERSION (MESSAGE_VERSION << 8 | SEGMENT_VERSION)

/* What follows an allgather. It returns 0, having set up the next one or none, or an error. */
typedef int formation_step(struct cail_formation *f);

struct cail_formation {
    struct cail_group_spec spec;
    struct cail_group *group;
    struct member_info info;
    struct signed_address addr;
    int32_t status;
    struct error err;

    struct {
        const void *mine;
        void *all;
        size_t bytes;
        formation_step *then; /* NULL once the group is formed */
    } gather;
    struct {
        int root;
        char *at, *end;
        formation_step *then;
    } spread;

    /* Room for the info of each rank; later rounds gather smaller things into @notes. */
    void *notes;
    struct member_info infos[];
};

static formation_step join_daemon, take_piece;

static int gather(struct cail_formation *f, const void *mine, void *all, size_t bytes,
                  formation_step *then)
{
    f->gather.mine = mine;
    f->gather.all = all;
    f->gather.bytes = bytes;
    f->gather.then = then;
    return 0;
}

static int spread_piece(struct cail_formation *f)
{
    size_t bytes = min_size((size_t)(f->spread.end - f->spread.at), sizeof(struct member_info));
    return bytes > 0 ? gather(f, f->spread.at, f->notes, bytes, take_piece) : f->spread.then(f);
}

static int take_piece(struct cail_formation *f)
{
    size_t bytes = f->gather.bytes;

    memcpy(f->spread.at, (char *)f->notes + (size_t)f->spread.root * bytes, bytes);
    f->spread.at += bytes;
    return spread_piece(f);
}

/* A broadcast made of allgathers, in pieces of the room that there is for each rank. */
static int spread(struct cail_formation *f, int root, void *data, size_t bytes,
                  formation_step *then)
{
    f->spread.root = root;
    f->spread.at = data;
    f->spread.end = f->spread.at + bytes;
    f->spread.then = then;
    return spread_piece(f);
}

static int fail_as_root(struct cail_formation *f)
{
    text_sanitize(f->err.text, sizeof(f->err.text));
    return error_set(&f->err, f->status, "rank %d: %s", f->spread.root, f->err.text);
}

static int adopt_failure(struct cail_formation *f, int rank, int32_t status)
{
    f->status = status;
    return spread(f, rank, &f->err, sizeof(f->err), fail_as_root);
}

static int gather_statuses(struct cail_formation *f, int32_t status, formation_step *then)
{
    f->status = status;
    return gather(f, &f->status, f->notes, sizeof(f->status), then);
}

/* Every rank gets the status and message of the lowest rank that failed. */
static int check_statuses(struct cail_formation *f, formation_step *if_good)
{
    const int32_t *all = f->notes;

    for (int rank = 0; rank < f->spec.size; rank++)
        if (all[rank] < 0)
            return adopt_failure(f, rank, all[rank]);
    return if_good ? if_good(f) : gather(f, NULL, NULL, 0, NULL);
}

static int check_tuning(const struct cail_tuning *tuning, struct error *err)
{
    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++) {
        uint64_t forced = collective_setting(&collectives[i], SETTING_ALGORITHM, tuning, CAIL_AUTO);
        if (forced >= CAIL_ALGORITHM_COUNT ||
            (forced != CAIL_AUTO && !algorithm_serves((unsigned)forced, i)))
            return error_set(err, -EINVAL, "the tuning's %s algorithm is not one for %s",
                             collective_name(i), collective_name(i));
    }
    return 0;
}

static int ask_daemon(struct cail_formation *f, struct message *message)
{
    struct cail_client *client = f->group->client;

    message->control = f->group->control_index;
    pthread_mutex_lock(&client->lock);
    int r = client_call(client, message, NULL, NULL, &f->err);
    pthread_mutex_unlock(&client->lock);
    return r;
}

/* Addresses and RDMA devices come and go, so what the daemon said at first may be out of date. */
static int fetch_address(struct cail_formation *f)
{
    struct message message;

    f->addr = f->group->client->addr;
    if (f->addr.address_count == 0)
        return 0;
    message_init(&message, MESSAGE_ADDRESS);
    int r = ask_daemon(f, &message);
    if (r == 0)
        f->addr = message.address;
    return r;
}

/* Without its tail. */
static struct signed_address address_of(const struct cail_formation *f, uint32_t rank)
{
    struct signed_address addr = { 0 };

    memcpy(&addr, f->infos[rank].addr_head, SIGNED_ADDRESS_HEAD_BYTES);
    return addr;
}

static int write_member_info(struct cail_formation *f, struct cail_client *client,
                             struct member_info *info)
{
    const struct cail_group_spec *spec = &f->spec;

    if (!client)
        return error_set(&f->err, -ENOTCONN, "%s",
                         *cail_last_failure()->message ? cail_last_failure()->message
                                                       : "no daemon; start caild");
    struct cail_group *group = f->group = calloc(1, sizeof(*group));
    if (!group)
        return error_set(&f->err, -ENOMEM, "out of memory");

    client_ref(client);
    group->client = client;
    group->rank = (uint32_t)spec->rank;
    group->layout.ranks = (uint32_t)spec->size;
    memcpy(&group->tuning, spec->tuning ?: &client->site_tuning, TUNING_BYTES_MIN);
    group->may_decline = spec->tuning != NULL;
    group->idle = spec->idle;
    group->idle_arg = spec->arg;
    pthread_mutex_init(&group->lock, NULL);
    STAILQ_INIT(&group->requests);

    int r = check_tuning(&group->tuning, &f->err);
    if (r == 0)
        r = members_add_self(group, &f->err);
    if (r == 0 && TEMP_FAILURE_RETRY(getrandom(&info->group, sizeof(info->group), 0)) < 0)
        r = error_set(&f->err, -errno, "cannot draw a group id: %m");
    if (r == 0)
        r = fetch_address(f);
    info->control = (uint16_t)group->control_index;
    info->client = client->id;
    memcpy(info->addr_head, &f->addr, SIGNED_ADDRESS_HEAD_BYTES);
    return r;
}

static int gather_address_tails(struct cail_formation *f)
{
    for (int rank = 0; rank < f->spec.size; rank++)
        if (address_of(f, (uint32_t)rank).address_count > 1)
            return gather(f, &f->addr.addresses[1], f->notes, ADDR_TAIL_BYTES, join_daemon);
    return join_daemon(f);
}

static int check_member_infos(struct cail_formation *f)
{
    uint32_t first_uid = address_of(f, 0).uid;

    for (int rank = 0; rank < f->spec.size; rank++) {
        const struct member_info *info = &f->infos[rank];
        uint32_t uid = address_of(f, (uint32_t)rank).uid;
        if (info->status < 0)
            return adopt_failure(f, rank, info->status);
        if (info->version != f->infos[0].version)
            return error_set(&f->err, -EPROTO,
                             "ranks 0 and %d use different CAIL releases; install one everywhere",
                             rank);
        if (uid != first_uid)
            return error_set(&f->err, -EPERM,
                             "ranks 0 and %d run as uids %u and %u; a group is one user's", rank,
                             first_uid, uid);
    }
    return f->spec.tuning
               ? gather_address_tails(f)
               : spread(f, 0, &f->group->tuning, sizeof(f->group->tuning), gather_address_tails);
}

static int compare_signed_addresses(const void *a, const void *b)
{
    uint64_t left = ((const struct signed_address *)a)->node;
    uint64_t right = ((const struct signed_address *)b)->node;
    return (left > right) - (left < right);
}

static void keep_signed_address(void *addr)
{
    (void)addr;
}

/* Numbers the nodes by their lowest rank: the same layout then gives the same bracketing. */
static int write_rank_map(struct cail_formation *f, struct signed_address *addrs, uint16_t *node_of)
{
    struct layout *layout = &f->group->layout;
    uint16_t widths[GROUP_NODES_MAX] = { 0 };
    void *known = NULL;
    int r = 0;

    for (uint32_t rank = 0; r == 0 && rank < layout->ranks; rank++) {
        struct signed_address *next = &addrs[layout->nodes];
        *next = address_of(f, rank);
        if (next->address_count > 1)
            memcpy(&next->addresses[1], (char *)f->notes + rank * ADDR_TAIL_BYTES, ADDR_TAIL_BYTES);
        struct signed_address **found = tsearch(next, &known, compare_signed_addresses);
        if (!found) {
            r = error_set(&f->err, -ENOMEM, "out of memory");
        } else if (*found == next && ++layout->nodes > GROUP_NODES_MAX) {
            r = error_set(&f->err, -E2BIG, "a group can span %d nodes", GROUP_NODES_MAX);
        } else {
            node_of[rank] = (uint16_t)(*found - addrs);
            if (++widths[node_of[rank]] > layout->max_local_size)
                layout->max_local_size = widths[node_of[rank]];
            if (layout->max_local_size > NODE_RANKS_MAX)
                r = error_set(&f->err, -E2BIG, "a group can have %d ranks a node", NODE_RANKS_MAX);
        }
    }
    tdestroy(known, keep_signed_address);
    return r;
}

static int join(struct cail_formation *f)
{
    struct cail_group *group = f->group;
    struct arena *segment = &group->client->segment;
    size_t ranks = group->layout.ranks;
    size_t most_addrs = (ranks < GROUP_NODES_MAX ? ranks : GROUP_NODES_MAX) + 1;
    uint16_t *node_of = (uint16_t *)((char *)f->notes + ranks * ADDR_TAIL_BYTES);
    struct block rank_map;

    int r =
        arena_alloc(segment, most_addrs * sizeof(struct signed_address) + ranks * sizeof(*node_of),
                    &rank_map, &f->err);
    if (r < 0)
        return r;

    struct signed_address *addrs = (struct signed_address *)rank_map.address;
    r = write_rank_map(f, addrs, node_of);
    if (r == 0)
        r = group_place_ranks(group, node_of, &f->err);
    if (r == 0) {
        struct message message;
        memcpy(addrs + group->layout.nodes, node_of, ranks * sizeof(*node_of));
        message_init(&message, MESSAGE_JOIN);
        message.join.group = f->infos[0].group;
        message.join.rank_map = rank_map.offset;
        message.join.rank = group->rank;
        message.join.size = group->layout.ranks;
        message.join.nodes = group->layout.nodes;
        r = ask_daemon(f, &message);
        group->joined = r == 0;
    }
    arena_free(segment, rank_map.address);
    return r;
}

static bool is_local(const struct cail_formation *f, uint32_t rank)
{
    return address_of(f, rank).node == f->group->client->addr.node;
}

static int open_group(struct cail_formation *f)
{
    struct cail_group *group = f->group;
    struct message message;

    message_init(&message, MESSAGE_OPEN);
    int r = ask_daemon(f, &message);
    if (r < 0)
        return r;

    uint32_t local_ranks = 0;
    for (uint32_t rank = 0; rank < group->layout.ranks; rank++) {
        if (rank == group->rank)
            group->local_rank = local_ranks;
        local_ranks += is_local(f, rank);
    }
    group->assist = message.opened.assist;
    group->crowded = local_ranks > group->client->processors;
    group->has_outboxes = group->assist && group->layout.nodes == 1;
    for (uint32_t rank = 0; rank < group->layout.ranks; rank++)
        group->has_outboxes &= f->infos[rank].control < members_outbox_count(group->layout.ranks);
    scratch_plan(group, local_ranks);
    ahead_plan_group(group);

    size_t wanted = group->assist ? group->layout.max_local_size : 1;
    group->members = calloc(wanted, sizeof(*group->members));
    group->sources = calloc(wanted, sizeof(*group->sources));
    /* A slice has two targets, even where there is one rank. */
    group->targets = calloc(wanted + 1, sizeof(*group->targets));
    if (!group->members || !group->sources || !group->targets)
        return error_set(&f->err, -ENOMEM, "out of memory");

    for (uint32_t rank = 0; r == 0 && rank < group->layout.ranks; rank++) {
        const struct member_info *info = &f->infos[rank];
        if (is_local(f, rank) && group->local_size < wanted)
            r = members_add_peer(group, rank, info->client, info->control, local_ranks, &f->err);
    }
    group->leader = group->members[0].control;
    if (r == 0)
        relay_plan(group);
    return r;
}

static int check_opened(struct cail_formation *f)
{
    return check_statuses(f, NULL);
}

static int open_at_daemon(struct cail_formation *f)
{
    return gather_statuses(f, open_group(f), check_opened);
}

static int check_joined(struct cail_formation *f)
{
    return check_statuses(f, open_at_daemon);
}

static int join_daemon(struct cail_formation *f)
{
    return gather_statuses(f, join(f), check_joined);
}

int cail_group_start(struct cail_client *client, const struct cail_group_spec *spec,
                     struct cail_formation **ret_formation)
{
    if (!spec->allgather || spec->rank < 0 || spec->rank >= spec->size)
        return fail(-EINVAL, "a group needs an allgather, and a rank from 0 to size - 1");
    if (spec->size > GROUP_RANKS_MAX)
        return fail(-E2BIG, "a group can have %d ranks", GROUP_RANKS_MAX);

    /* Without this memory a rank cannot even tell the others; it is the one private failure. */
    struct cail_formation *f = calloc(1, sizeof(*f) + 2 * (size_t)spec->size * sizeof(*f->infos));
    if (!f)
        return fail(-ENOMEM, "out of memory");
    f->spec = *spec;
    f->notes = f->infos + spec->size;
    f->info.version = MEMBER_INFO_VERSION;
    f->info.status = write_member_info(f, client, &f->info);
    *ret_formation = f;
    return gather(f, &f->info, f->infos, sizeof(f->info), check_member_infos);
}

int cail_group_test(struct cail_formation *formation, struct cail_group **ret_group)
{
    struct cail_formation *f = formation;
    int r = 0;

    while (r == 0 && f->gather.then) {
        r = f->spec.allgather(f->gather.mine, f->gather.all, f->gather.bytes, f->spec.arg);
        if (r == -EINPROGRESS)
            return r;
        r = r < 0 ? error_set(&f->err, r, "the group's allgather failed: %s", strerror(-r))
                  : f->gather.then(f);
    }
    if (r < 0) {
        cail_group_free(f->group);
        fail(r, "%s", f->err.text);
    } else {
        *ret_group = f->group;
    }
    free(f);
    return r == -EINPROGRESS ? -EIO : r; /* A status may come from the daemon. */
}

int cail_group_create(struct cail_client *client, const struct cail_group_spec *spec,
                      struct cail_group **ret_group)
{
    struct cail_formation *formation = NULL;

    int r = cail_group_start(client, spec, &formation);
    if (!formation)
        return r;
    do
        r = cail_group_test(formation, ret_group);
    while (r == -EINPROGRESS);
    return r;
}

/* Calls that have waited for a while, and whom they wait for. */
#include "caild/control/group.h"
#include "caild/control/report.h"
#include "caild/engine/network/stalls.h"
#include "proto/types.h"

#define LATE_SHOWN_MAX 16
/* Nodes are asked once every STALL_NS. */
#define ANSWER_FRESH_NS (3 * STALL_NS)

struct stall {
    const struct membership *waiter;
    uint64_t since;
    uint32_t late_count;
    uint32_t unasked_nodes; /* that have no link to this one yet */
    json_t *late, *silent_hosts;
};

static void add_late(struct stall *stall, uint32_t count, uint32_t rank, const char *host,
                     uint32_t pid)
{
    stall->late_count += count;
    if (json_array_size(stall->late) < LATE_SHOWN_MAX)
        json_array_append_new(stall->late,
                              json_pack("{s:o, s:o, s:o}", "rank", json_count(rank), "host",
                                        json_text(host), "pid", json_count(pid)));
}

static void add_late_member(struct stall *stall, const struct membership *member)
{
    add_late(stall, 1, membership_rank(member), member->group->daemon->host,
             (uint32_t)member->client->pid);
}

/* The daemon sees an assisted call only in the ranks' control blocks. */
static bool find_assisted_wait(const struct group *group, struct stall *stall)
{
    for (uint32_t i = 0; i < group->member_count; i++) {
        uint64_t since = membership_control_block(&group->members[i])->waiting_since;
        if (since != 0 && (!stall->waiter || since < stall->since)) {
            stall->waiter = &group->members[i];
            stall->since = since;
        }
    }
    if (!stall->waiter)
        return false;
    for (uint32_t i = 0; i < group->member_count; i++)
        if (membership_control_block(&group->members[i])->waiting_since == 0 &&
            !group->pipeline->members[i].has_piece)
            add_late_member(stall, &group->members[i]);
    return true;
}

static void add_remote_nodes(const struct pipeline *pipeline, struct stall *stall)
{
    const struct rank_map *rank_map = pipeline->rank_map;

    for (uint32_t node = 0; node < rank_map->layout.nodes; node++) {
        const struct remote *remote = &pipeline->exchange->remotes[node];
        const struct arrivals *arrivals = &remote->arrivals;
        char host[sizeof(rank_map->addrs->host)];
        if (node == rank_map->own_node)
            continue;

        memcpy(host, rank_map->addrs[node].host, sizeof(host));
        text_sanitize(host, sizeof(host));
        if (!remote->peer && !remote->silenced) {
            stall->unasked_nodes++;
        } else if (pipeline->engine->now - remote->arrivals_time > ANSWER_FRESH_NS) {
            stall->late_count += rank_map_local_size(rank_map, node);
            json_array_append_new(stall->silent_hosts, json_string(host));
        } else if (arrivals->late_count > 0) {
            add_late(stall, arrivals->late_count, arrivals->late_rank, host, arrivals->late_pid);
        }
    }
}

static bool find_pipeline_wait(const struct group *group, struct stall *stall)
{
    const struct pipeline *pipeline = group->pipeline;

    if (pipeline->state != PIPELINE_RUNNING || !pipeline_waiting(pipeline))
        return false;
    stall->since = pipeline->first_arrival != 0 ? pipeline->first_arrival : pipeline->last_moved;
    stall->waiter = &group->members[0];
    for (uint32_t i = 0; i < group->member_count; i++) {
        if (member_is_late(pipeline, &pipeline->members[i]))
            add_late_member(stall, &group->members[i]);
        else
            stall->waiter = &group->members[i];
    }
    if (pipeline->exchange)
        add_remote_nodes(pipeline, stall);
    return true;
}

static json_t *describe_stall(const struct group *group, const struct stall *stall, uint64_t now)
{
    const struct control_block *control = membership_control_block(stall->waiter);
    const struct job_name *name = &stall->waiter->client->job_name;
    uint32_t ranks = group->rank_map.layout.ranks;

    return json_pack(
        "{s:s, s:s?, s:o, s:s, s:o, s:o, s:o, s:o, s:O, s:O, s:o}", "job", name->label,
        "slurm_step", *name->slurm_step ? name->slurm_step : NULL, "uid",
        json_count(group->user->account.uid), "collective", collective_name(control->collective),
        "call", json_count(control->calls), "ranks", json_count(ranks), "ranks_waiting",
        json_count(ranks > stall->late_count ? ranks - stall->late_count : 0), "waiting_seconds",
        json_seconds(now - stall->since), "late", stall->late, "silent_hosts", stall->silent_hosts,
        "unasked_nodes", json_count(stall->unasked_nodes));
}

static void add_stall(const struct group *group, bool ask_all, json_t *stalls)
{
    struct stall stall = { .late = json_array(), .silent_hosts = json_array() };

    worker_enter(group->worker);
    const bool waiting = find_assisted_wait(group, &stall) || find_pipeline_wait(group, &stall);
    ask_all &= stall.unasked_nodes > 0 && group->worker->engine.now - stall.since >= STALL_NS;
    if (ask_all)
        stalls_ask_all(group->pipeline);
    worker_leave(group->worker, ask_all);

    uint64_t now = clock_now();
    if (waiting && now > stall.since && now - stall.since >= STALL_NS)
        json_array_append_new(stalls, describe_stall(group, &stall, now));
    json_decref(stall.late);
    json_decref(stall.silent_hosts);
}

json_t *report_stalls(const struct request *request)
{
    const struct user *asker = request->asker;
    json_t *stalls = json_array();
    const struct group *group;

    LIST_FOREACH(group, &request->daemon->groups, link)
        if (group->state == GROUP_RUNNING && user_may_see(asker, group->user->account.uid))
            add_stall(group, asker != NULL, stalls);
    return json_pack("{s:o, s:b}", "stalls", stalls, "own_only",
                     asker && !user_is_administrator(asker));
}

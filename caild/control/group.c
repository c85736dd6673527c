/* A group from its opening to its end. */
#include "caild/control/group.h"

#include <errno.h>
#include <unistd.h>

#include "proto/sizes.h"

void membership_add_caused_wait(const struct membership *member, struct caused_wait *sum)
{
    const struct control_block *control = membership_control_block(member);
    const uint64_t others = max_size(member->group->member_count - 1, 1);
    const uint64_t ns = control->caused_wait_ns, ring_ns = control->caused_ring_wait_ns;

    sum->slowest_ns += ns + ring_ns / others;
    sum->mean_ns += (ns + ring_ns) / others;
}

static void release_member(struct membership *member)
{
    struct client *client = member->client;

    membership_add_caused_wait(member, &client->caused_wait);
    membership_control_block(member)->released = 1;
    client->control_blocks[member->control] = NULL;
    client->user->memberships--;
    member->client = NULL;
    client_unref(client);
}

/* Let go of what an ended group no longer needs, which may be all of it. */
static void tidy(struct group *group)
{
    if (group->state != GROUP_ENDED)
        return;
    for (uint32_t i = 0; i < group->member_count; i++) {
        struct membership *member = &group->members[i];
        /* A client can hold several of a group's ranks, which depart one by one. */
        if (member->client && !member->present &&
            (group->present == 0 || member->client->socket < 0))
            release_member(member);
    }
    if (group->present == 0)
        group_free(group);
}

static void answer_open(struct membership *member)
{
    const struct group *group = member->group;
    struct message reply;

    member->awaits_open = false;
    if (group->state == GROUP_ENDED) {
        client_reply_status(member->client, MESSAGE_OPEN, group->end_status, &group->end_reason);
        return;
    }
    message_init(&reply, MESSAGE_OPEN);
    reply.opened.assist = group->assist;
    client_reply(member->client, &reply, NULL);
}

static void enter_state(struct group *group, enum group_state state)
{
    group_close_to_joiners(group);
    group->state = state;
    if (state == GROUP_RUNNING)
        group->daemon->totals.formed++;
    for (uint32_t i = 0; state != GROUP_OPENING && i < group->member_count; i++)
        if (group->members[i].present && group->members[i].awaits_open)
            answer_open(&group->members[i]);
}

static void end_group(struct group *group, int status, const char *reason)
{
    group->end_status = status;
    error_format(&group->end_reason, "%s", reason);
    enter_state(group, GROUP_ENDED);
}

static void note_retirement(struct group *group, enum cail_cause cause, const struct error *reason)
{
    if (group->state == GROUP_RUNNING)
        group->daemon->totals.stopped[cause]++;
    if (cause != CAIL_CAUSE_MEMBER_LEFT && cause != CAIL_CAUSE_DRAINED)
        user_warn(group->user, "a group has stopped", reason->text);
    end_group(group,
              cause == CAIL_CAUSE_DRAINED     ? -ESHUTDOWN
              : cause == CAIL_CAUSE_LINK_LOST ? -EHOSTUNREACH
                                              : -ECONNABORTED,
              reason->text);
}

/* Catch up with the pipeline. The worker's lock is held. */
static void follow_pipeline(struct group *group)
{
    struct pipeline *pipeline = group->pipeline;

    if (pipeline->state == PIPELINE_RETIRED) {
        note_retirement(group, pipeline->cause, &pipeline->reason);
        worker_remove(group->worker, pipeline);
        group->pipeline = NULL;
    } else if (pipeline->state == PIPELINE_RUNNING && group->state == GROUP_OPENING) {
        enter_state(group, GROUP_RUNNING);
    }
}

/* One job's groups share a worker, which leaves the others asleep or free for other jobs. */
static struct worker *choose_worker(struct group *group)
{
    struct daemon *daemon = group->daemon;
    struct client *leader = group->members[0].client;

    if (group->rank_map.layout.nodes > 1)
        return &daemon->workers[0];
    if (!leader->worker)
        leader->worker = &daemon->workers[++daemon->next_worker % daemon->config.workers];
    return leader->worker;
}

static struct pipeline *make_pipeline(struct group *group)
{
    struct pipeline *pipeline = pipeline_new(group->id, &group->user->account, &group->rank_map);

    if (!pipeline)
        return NULL;
    pipeline->owner = group;
    const size_t processors = (size_t)sysconf(_SC_NPROCESSORS_ONLN);
    pipeline->crowded =
        max_size(group->member_count, group->daemon->workers[0].engine.channel_count) > processors;
    pipeline->full = group->member_count >= processors;
    if (!pipeline->full)
        pipeline->helpers =
            min_size(processors - group->member_count, group->daemon->config.workers) - 1;
    for (uint32_t i = 0; i < group->member_count; i++) {
        const struct membership *member = &group->members[i];
        pipeline->members[i] = (struct member){ .control = membership_control_block(member),
                                                .memory = &member->client->memory,
                                                .rank = membership_rank(member),
                                                .pid = member->client->pid,
                                                .doorbell = member->client->doorbell };
    }
    return pipeline;
}

static void start_pipeline(struct group *group)
{
    struct pipeline *pipeline = make_pipeline(group);
    struct error err;

    if (!pipeline) {
        end_group(group, -ENOMEM, "caild is out of memory");
        return;
    }
    group->worker = choose_worker(group);
    worker_enter(group->worker);
    int r = worker_add(group->worker, pipeline, &err);
    if (r < 0) {
        worker_remove(group->worker, pipeline);
        user_warn(group->user, "a group could not be formed", err.text);
        end_group(group, r, err.text);
    } else {
        group->pipeline = pipeline;
        enter_state(group, GROUP_OPENING);
        follow_pipeline(group);
    }
    worker_leave(group->worker, true);
}

static void open_group(struct membership *member)
{
    struct group *group = member->group;

    member->client->deferred = MESSAGE_OPEN;
    member->awaits_open = true;
    if (group->state == GROUP_FORMING && group->joined < group->member_count)
        end_group(group, -EINVAL, "the group was opened before all its ranks had joined");
    else if (group->state == GROUP_FORMING)
        start_pipeline(group);
    else if (group->state != GROUP_OPENING)
        answer_open(member);
}

static void introduce(const struct membership *member, uint64_t client_id)
{
    struct message reply;

    for (uint32_t i = 0; i < member->group->member_count; i++) {
        const struct membership *other = &member->group->members[i];
        if (other->present && other->client->id == client_id) {
            message_init(&reply, MESSAGE_LOCAL_PEER);
            client_reply(member->client, &reply, &other->client->memfds);
            return;
        }
    }
    client_reply_status(member->client, MESSAGE_LOCAL_PEER, -ECONNABORTED,
                        &(struct error){ "another rank has left the group" });
}

static void depart(struct membership *member, enum cail_cause cause, const char *verb)
{
    struct group *group = member->group;
    struct error reason;

    error_format(&reason, "rank %u (pid %d on %s) has %s", membership_rank(member),
                 member->client->pid, group->daemon->host, verb);
    if (member->awaits_open)
        member->client->deferred = 0;
    member->present = false;
    group->present--;

    if (group->pipeline) {
        worker_enter(group->worker);
        pipeline_stop(group->pipeline, cause, reason.text);
        /* At once, so that the ranks see the cause before anything that follows from it. */
        pipeline_advance(group->pipeline);
        worker_leave(group->worker, true);
    } else if (group->state == GROUP_FORMING) {
        end_group(group, -ECONNABORTED, reason.text);
    }
    tidy(group);
}

int group_serve(struct client *client, const struct message *request, struct error *err)
{
    uint32_t control = request->control;
    struct membership *member =
        control < client->control_block_capacity ? client->control_blocks[control] : NULL;

    if (!member || !member->present)
        return error_set(err, -EBADMSG, "control block %u is in no group", control);
    if (request->kind == MESSAGE_OPEN)
        open_group(member);
    else if (request->kind == MESSAGE_LOCAL_PEER)
        introduce(member, request->local_peer.client);
    else
        depart(member, CAIL_CAUSE_MEMBER_LEFT, "left the group");
    return 0;
}

void groups_lose_client(struct client *client)
{
    for (size_t control = 0; control < client->control_block_capacity; control++) {
        struct membership *member = client->control_blocks[control];
        if (!member)
            continue;
        if (!member->present)
            tidy(member->group);
        else if (membership_control_block(member)->left)
            depart(member, CAIL_CAUSE_MEMBER_LEFT, "left the group");
        else if (client->unreachable)
            depart(member, CAIL_CAUSE_DAEMON_LOST, "missed a reply; see the daemon's log");
        else
            depart(member, CAIL_CAUSE_MEMBER_DIED, "died");
    }
}

void groups_follow_up(struct daemon *daemon)
{
    for (struct worker *worker = daemon->workers; worker < daemon->workers + daemon->worker_count;
         worker++) {
        for (;;) {
            worker_enter(worker);
            struct pipeline *pipeline = engine_take_news(&worker->engine);
            struct group *group = pipeline ? pipeline->owner : NULL;
            if (group)
                follow_pipeline(group);
            worker_leave(worker, false);
            if (!group)
                break;
            tidy(group);
        }
    }
}

int groups_refusal(const struct daemon *daemon, struct error *err)
{
    return error_set(err, -ESHUTDOWN, "caild on %s is %s", daemon->host,
                     daemon->state == DAEMON_DRAINING ? "drained until \"cailctl resume\""
                                                      : "stopping");
}

void groups_drain(struct daemon *daemon)
{
    struct group *group;
    struct error reason;
    int status = groups_refusal(daemon, &reason);

    LIST_FOREACH(group, &daemon->groups, link) {
        if (group->pipeline) {
            worker_enter(group->worker);
            pipeline_finish_and_stop(group->pipeline, CAIL_CAUSE_DRAINED, reason.text);
            worker_leave(group->worker, true);
        } else if (group->state == GROUP_FORMING) {
            end_group(group, status, reason.text);
        }
    }
}

size_t groups_running(const struct daemon *daemon)
{
    const struct group *group;
    size_t count = 0;

    LIST_FOREACH(group, &daemon->groups, link)
        count += group->pipeline != NULL;
    return count;
}

#include "libcail-client/group/group.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "libcail-client/assist/attach.h"
#include "libcail-client/assist/scratch.h"
#include "libcail-client/group/members.h"
#include "libcail-client/submit/claims.h"
#include "libcail-client/submit/daemon.h"
#include "libcail-client/submit/request.h"
#include "proto/clock.h"
#include "proto/shm/futex.h"
#include "proto/shm/progress.h"
#include "proto/types.h"

void cail_group_free(struct cail_group *group)
{
    if (!group)
        return;
    requests_abandon(group);
    scratch_forget(group);
    attach_forget(group);
    members_release(group);
    cail_disconnect(group->client);
    free(group->placement.first);
    free(group->members);
    free(group->sources);
    free(group->targets);
    free(group);
}

int group_place_ranks(struct cail_group *group, const uint16_t *node_of, struct error *err)
{
    struct layout *layout = &group->layout;

    if (layout->nodes == 1)
        return 0;

    uint32_t *arrays = calloc((size_t)layout->nodes + 1 + layout->ranks, sizeof(*arrays));
    if (!arrays)
        return error_set(err, -ENOMEM, "out of memory");
    group->placement =
        (struct placement){ node_of[group->rank], arrays, arrays + layout->nodes + 1 };
    placement_sort(&group->placement, layout, node_of);
    return 0;
}

int cail_group_nodes(const struct cail_group *group)
{
    return (int)group->layout.nodes;
}

int cail_group_widest(const struct cail_group *group)
{
    return (int)group->layout.max_local_size;
}

bool cail_group_assists(const struct cail_group *group)
{
    return group->assist && group->layout.nodes == 1;
}

void cail_group_set_progress(struct cail_group *group, enum cail_progress progress)
{
    group->progress = progress;
    group->overlaps = 1;
    if (group_outlasts_daemon(group))
        claims_prepare(group);
}

bool cail_group_shares(struct cail_group *group, const void *address, size_t bytes)
{
    return group->control->guarded &&
           arena_find(group->client->heap, address, bytes, &(struct block_hint){ 0 });
}

void group_stop(struct cail_group *group, enum cail_cause cause, const char *reason)
{
    struct control_block *leader = group->leader;
    struct cail_client *client = group->client;
    uint64_t deadline = clock_now() + client->timeout_ns;
    uint64_t word = group_progress(group);

    if (progress_cause(word) != CAIL_CAUSE_NONE)
        return;
    error_format(&leader->stop_reason, "rank %u: %s", group->rank, reason);

    /* Stopping in mid-write can cost another rank its in-place input, so let a live daemon end. */
    for (;; word = group_progress(group)) {
        uint64_t now = clock_now();
        if ((word & PROGRESS_WRITING) && now < deadline && !client_lost(client, now))
            sched_yield();
        else if (progress_try_stop(&leader->progress, word, cause))
            break;
    }
    futex_wake(&leader->progress, &leader->progress_sleepers);

    /* The daemon must tell the other nodes. */
    daemon_ping(group);
}

void cail_group_set_timeout(struct cail_group *group, uint64_t milliseconds)
{
    group->timeout_ns = min_size(milliseconds, UINT64_MAX / NS_PER_MS) * NS_PER_MS;
}

void cail_group_give_way(struct cail_group *group, bool gives_way)
{
    group->gives_way = gives_way;
}

void cail_group_set_stream(struct cail_group *group, void *stream)
{
    group->stream = (uintptr_t)stream;
}

void group_time_out(struct cail_group *group, const struct local_member *late)
{
    char whom[32] = "the other ranks";
    struct error reason;

    if (late)
        snprintf(whom, sizeof(whom), "rank %u", late->rank);
    error_format(&reason, "timed out after waiting %.3f s for %s",
                 (double)group->timeout_ns / NS_PER_S, whom);
    group_stop(group, CAIL_CAUSE_TIMEOUT, reason.text);
    group->leader->timed_out = 1;
}

void cail_group_stop(struct cail_group *group, const char *message)
{
    group->stop_wanted = true;
    error_format(&group->stop_reason, "%s", message);
}

/* A rank that ran ahead and left may have stopped the group before another's death did. */
static bool has_missed_a_death(const struct cail_group *group, enum cail_cause cause)
{
    for (uint32_t i = 0; cause == CAIL_CAUSE_MEMBER_LEFT && i < group->local_size; i++)
        if (group->members[i].peer->header->gone && !group->members[i].control->left)
            return true;
    return false;
}

void group_explain_stop(struct cail_group *group, struct cail_failure *ret_failure)
{
    enum cail_cause cause = group_has_timed_out(group) ? CAIL_CAUSE_TIMEOUT
                            : group->disagreed         ? CAIL_CAUSE_MISMATCH
                                                       : progress_cause(group_progress(group));
    struct error reason = group->disagreed ? group->stop_reason : group->leader->stop_reason;

    if (has_missed_a_death(group, cause)) {
        cause = CAIL_CAUSE_MEMBER_DIED;
        error_format(&reason, "a rank of its node died");
    }
    text_sanitize(reason.text, sizeof(reason.text));
    *ret_failure = (struct cail_failure){ .cause = cause };
    snprintf(ret_failure->message, sizeof(ret_failure->message), "%s",
             *reason.text ? reason.text : cause_name(cause));
    group->ended = true;
    group->control->left = 1; /* or a root that ran ahead would wait in its next call */
}

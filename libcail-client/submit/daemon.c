#include "libcail-client/submit/daemon.h"

#include <errno.h>
#include <sys/socket.h>

#include "libcail-client/submit/request.h"
#include "proto/clock.h"
#include "proto/process.h"
#include "proto/shm/progress.h"

#define PING_NS (100 * NS_PER_MS)
/* Far longer than a worker that has just woken takes to finish a copy and see the stop. */
#define GUARDED_COPY_NS (10 * NS_PER_MS)

void daemon_post(struct cail_group *group, const struct descriptor *descriptor)
{
    if (ring_post(group->control, &group->tail, descriptor))
        client_ring_doorbell(group->client);
}

void daemon_ping(struct cail_group *group)
{
    group->control->ping++;
    client_ring_doorbell(group->client);
}

/* A late rank is no failure; a daemon that has hung up, or leaves a ping unanswered, is. */
void daemon_watch(struct cail_group *group, uint64_t now)
{
    struct cail_client *client = group->client;
    struct control_block *control = group->control;

    if (group->next_ping == 0)
        group->stalled_since = now;
    else if (now > group->stalled_since && group_is_past_timeout(group, now - group->stalled_since))
        group_time_out(group, NULL);
    if (now < group->next_ping)
        return;

    /* The first visit only starts the clock. Most calls have one, so a recent look at the socket
     * will do. */
    const bool first = group->next_ping == 0;
    if (first || control->pong == control->ping) {
        if (!first)
            daemon_ping(group);
        group->ping_sent = now;
    } else if (now - group->ping_sent > client->timeout_ns) {
        client->lost = true;
    }
    group->next_ping = now + PING_NS;

    if (first && now < client->next_hangup_check ? client->lost : !cail_connected(client))
        group_stop(group, CAIL_CAUSE_DAEMON_LOST,
                   client_hung_up(client) ? "its daemon has gone; see the daemon's log"
                                          : "its daemon is silent; see \"cailctl doctor\"");
}

void daemon_await(struct cail_group *group, struct waiter *waiter, uint64_t word)
{
    struct control_block *leader = group->leader;

    if (waiter_pause(waiter, group, &leader->progress, (uint32_t)word, &leader->progress_sleepers))
        daemon_watch(group, waiter->now);
}

bool daemon_has_stopped(const struct cail_group *group, uint64_t word)
{
    return progress_cause(word) != CAIL_CAUSE_NONE && !progress_is_held(word) &&
           (!(word & PROGRESS_WRITING) || group->client->lost);
}

/* 1 or 0. Negative if there is no telling: from another pid namespace, or before Linux 5.3. */
static int daemon_is_alive(const struct cail_client *client)
{
    struct ucred peer;

    if (getsockopt(client->socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) <
        0)
        return -errno;
    return process_is_alive(peer.pid);
}

int daemon_may_still_write(struct cail_request *request)
{
    const struct cail_client *client = request->group->client;
    const bool hung_up = client_hung_up(client);
    const int alive = hung_up ? daemon_is_alive(client) : 1;

    if (alive == 0 || (alive < 0 && request->recv.space != SPACE_DEVICE))
        return false;

    const uint64_t now = clock_now();
    if (request->exit_deadline == 0)
        request->exit_deadline = now + (hung_up ? client->timeout_ns : GUARDED_COPY_NS);
    return now < request->exit_deadline ? -EAGAIN : alive > 0;
}

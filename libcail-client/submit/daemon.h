/* Posting to the daemon, and waiting for it without waiting for a dead one. */
#pragma once

#include "libcail-client/waiter.h"

/* Have the worker look at @group. */
void daemon_ping(struct cail_group *group);

/* The ring has a free slot. */
void daemon_post(struct cail_group *group, const struct descriptor *descriptor);

/* Stop the group if the daemon is lost. Clear group->next_ping whenever there is progress. */
void daemon_watch(struct cail_group *group, uint64_t now);

/* Pause once while the group's progress is @word, and watch the daemon. */
void daemon_await(struct cail_group *group, struct waiter *waiter, uint64_t word);

/* Whether the group has stopped, and no write of the daemon's is worth waiting for. */
bool daemon_has_stopped(const struct cail_group *group, uint64_t word);

/*
 * Whether a daemon that was lost in mid-write may yet write, where it does not guard that; -EAGAIN
 * to ask again. A hang-up ends its own writes, but a GPU can run what it has queued until its
 * process has exited.
 */
int daemon_may_still_write(struct cail_request *request);

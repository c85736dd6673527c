/* What each user holds, against the limits of [limits]. */
#pragma once

#include "caild/control/daemon.h"

/* Events in the current second. */
struct rate {
    uint64_t count, since;
};

struct user {
    LIST_ENTRY(user) link;
    struct account account;
    unsigned references;
    uint64_t sockets; /* open, whether or not they have said HELLO */
    uint64_t connections, memberships;
    uint64_t last_logged, idle_since;
    struct rate commands, logged_jobs;
};

/* Makes the user if need be; NULL without memory. Takes no reference. */
struct user *user_find(struct daemon *daemon, uid_t uid);
void user_unref(struct user *user);

/* A user outlives the last reference by a second, or connecting anew would reset the rates. */
void users_forget_idle(struct daemon *daemon, uint64_t now);

/* Whether the user may reload and drain, and see every job. */
bool user_is_administrator(const struct user *user);

/* A command costs time for every client, so their rate is limited. -EDQUOT past that. */
int user_count_command(struct user *user, struct error *err);

/* A user can end jobs at will, and journald drops all of a service's messages past its limit. */
bool user_may_log_job(struct user *user);

/* Warn about something that the user can cause at will: at most once a second. */
void user_warn(struct user *user, const char *what, const char *text);

void users_apply_limits(struct daemon *daemon);

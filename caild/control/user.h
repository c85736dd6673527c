/* What each user holds, against the limits of [limits]. */
#ifndef CAILD_USER_H
#define CAILD_USER_H

#include "caild/control/daemon.h"

struct user {
    LIST_ENTRY(user) link;
    struct account account;
    unsigned references;
    uint64_t sockets; /* open, whether or not they have said HELLO */
    uint64_t connections, memberships;
    uint64_t last_logged;
};

/* NULL without memory. */
struct user *user_ref(struct daemon *daemon, uid_t uid);
void user_unref(struct user *user);

/* Whether the user may reload and drain, and see every job. */
bool user_is_administrator(const struct user *user);

/* Warn about something that the user can cause at will: at most once a second. */
void user_warn(struct user *user, const char *what, const char *text);

void users_apply_limits(struct daemon *daemon);

#endif

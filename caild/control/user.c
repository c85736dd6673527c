#include "caild/control/user.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "caild/log.h"

#define COMMANDS_PER_SECOND 100
#define LOGGED_JOBS_PER_SECOND 200

void users_forget_idle(struct daemon *daemon, uint64_t now)
{
    for (struct user *next, *user = LIST_FIRST(&daemon->users); user; user = next) {
        next = LIST_NEXT(user, link);
        if (user->references == 0 && now - user->idle_since >= NS_PER_S) {
            LIST_REMOVE(user, link);
            free(user);
        }
    }
}

struct user *user_find(struct daemon *daemon, uid_t uid)
{
    struct user *user;

    LIST_FOREACH(user, &daemon->users, link)
        if (user->account.uid == uid)
            return user;
    user = calloc(1, sizeof(*user));
    if (user) {
        user->account.uid = uid;
        user->account.bytes_max = daemon->config.max_shared_memory;
        LIST_INSERT_HEAD(&daemon->users, user, link);
    }
    return user;
}

void user_unref(struct user *user)
{
    if (--user->references == 0)
        user->idle_since = clock_now();
}

bool user_is_administrator(const struct user *user)
{
    return user->account.uid == 0 || user->account.uid == geteuid();
}

static bool count_within(struct rate *rate, uint64_t limit)
{
    uint64_t now = clock_now();

    if (now - rate->since >= NS_PER_S)
        *rate = (struct rate){ .since = now };
    return ++rate->count <= limit;
}

int user_count_command(struct user *user, struct error *err)
{
    if (count_within(&user->commands, COMMANDS_PER_SECOND) || user_is_administrator(user))
        return 0;
    return error_set(err, -EDQUOT, "uid %u has sent over %d commands in a second; ask less often",
                     user->account.uid, COMMANDS_PER_SECOND);
}

bool user_may_log_job(struct user *user)
{
    if (count_within(&user->logged_jobs, LOGGED_JOBS_PER_SECOND))
        return true;
    user_warn(user, "jobs end too fast to log each", "see \"cailctl jobs --all\"");
    return false;
}

void user_warn(struct user *user, const char *what, const char *text)
{
    uint64_t now = clock_now();
    bool recent = user->last_logged != 0 && now - user->last_logged < NS_PER_S;

    log_at(recent ? LOG_DEBUG : LOG_WARNING, "uid %u: %s: %s", user->account.uid, what, text);
    if (!recent)
        user->last_logged = now;
}

void users_apply_limits(struct daemon *daemon)
{
    struct user *user;

    LIST_FOREACH(user, &daemon->users, link)
        user->account.bytes_max = daemon->config.max_shared_memory;
}

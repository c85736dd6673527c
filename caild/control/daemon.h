/* The control plane's state. It belongs to the thread that runs the libevent loop. */
#pragma once

#include <event2/event.h>
#include <jansson.h>
#include <sys/queue.h>

#include "caild/config/config.h"
#include "caild/engine/worker.h"
#include "proto/shm/counters.h"

enum daemon_state {
    DAEMON_SERVING,
    DAEMON_DRAINING,
    DAEMON_STOPPING
};

struct totals {
    struct counters departed; /* of clients that have gone */
    uint64_t accepted, refused;
    uint64_t formed;
    uint64_t stopped[CAIL_CAUSE_COUNT];
};

struct history {
    json_t *summaries; /* the oldest first */
    size_t file_lines; /* this and the next: as this daemon has written them */
    off_t file_bytes;
    bool failing; /* to write the file */
};

/* What the command line adds to the configuration. */
struct invocation {
    const char *config_path; /* NULL for the default */
    const char *socket;      /* NULL to take the configuration's */
    unsigned idle_exit_s;    /* 0 to stay */
};

struct daemon {
    struct invocation invocation;
    struct config config;
    enum daemon_state state;
    int exit_status;
    uint64_t started;
    char host[64];
    struct signed_address addr; /* for no user in particular */

    struct event_base *base;
    struct listener *listener;
    struct event *signals[3];
    struct event *news, *watchdog, *idle_exit, *stop_poll;
    int news_fd; /* workers and the GPU thread write it when there is something to follow up */
    uint64_t stop_deadline;

    struct gpus *gpus;
    struct network *network; /* belongs to workers[0] */
    struct crew crew;
    struct worker *workers;
    size_t worker_count, next_worker;

    LIST_HEAD(, user) users;
    LIST_HEAD(, client) clients;
    LIST_HEAD(, retired_socket) retired_sockets;
    LIST_HEAD(, group) groups;
    TAILQ_HEAD(, job) jobs;
    void *forming; /* a tsearch() tree of the groups that members can still join */
    uint64_t last_client_id;
    struct totals totals;
    struct history history;
};

/* -EINVAL if the configuration is at fault. After a failure, too, call daemon_done(). */
int daemon_init(struct daemon *daemon, const struct invocation *invocation,
                const struct config *config, struct error *err);
void daemon_done(struct daemon *daemon);

/* Serve until told to stop, and return the exit status. */
int daemon_run(struct daemon *daemon);

/* drain.c: send running groups native and take no new ones, or take them again. */
void daemon_drain(struct daemon *daemon);
void daemon_resume(struct daemon *daemon);
/* Take over the drain of an earlier daemon, or spare the next one this daemon's. */
void daemon_restore_drain(struct daemon *daemon);
void daemon_forget_drain(struct daemon *daemon);
/* Since when a drain is kept for the next daemon. -ENOENT for none, or another errno value. */
int daemon_kept_drain(const struct daemon *daemon, time_t *ret_since);

/* reload.c: lay the command line over @config; hand the daemon's config to its parts. */
void invocation_override(const struct invocation *invocation, struct config *config);
void daemon_apply_settings(struct daemon *daemon);

/* What a restart would read, and whether this node could start with it. See config_load(). */
int daemon_read_config(const struct daemon *daemon, FILE *problems, struct config *ret_config);
int daemon_check_restart(const struct daemon *daemon, const struct config *config, FILE *problems);

/* Read the configuration again. See config_load() and config_reload(). */
int daemon_reload(struct daemon *daemon, FILE *problems,
                  void (*on_held)(void *arg, const char *key), void *arg);

/* A connection has come or gone. */
void daemon_restart_idle_timer(struct daemon *daemon);

/* A connection to the daemon's socket: a rank, once it has said HELLO, or else cailctl. */
#pragma once

#include "caild/control/user.h"

#define NO_DESCRIPTOR_TEXT "caild has no free descriptor; raise LimitNOFILE= in caild.service"

struct job;
struct membership;

/* How long the other ranks of this node have waited for a process, in offloaded calls. */
struct caused_wait {
    uint64_t mean_ns;
    uint64_t slowest_ns; /* as scripts know it: the sum in assisted calls, the mean in others */
};

struct client {
    LIST_ENTRY(client) link; /* while it is connected */
    struct daemon *daemon;
    struct user *user;
    pid_t pid;
    /* The connection's, and one for each membership: a pipeline may outlive a dead rank. */
    unsigned references;

    int socket; /* -1 once it has gone */
    struct event *event;
    enum message_kind deferred; /* the request that still awaits its reply, or 0 */
    bool was_sent_fds;
    bool unreachable; /* a reply could not be sent, though it had not hung up */

    uint64_t id; /* 0 before HELLO */
    struct job_name job_name;
    struct job *job; /* from HELLO until it has gone */
    LIST_ENTRY(client) job_link;
    struct message_fds memfds;
    int doorbell;
    struct client_memory memory;
    struct worker *worker; /* for the one-node groups that it leads */

    struct membership **control_blocks; /* by index */
    size_t control_block_capacity;
    /* A process is named by its rank in its largest group, which is usually the world. */
    uint32_t rank, largest_group;
    struct caused_wait caused_wait; /* in groups that are over */
};

/* Both take @fd. */
void client_accept(struct daemon *daemon, int fd);
void client_turn_away(struct daemon *daemon, int fd, int status, const char *text);

/* @reply is from message_init(). A client that does not read its replies is disconnected soon. */
void client_reply(struct client *client, struct message *reply, const struct message_fds *fds);
void client_reply_status(struct client *client, enum message_kind kind, int status,
                         const struct error *err);

void client_unref(struct client *client);

/* Answer the exports that have their verdict. */
void clients_follow_up(struct daemon *daemon);

/* Act now on hang-ups that are waiting their turn, so that a report is exact. */
void clients_reap(struct daemon *daemon);

void clients_close_all(struct daemon *daemon);

/* command.c: run a request of cailctl. Always replies. */
void command_run(struct client *client, const char *text);

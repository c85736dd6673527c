#include "caild/control/client.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "caild/control/group.h"
#include "caild/control/job.h"
#include "caild/control/report.h"
#include "caild/control/socket.h"

/* Past max_connections, so that cailctl still works and a rank can be told of the limit. */
#define SPARE_SOCKETS 64
#define MESSAGES_PER_TURN 16

void client_turn_away(struct daemon *daemon, int fd, int status, const char *text)
{
    struct message reply;

    message_init(&reply, MESSAGE_HELLO);
    reply.status = status;
    snprintf(reply.text, sizeof(reply.text), "%s", text);
    message_send(fd, &reply, NULL);
    close(fd);
    daemon->totals.refused++;
}

static bool has_hung_up(const struct client *client)
{
    struct pollfd state = { .fd = client->socket, .events = POLLRDHUP };
    return poll(&state, 1, 0) > 0;
}

void client_reply(struct client *client, struct message *reply, const struct message_fds *fds)
{
    client->deferred = 0;
    client->was_sent_fds |= fds != NULL;
    int r = message_send(client->socket, reply, fds);
    if (r == 0 || has_hung_up(client))
        return;

    struct error err;
    error_format(&err, "cannot reply to pid %d: %s", client->pid, strerror(-r));
    user_warn(client->user, "disconnected a client", err.text);
    client->unreachable = true;
    /* Closing here could free what the caller is using; this comes back as a hang-up. */
    shutdown(client->socket, SHUT_RD);
}

void client_reply_status(struct client *client, enum message_kind kind, int status,
                         const struct error *err)
{
    struct message reply;

    message_init(&reply, kind);
    reply.status = status;
    if (status < 0)
        snprintf(reply.text, sizeof(reply.text), "%s", err->text);
    client_reply(client, &reply, NULL);
}

void client_unref(struct client *client)
{
    if (--client->references > 0)
        return;
    client_memory_done(&client->memory);
    if (client->doorbell >= 0)
        close(client->doorbell);
    user_unref(client->user);
    free((void *)client->control_blocks);
    free(client);
}

/* The other ranks take @dead at its word, so it is false if only the connection ends. */
static void client_close(struct client *client, bool dead)
{
    struct daemon *daemon = client->daemon;
    int socket = client->socket;

    LIST_REMOVE(client, link);
    event_free(client->event);
    client->socket = -1;
    client->deferred = 0;
    message_fds_close(&client->memfds);

    if (client->id != 0) {
        struct segment_header *header = segment_header(&client->memory.shared.segment);
        counters_add(&daemon->totals.departed, header->counters);
        job_remove_client(client);
        groups_lose_client(client);
        if (dead)
            header->gone = true;
        client->user->connections--;
    }
    /* Last, since a rank takes a hang-up to mean that nothing more is written to its buffers. */
    socket_retire(daemon, client->user, socket, client->was_sent_fds);
    client_unref(client);
    daemon_restart_idle_timer(daemon);
}

static int connection_limit(const struct daemon *daemon, const struct user *user, struct error *err)
{
    return error_set(err, -EDQUOT,
                     "uid %u has reached max_connections (%" PRIu64 "); raise it in cail.conf",
                     user->account.uid, daemon->config.max_connections);
}

static struct job_name printable(struct job_name name)
{
    text_sanitize(name.label, sizeof(name.label));
    text_sanitize(name.slurm_job, sizeof(name.slurm_job));
    text_sanitize(name.slurm_step, sizeof(name.slurm_step));
    return name;
}

static int admit(struct client *client, const struct message *hello, const struct message_fds *fds,
                 struct error *err)
{
    struct daemon *daemon = client->daemon;

    if (hello->hello.segment_version != SEGMENT_VERSION)
        return error_set(err, -EPROTO,
                         "the daemon has ring version %u and this program %u; install the same "
                         "CAIL release for both and restart caild",
                         SEGMENT_VERSION, hello->hello.segment_version);
    if (daemon->state != DAEMON_SERVING)
        return groups_refusal(daemon, err);
    if (client->user->connections >= daemon->config.max_connections)
        return connection_limit(daemon, client->user, err);
    if (fds->count != 2)
        return error_set(err, -EINVAL, "HELLO must carry two memfds");

    int r = shared_memory_map(&client->memory.shared, fds->fd[0], fds->fd[1], err);
    if (r < 0)
        return r;
    client->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (client->doorbell < 0)
        return error_set(err, -EDQUOT, NO_DESCRIPTOR_TEXT);
    client->memory.gpu = gpu_client_new(daemon->gpus, client->user->account.uid, client->pid);
    client->job_name = printable(hello->hello.job);
    if (!client->memory.gpu || job_add_client(client) < 0)
        return error_set(err, -ENOMEM, "caild is out of memory");
    return 0;
}

static int welcome(struct client *client, const struct message *hello, struct message_fds *fds,
                   struct error *err)
{
    struct daemon *daemon = client->daemon;
    struct message reply;

    int r = admit(client, hello, fds, err);
    if (r < 0)
        return r;

    client->id = ++daemon->last_client_id;
    client->memfds = *fds;
    fds->count = 0;
    client->user->connections++;
    daemon->totals.accepted++;

    message_init(&reply, MESSAGE_HELLO);
    reply.welcome.client = client->id;
    reply.welcome.timeout_ms = (uint32_t)daemon->config.timeout_s * 1000;
    reply.welcome.processors = (uint32_t)sysconf(_SC_NPROCESSORS_ONLN);
    reply.welcome.tuning = daemon->config.tuning;
    network_signed_address(daemon->network, client->user->account.uid, &reply.welcome.addr);
    client_reply(client, &reply, &(struct message_fds){ { client->doorbell }, 1 });
    return 0;
}

void clients_follow_up(struct daemon *daemon)
{
    struct client *client;
    struct error err;

    LIST_FOREACH(client, &daemon->clients, link) {
        int r = client->deferred == MESSAGE_EXPORT
                    ? gpu_client_export_verdict(client->memory.gpu, &err)
                    : -EINPROGRESS;
        if (r != -EINPROGRESS)
            client_reply_status(client, MESSAGE_EXPORT, r, &err);
    }
}

static void tell_address(struct client *client)
{
    struct message reply;

    message_init(&reply, MESSAGE_ADDRESS);
    network_signed_address(client->daemon->network, client->user->account.uid, &reply.address);
    client_reply(client, &reply, NULL);
}

/* The client gets no share in the writing end, and so cannot make a worker block on it. */
static int open_notices(struct client *client, struct error *err)
{
    struct message reply;
    int ends[2];

    if (client->memory.notices > 0)
        return error_set(err, -EBADMSG, "it asked twice for notices");
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0) {
        client_reply_status(client, MESSAGE_NOTICES, -EDQUOT,
                            &(struct error){ NO_DESCRIPTOR_TEXT });
        return 0;
    }
    client->memory.notices = ends[1];
    message_init(&reply, MESSAGE_NOTICES);
    client_reply(client, &reply, &(struct message_fds){ { ends[0] }, 1 });
    close(ends[0]);
    return 0;
}

static void take_export(struct client *client, const struct message *request,
                        struct message_fds *fds)
{
    struct segment_header *header = segment_header(&client->memory.shared.segment);
    struct error err;

    int r =
        gpu_client_export(client->memory.gpu, &request->export, fds, header->device_users, &err);
    if (r < 0)
        client_reply_status(client, MESSAGE_EXPORT, r, &err);
    else
        client->deferred = MESSAGE_EXPORT; /* until clients_follow_up() */
}

/* A failure ends the connection; a refusal that the client can live with is a reply. */
static int handle(struct client *client, const struct message *request, struct message_fds *fds,
                  struct error *err)
{
    /* What has no reply may come at any time. */
    if (request->kind != MESSAGE_LEAVE && request->kind != MESSAGE_RELEASE &&
        (client->deferred != 0 || socket_is_unread(client->socket)))
        return error_set(err, -EBADMSG, "a request came before the last reply was read");
    if (client->id == 0 && request->kind == MESSAGE_HELLO)
        return welcome(client, request, fds, err);
    if (client->id == 0 && request->kind == MESSAGE_COMMAND) {
        command_run(client, request->text);
        return 0;
    }
    if (client->id == 0)
        return error_set(err, -EBADMSG, "a request came before HELLO");

    switch (request->kind) {
    case MESSAGE_JOIN:
        client_reply_status(client, MESSAGE_JOIN, group_join(client, request, err), err);
        return 0;
    case MESSAGE_OPEN:
    case MESSAGE_LOCAL_PEER:
    case MESSAGE_LEAVE:
        return group_serve(client, request, err);
    case MESSAGE_RELEASE:
        client_memory_refund_holes(
            &client->memory, client->memfds.fd[1],
            (struct extent){ request->release.offset, request->release.bytes });
        return 0;
    case MESSAGE_ADDRESS:
        tell_address(client);
        return 0;
    case MESSAGE_NOTICES:
        return open_notices(client, err);
    case MESSAGE_EXPORT:
        take_export(client, request, fds);
        return 0;
    default:
        return error_set(err, -EBADMSG, "unknown request %u", request->kind);
    }
}

/* 1 after a message, 0 if none was waiting, negative if the client has been closed. */
static int serve_one(struct client *client)
{
    struct message request;
    struct message_fds fds;
    struct error err;

    int r = message_receive(client->socket, &request, &fds);
    if (r == -EAGAIN)
        return 0;
    if (r == 0)
        r = handle(client, &request, &fds, &err);
    else if (r == -EPROTO)
        error_format(&err,
                     "it speaks socket protocol %u, not %u; install the same CAIL release for both",
                     request.version, MESSAGE_VERSION);
    else if (r == -EMFILE)
        r = error_set(&err, -EDQUOT, NO_DESCRIPTOR_TEXT);
    else
        error_format(&err, "it sent something that is not a CAIL message");
    message_fds_close(&fds);
    if (r == 0)
        return 1;

    if (r != -ECONNRESET) {
        client_reply_status(client, MESSAGE_HELLO, r, &err);
        client->daemon->totals.refused++;
        if (r != -ESHUTDOWN)
            user_warn(client->user, "refused a client", err.text);
    }
    client_close(client, !client->unreachable);
    return -ECONNRESET;
}

static void on_readable(evutil_socket_t fd, short what, void *client)
{
    (void)fd, (void)what;
    for (int i = 0; i < MESSAGES_PER_TURN && serve_one(client) > 0; i++)
        continue;
}

static int client_new(struct daemon *daemon, int fd, struct error *err)
{
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) < 0)
        return error_set(err, -EPERM, "cannot identify the client: %m");
    users_forget_idle(daemon, clock_now());
    struct user *user = user_find(daemon, peer.uid);
    if (user && user->sockets >= daemon->config.max_connections + SPARE_SOCKETS)
        return connection_limit(daemon, user, err);

    struct client *client = user ? malloc(sizeof(*client)) : NULL;
    struct event *event = event_new(daemon->base, fd, EV_READ | EV_PERSIST, on_readable, client);
    if (!client || !event || event_add(event, NULL) < 0) {
        if (event)
            event_free(event);
        free(client);
        return error_set(err, -ENOMEM, "caild is out of memory");
    }
    *client = (struct client){ .daemon = daemon,
                               .user = user,
                               .pid = peer.pid,
                               .references = 1,
                               .socket = fd,
                               .event = event,
                               .doorbell = -1,
                               .memory.account = &user->account };
    user->references++;
    user->sockets++;
    LIST_INSERT_HEAD(&daemon->clients, client, link);
    daemon_restart_idle_timer(daemon);
    return 0;
}

void client_accept(struct daemon *daemon, int fd)
{
    struct error err;

    int r = client_new(daemon, fd, &err);
    if (r < 0)
        client_turn_away(daemon, fd, r, err.text);
}

void clients_reap(struct daemon *daemon)
{
    for (struct client *next, *client = LIST_FIRST(&daemon->clients); client; client = next) {
        next = LIST_NEXT(client, link);
        if (client->id != 0 && has_hung_up(client))
            while (serve_one(client) > 0)
                continue;
    }
}

void clients_close_all(struct daemon *daemon)
{
    for (struct client *next, *client = LIST_FIRST(&daemon->clients); client; client = next) {
        next = LIST_NEXT(client, link);
        client_close(client, false);
    }
    sockets_close_retired(daemon);
}

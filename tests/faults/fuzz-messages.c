/*
 * Whatever arrives on its socket, the daemon's replies are well formed, and it holds nothing once
 * its clients have gone. The workers' threads are stopped, and their turns are taken here.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "caild/control/group.h"
#include "caild/control/socket.h"
#include "tests/faults/fuzz.h"

#define CLIENTS 3
#define RANKS_MAX 4
#define ACTIONS_MAX 32
#define CONFIG_PATH "fuzz-messages.conf"

static struct daemon server;
static struct user_process {
    int socket;
    uint64_t id;
    struct message_fds memfds;
    struct mapping segment;
} processes[CLIENTS];

static int make_memfd(size_t bytes)
{
    int fd = memfd_create("fuzz", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    check(fd >= 0 && ftruncate(fd, (off_t)bytes) == 0 &&
              fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0,
          "%m");
    return fd;
}

static void start_daemon(void)
{
    struct invocation invocation = { .config_path = CONFIG_PATH, .socket = "fuzz-messages.sock" };
    FILE *file = fopen(CONFIG_PATH, "we");
    struct config config;
    struct error err;

    check(file, "%m");
    fputs("[daemon]\nworkers = 2\nlog_level = error\n[limits]\nmax_groups = 6\n", file);
    fclose(file);
    unsetenv("NOTIFY_SOCKET");
    check(config_load(CONFIG_PATH, stderr, &config) == 0, "see above");
    check(daemon_init(&server, &invocation, &config, &err) == 0, "%s", err.text);
    for (size_t i = 0; i < server.worker_count; i++)
        worker_stop(&server.workers[i]);
    for (struct user_process *process = processes; process < processes + CLIENTS; process++) {
        *process = (struct user_process){
            .socket = -1, .memfds = { { make_memfd(SEGMENT_BYTES_MIN), make_memfd(MIB) }, 2 }
        };
        check(mapping_init(&process->segment, process->memfds.fd[0],
                           (struct extent){ 0, SEGMENT_BYTES_MIN }, &err) == 0,
              "%s", err.text);
    }
}

static void hang_up(struct user_process *process)
{
    if (process->socket >= 0)
        close(process->socket);
    process->socket = -1;
}

static void read_replies(struct user_process *process)
{
    struct message reply;
    struct message_fds fds;
    int r;

    while ((r = message_receive(process->socket, &reply, &fds)) == 0) {
        check(reply.status == 0 || (reply.status < 0 && *reply.text), "status %d", reply.status);
        if (reply.kind == MESSAGE_HELLO && reply.status == 0)
            process->id = reply.welcome.client;
        message_fds_close(&fds);
    }
    check(r == -EAGAIN || r == -ECONNRESET, "%s", strerror(-r));
    if (r == -ECONNRESET)
        hang_up(process);
}

static void take_turn(void)
{
    event_base_loop(server.base, EVLOOP_NONBLOCK);
    for (size_t i = 0; i < server.worker_count; i++)
        engine_poll(&server.workers[i].engine, clock_now());
    for (struct user_process *process = processes; process < processes + CLIENTS; process++)
        if (process->socket >= 0)
            read_replies(process);
}

static void take_join(struct user_process *process, struct input *input, struct message *message)
{
    struct signed_address addrs[2] = { server.addr, { .node = 1 } };
    uint32_t size = 1 + take_below(input, RANKS_MAX), nodes = 1 + (take_below(input, 8) == 7);
    char *rank_map = process->segment.base + SEGMENT_STAGING;
    uint16_t node_of[RANKS_MAX] = { 0 };

    node_of[size - 1] = (uint16_t)(nodes - 1);
    memcpy(mempcpy(rank_map, addrs, nodes * sizeof(*addrs)), node_of, sizeof(node_of));
    take_damage(input, rank_map, rank_map_source_bytes(size, nodes));
    message->join.group = take_below(input, 3);
    message->join.rank_map = SEGMENT_STAGING;
    message->join.rank = take_below(input, size);
    message->join.size = size;
    message->join.nodes = nodes;
}

static void take_message(struct user_process *process, struct input *input, struct message *message)
{
    static const char *const commands[] = { "status",  "stats",       "jobs",  "stalls",
                                            "peers",   "reload",      "drain", "resume",
                                            "history", "history 1.0", "config" };

    message_init(message, MESSAGE_HELLO + take_below(input, MESSAGE_NOTICES));
    message->control = take_below(input, 4);
    if (message->kind == MESSAGE_HELLO)
        message->hello.segment_version = SEGMENT_VERSION;
    else if (message->kind == MESSAGE_JOIN)
        take_join(process, input, message);
    else if (message->kind == MESSAGE_LOCAL_PEER)
        message->local_peer.client = processes[take_below(input, CLIENTS)].id;
    else if (message->kind == MESSAGE_COMMAND)
        snprintf(message->text, sizeof(message->text), "%s",
                 commands[take_below(input, sizeof(commands) / sizeof(*commands))]);
    take_damage(input, message, sizeof(*message));
}

static void act(struct input *input)
{
    struct user_process *process = &processes[take_below(input, CLIENTS)];
    struct message_fds fds = process->memfds;
    struct message message;
    int pair[2];

    if (process->socket < 0) {
        check(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) == 0, "%m");
        process->socket = pair[0];
        client_accept(&server, pair[1]);
    }
    take_message(process, input, &message);
    switch (take_below(input, 16)) {
    case 15:
        hang_up(process);
        break;
    case 14:
        send(process->socket, &message, take_below(input, 256), MSG_NOSIGNAL);
        break;
    case 13: /* What reports read. */
        take_damage(input, segment_header(&process->segment), sizeof(struct segment_header));
        take_damage(input, segment_control_block(&process->segment, message.control % 4),
                    sizeof(struct control_block));
        break;
    case 12:
        fds = (struct message_fds){ { fds.fd[1], fds.fd[0] }, take_below(input, 3) };
        message_send(process->socket, &message, &fds);
        break;
    default:
        message_send(process->socket, &message, message.kind == MESSAGE_HELLO ? &fds : NULL);
    }
    if (take_below(input, 4) < 3)
        take_turn();
}

static size_t count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    size_t count = 0;

    check(folder, "%m");
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct input input = { data, bytes };

    if (!server.base)
        start_daemon();
    size_t descriptors = count_descriptors();
    for (int i = 0; i < ACTIONS_MAX && input.left > 0; i++)
        act(&input);

    for (struct user_process *process = processes; process < processes + CLIENTS; process++)
        hang_up(process);
    const struct user *user = LIST_FIRST(&server.users);
    for (int turns = 0; user && user->references > 0; turns++) {
        check(turns < 100, "the user still holds something");
        take_turn();
        sockets_close_retired(&server);
    }
    check(!user || user->account.bytes + user->sockets + user->connections + user->memberships == 0,
          "something still counts against the user");
    check(LIST_EMPTY(&server.clients) && LIST_EMPTY(&server.groups) && !server.forming,
          "left over");
    check(count_descriptors() <= descriptors, "a descriptor has leaked");
    daemon_resume(&server);
    for (struct user_process *process = processes; process < processes + CLIENTS; process++)
        memset(process->segment.base, 0, SEGMENT_CONTROL_BLOCKS + 4 * sizeof(struct control_block));
    return 0;
}

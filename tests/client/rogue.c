#include "tests/client/rogue.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "tests/client/require.h"

struct rogue rogue_dial(const struct node *node, uid_t uid)
{
    bool may_switch = geteuid() == 0;
    struct error err;

    require(!may_switch || seteuid(uid) == 0);
    struct rogue rogue = { .socket = socket_connect(node->socket, &err), .doorbell = -1 };
    require(!may_switch || seteuid(0) == 0);
    require(rogue.socket >= 0);
    return rogue;
}

void rogue_hang_up(struct rogue *rogue)
{
    close(rogue->socket);
    if (rogue->doorbell >= 0)
        close(rogue->doorbell);
    message_fds_close(&rogue->memfds);
    mapping_done(&rogue->segment);
    mapping_done(&rogue->heap);
}

int memfd_with(size_t bytes, int seals)
{
    int fd = memfd_create("rogue", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    require(fd >= 0 && ftruncate(fd, (off_t)bytes) == 0 && fcntl(fd, F_ADD_SEALS, seals) == 0);
    return fd;
}

void rogue_make_memory(struct rogue *rogue)
{
    const int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
    struct error err;

    rogue->memfds = (struct message_fds){
        { memfd_with(SEGMENT_BYTES_MIN, seals), memfd_with(ROGUE_HEAP_BYTES, seals) }, 2
    };
    require_ok(mapping_init(&rogue->segment, rogue->memfds.fd[0],
                            (struct extent){ 0, SEGMENT_BYTES_MIN }, &err));
    require_ok(mapping_init(&rogue->heap, rogue->memfds.fd[1],
                            (struct extent){ 0, ROGUE_HEAP_BYTES }, &err));
}

int rogue_call(struct rogue *rogue, const struct message *request, const struct message_fds *fds)
{
    struct message_fds received;
    struct error err;

    rogue->reply = *request;
    require_ok(message_call(rogue->socket, &rogue->reply, fds, &received, PATIENCE_NS, &err));
    require(rogue->reply.status == 0 || received.count == 0);
    if (request->kind == MESSAGE_HELLO && received.count == 1)
        rogue->doorbell = received.fd[0];
    else
        message_fds_close(&received);
    return rogue->reply.status;
}

int rogue_ask(struct rogue *rogue, enum message_kind kind, uint32_t control)
{
    struct message request;

    message_init(&request, kind);
    request.control = control;
    return rogue_call(rogue, &request, NULL);
}

int rogue_command(struct rogue *rogue, const char *command)
{
    struct message request;

    message_init(&request, MESSAGE_COMMAND);
    snprintf(request.text, sizeof(request.text), "%s", command);
    return rogue_call(rogue, &request, NULL);
}

int rogue_hello(struct rogue *rogue, uint32_t segment_version)
{
    struct message request;

    message_init(&request, MESSAGE_HELLO);
    request.hello.segment_version = segment_version;
    /* Not terminated, and not text. */
    memset(&request.hello.job, 0x9b, sizeof(request.hello.job));
    int r = rogue_call(rogue, &request, &rogue->memfds);
    rogue->id = rogue->reply.welcome.client;
    rogue->addr = rogue->reply.welcome.addr;
    return r;
}

struct rogue rogue_connect(const struct node *node, uid_t uid)
{
    struct rogue rogue = rogue_dial(node, uid);

    rogue_make_memory(&rogue);
    require_ok(rogue_hello(&rogue, SEGMENT_VERSION));
    return rogue;
}

struct message rogue_prepare_join(struct rogue *rogue, uint64_t group, uint32_t rank,
                                  const char *node_of, const struct signed_address *addrs)
{
    struct message request;
    uint32_t nodes = strchr(node_of, '1') ? 2 : 1;
    uint16_t *at = mempcpy(rogue->segment.base + SEGMENT_STAGING, addrs,
                           nodes * sizeof(struct signed_address));

    message_init(&request, MESSAGE_JOIN);
    request.join.group = group;
    request.join.rank_map = SEGMENT_STAGING;
    request.join.rank = rank;
    request.join.nodes = nodes;
    for (; node_of[request.join.size]; request.join.size++)
        *at++ = (uint16_t)(node_of[request.join.size] - '0');
    return request;
}

int rogue_join(struct rogue *rogue, uint64_t group, uint32_t rank, uint32_t size, uint32_t control)
{
    char node_of[16] = "";

    memset(node_of, '0', size);
    struct message request = rogue_prepare_join(rogue, group, rank, node_of, &rogue->addr);
    request.control = control;
    return rogue_call(rogue, &request, NULL);
}

void rogue_sit_alone(struct rogue *rogue)
{
    require_ok(rogue_join(rogue, rogue->id, 0, 1, 0));
    require_ok(rogue_ask(rogue, MESSAGE_OPEN, 0));
}

void rogue_post(struct rogue *rogue, const struct descriptor *piece)
{
    ring_post(segment_control_block(&rogue->segment, 0), &rogue->tail, piece);
    eventfd_write(rogue->doorbell, 1);
}

uint64_t rogue_progress(const struct rogue *rogue)
{
    return segment_control_block(&rogue->segment, 0)->progress;
}

bool rogue_is_cut_off(const struct rogue *rogue)
{
    return poll(&(struct pollfd){ .fd = rogue->socket, .events = POLLRDHUP }, 1, 0) > 0;
}

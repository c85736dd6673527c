/* cail_group_join(): rank 0 listens at the group's name, and serves the formation's allgathers. */
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "libcail-client/failure.h"
#include "proto/clock.h"
#include "proto/message.h"
#include "proto/process.h"
#include "proto/sizes.h"

#define NAME_BYTES 64
#define RETRY_US 5000
/* A connection that says nothing holds up the others for this long. A rank connects again. */
#define GREETING_NS NS_PER_S

struct greeting {
    char name[NAME_BYTES];
    int32_t rank, size;
};

struct rendezvous {
    struct greeting own;
    struct sockaddr_storage address;
    socklen_t address_bytes;
    uint64_t timeout_ns;
    int *sockets; /* by the rank at the other end; 0 for none */
};

static int await(int socket, short events, uint64_t deadline)
{
    for (uint64_t now; (now = clock_now()) < deadline;) {
        const int milliseconds = (int)min_size((deadline - now) / NS_PER_MS + 1, 1000);
        if (poll(&(struct pollfd){ socket, events, 0 }, 1, milliseconds) > 0)
            return 0;
    }
    return -ETIMEDOUT;
}

/* Receive for POLLIN, and send for POLLOUT. */
static int transfer(int socket, short direction, void *data, size_t bytes, uint64_t deadline)
{
    for (char *at = data, *end = at + bytes; at < end;) {
        if (await(socket, direction, deadline) < 0)
            return -ETIMEDOUT;
        ssize_t done = direction == POLLIN
                           ? recv(socket, at, (size_t)(end - at), MSG_DONTWAIT)
                           : send(socket, at, (size_t)(end - at), MSG_DONTWAIT | MSG_NOSIGNAL);
        if (done == 0 || (done < 0 && errno != EAGAIN && errno != EINTR))
            return -ECONNRESET;
        at += done > 0 ? done : 0;
    }
    return 0;
}

static int resolve(struct rendezvous *meeting, const char *place)
{
    const char *colon = strrchr(place, ':');
    const int bracket = *place == '[';
    char host[NI_MAXHOST];
    struct addrinfo *found;

    if (!colon || colon - place <= 2L * bracket)
        return fail(-EINVAL, "a group's name needs HOST:PORT after its @, not \"%s\"", place);
    snprintf(host, sizeof(host), "%.*s", (int)(colon - place) - 2 * bracket, place + bracket);
    int r = getaddrinfo(host, colon + 1, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);
    if (r != 0)
        return fail(-EINVAL, "cannot find %s: %s", place, gai_strerror(r));
    meeting->address_bytes = found->ai_addrlen;
    memcpy(&meeting->address, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return 0;
}

/* An abstract socket ends with its process, so a job that was killed leaves nothing behind. */
static int parse(struct rendezvous *meeting, const char *name)
{
    const size_t length = strcspn(name, "@");
    struct sockaddr_un local = { .sun_family = AF_UNIX };

    if (length == 0 || length >= NAME_BYTES)
        return fail(-EINVAL, "a group's name has 1 to %d bytes before any @", NAME_BYTES - 1);
    memcpy(meeting->own.name, name, length);
    if (name[length] == '@')
        return resolve(meeting, name + length + 1);
    snprintf(local.sun_path + 1, sizeof(local.sun_path) - 1, "cail-%u-%s", geteuid(),
             meeting->own.name);
    meeting->address_bytes = sizeof(local);
    memcpy(&meeting->address, &local, sizeof(local));
    return 0;
}

/* Accepted sockets inherit the options. */
static int open_socket(const struct rendezvous *meeting)
{
    const int on = 1;
    int fd = fd_above_stdio(
        socket(meeting->address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

    if (fd < 0)
        return fail(-errno, "cannot create a socket: %m; check \"ulimit -n\"");
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    return fd;
}

/* Anyone can use an abstract socket. */
static bool is_another_user(const struct rendezvous *meeting, int socket)
{
    struct ucred peer;

    return meeting->address.ss_family == AF_UNIX &&
           (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) < 0 ||
            peer.uid != geteuid());
}

/* 1 if @socket is a new rank's, 0 if it is a stranger's. */
static int admit(struct rendezvous *meeting, int socket)
{
    const uint64_t deadline = clock_now() + GREETING_NS;
    struct greeting guest;

    if (is_another_user(meeting, socket) ||
        transfer(socket, POLLIN, &guest, sizeof(guest), deadline) < 0 ||
        memcmp(guest.name, meeting->own.name, NAME_BYTES) != 0)
        return 0;

    bool fits = guest.size == meeting->own.size && guest.rank > 0 && guest.rank < guest.size &&
                meeting->sockets[guest.rank] == 0;
    transfer(socket, POLLOUT, &(char){ (char)fits }, 1, clock_now() + GREETING_NS);
    if (!fits)
        return fail(-EINVAL,
                    "a process joined \"%s\" as rank %d of %d, but the group has %d ranks, each "
                    "of which joins once",
                    meeting->own.name, guest.rank, guest.size, meeting->own.size);
    meeting->sockets[guest.rank] = socket;
    return 1;
}

static int first_absent(const struct rendezvous *meeting)
{
    int rank = 1;

    while (meeting->sockets[rank] != 0)
        rank++;
    return rank;
}

static int host(struct rendezvous *meeting, uint64_t deadline)
{
    int listener = open_socket(meeting), r = 0;

    if (listener < 0)
        return listener;
    if (bind(listener, (struct sockaddr *)&meeting->address, meeting->address_bytes) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        r = fail(-errno, "rank 0 cannot listen for \"%s\": %m; choose another name or address",
                 meeting->own.name);
    for (int present = 1; r >= 0 && present < meeting->own.size; present += r) {
        int guest = -1;

        r = 0;
        if (await(listener, POLLIN, deadline) < 0)
            r = fail(-ETIMEDOUT, "rank %d has not joined \"%s\" in time", first_absent(meeting),
                     meeting->own.name);
        else if ((guest = fd_above_stdio(accept4(listener, NULL, NULL, SOCK_CLOEXEC))) >= 0)
            r = admit(meeting, guest);
        else if (errno == EMFILE || errno == ENFILE)
            r = fail(-EMFILE, "rank 0 needs a descriptor for each rank; raise \"ulimit -n\"");
        if (guest >= 0 && r <= 0)
            close(guest);
    }
    close(listener);
    return r < 0 ? r : 0;
}

/* TCP can connect a socket to itself, which then reads its own greeting as the answer. */
static bool greet(struct rendezvous *meeting, int socket, uint64_t deadline, char *ret_answer)
{
    return (connect(socket, (struct sockaddr *)&meeting->address, meeting->address_bytes) == 0 ||
            errno == EINPROGRESS) &&
           !is_another_user(meeting, socket) &&
           transfer(socket, POLLOUT, &meeting->own, sizeof(meeting->own), deadline) == 0 &&
           transfer(socket, POLLIN, ret_answer, 1, deadline) == 0 &&
           (*ret_answer == false || *ret_answer == true);
}

static int visit(struct rendezvous *meeting, uint64_t deadline)
{
    for (; clock_now() < deadline; usleep(RETRY_US)) {
        int socket = open_socket(meeting);
        char fits;

        if (socket < 0)
            return socket;
        if (greet(meeting, socket, deadline, &fits)) {
            meeting->sockets[0] = socket;
            return fits ? 0
                        : fail(-EINVAL, "\"%s\" has a rank %d already, or its size is not %d",
                               meeting->own.name, meeting->own.rank, meeting->own.size);
        }
        close(socket);
    }
    return fail(-ETIMEDOUT, "rank 0 has not joined \"%s\" in time", meeting->own.name);
}

static int allgather(const void *mine, void *all, size_t bytes, void *arg)
{
    const struct rendezvous *meeting = arg;
    const uint64_t deadline = clock_now() + meeting->timeout_ns;
    const size_t size = (size_t)meeting->own.size;
    const int *sockets = meeting->sockets;
    int r = 0;

    if (meeting->own.rank > 0)
        return transfer(sockets[0], POLLOUT, (void *)mine, bytes, deadline)
                   ?: transfer(sockets[0], POLLIN, all, size * bytes, deadline);
    memmove(all, mine, bytes);
    for (size_t rank = 1; r == 0 && rank < size; rank++)
        r = transfer(sockets[rank], POLLIN, (char *)all + rank * bytes, bytes, deadline);
    for (size_t rank = 1; r == 0 && rank < size; rank++)
        r = transfer(sockets[rank], POLLOUT, all, size * bytes, deadline);
    return r;
}

int cail_group_join(struct cail_client *client, const char *name, int rank, int size,
                    unsigned timeout_ms, struct cail_group **ret_group)
{
    struct rendezvous meeting = { .own = { .rank = rank, .size = size },
                                  .timeout_ns = timeout_ms * NS_PER_MS };
    const struct cail_group_spec spec = { rank, size, allgather, .arg = &meeting };
    const uint64_t deadline = clock_now() + meeting.timeout_ns;

    if (rank < 0 || rank >= size)
        return fail(-EINVAL, "a group needs a rank from 0 to size - 1");
    int r = parse(&meeting, name);
    if (r < 0)
        return r;
    meeting.sockets = calloc((size_t)size, sizeof(*meeting.sockets));
    if (!meeting.sockets)
        return fail(-ENOMEM, "out of memory");

    r = rank == 0 ? host(&meeting, deadline) : visit(&meeting, deadline);
    if (r == 0)
        r = cail_group_create(client, &spec, ret_group);
    for (int other = 0; other < size; other++)
        if (meeting.sockets[other] != 0)
            close(meeting.sockets[other]);
    free(meeting.sockets);
    return r;
}

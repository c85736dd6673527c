/* What the product's code gets in place of the system's. The linker's --wrap sends it here. */
#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "libcail-client/waiter.h"
#include "tests/faults/sim/world.h"

static struct executor real_executor;

int system_descriptor(const struct rank *rank)
{
    return (int)((rank->job - world.jobs) * RANKS_MAX + (rank - rank->job->ranks));
}

static struct rank *rank_at(int fd)
{
    return &world.jobs[fd / RANKS_MAX].ranks[fd % RANKS_MAX];
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    (void)clock;
    *now = (struct timespec){ (time_t)(world.now / NS_PER_S), (long)(world.now % NS_PER_S) };
    return 0;
}

int __wrap_sched_yield(void)
{
    rank_pause(soon() + 10 * NS_PER_MS, (struct wait){ .idle = true });
    return 0;
}

bool __wrap_waiter_pause(struct waiter *waiter, struct cail_group *group, void *word, uint32_t seen,
                         _Atomic uint32_t *sleepers)
{
    (void)group, (void)sleepers;
    if (waiter->began == 0)
        waiter->began = world.now;
    rank_pause(world.now + NAP_NS, (struct wait){ word, seen, true });
    waiter->now = world.now;
    return true;
}

/* Ranks are overtaken just before they touch each other's memory. */
static void preempt(void)
{
    if (world.acting && draw(2))
        rank_pause(soon() + (draw(8) == 0 ? 2 * NAP_NS : 0), (struct wait){ 0 });
}

void __real_host_run(const struct moves *moves);
void __real_copy_large(void *to, const void *from, size_t bytes);

void __wrap_host_run(const struct moves *moves)
{
    preempt();
    __real_host_run(moves);
}

void __wrap_copy_large(void *to, const void *from, size_t bytes)
{
    /* Not under the group's lock, which its requests hold while they stage. */
    if (world.acting && STAILQ_EMPTY(&world.acting->group.requests) && draw(4) == 0)
        preempt();
    __real_copy_large(to, from, bytes);
}

int __wrap_poll(struct pollfd *socket, nfds_t count, int timeout)
{
    (void)count, (void)timeout;
    return rank_at(socket->fd)->node->dead;
}

/* A daemon has no process here, and a rank's descriptor is only a number. */
int __wrap_getsockopt(int socket, int level, int name, void *value, socklen_t *length)
{
    (void)socket, (void)level, (void)name, (void)value, (void)length;
    errno = ENOTSOCK;
    return -1;
}

/* The wires have no descriptors. */
int __wrap_epoll_wait(int epoll, struct epoll_event *events, int count, int timeout)
{
    (void)epoll, (void)events, (void)count, (void)timeout;
    return 0;
}

/* Channels ring each other only about their addresses, which never change here. */
int __wrap_eventfd_write(int doorbell, eventfd_t value)
{
    (void)value;
    if (!world.acting)
        return 0;
    rank_at(doorbell)->rang = true;
    wake_node(rank_at(doorbell)->node);
    return 0;
}

/* Each simulated rank is a process of its own, and must not advance another's requests. */
void __wrap_pending_add(struct cail_group *group)
{
    (void)group;
}

void __wrap_pending_remove(struct cail_group *group)
{
    (void)group;
}

size_t __real_call_chunk_bytes(const struct call *call, const struct layout *layout);

/* Small chunks make a run quick. */
size_t __wrap_call_chunk_bytes(const struct call *call, const struct layout *layout)
{
    return world.chunk_bytes[call->collective] ?: __real_call_chunk_bytes(call, layout);
}

size_t __real_chunks_within(size_t bytes, size_t chunk_bytes);

/* Each rank cuts its pieces differently. */
size_t __wrap_chunks_within(size_t bytes, size_t chunk_bytes)
{
    return world.acting && draw(4) > 0 ? 1 + draw(3) : __real_chunks_within(bytes, chunk_bytes);
}

/* The rest of the world goes on while the node stands in the middle of its turn. */
static void freeze_if_wanted(void)
{
    for_each_node(node) {
        if (!node->in_turn || node->freeze_at_work_ns == 0 || draw(2))
            continue;
        uint64_t until = world.now + node->freeze_at_work_ns;
        node->freeze_at_work_ns = 0;
        excuse_quiet_until(until);
        while (world_step(until))
            continue;
        world.now = until > world.now ? until : world.now;
    }
}

void __real_guarded_copy(void *to, const void *from, size_t bytes, const _Atomic uint64_t *word,
                         uint64_t expected);

void __wrap_guarded_copy(void *to, const void *from, size_t bytes, const _Atomic uint64_t *word,
                         uint64_t expected)
{
    const size_t first = draw(bytes + 1);

    __real_guarded_copy(to, from, first, word, expected);
    freeze_if_wanted();
    __real_guarded_copy((char *)to + first, (const char *)from + first, bytes - first, word,
                        expected);
}

static int run_later(struct executor *executor, const struct moves *moves)
{
    freeze_if_wanted();
    return real_executor.run(executor, moves);
}

static int copy_later(struct executor *executor, struct blocks to, struct blocks from, size_t bytes,
                      size_t count)
{
    if (!world.acting)
        freeze_if_wanted();
    return real_executor.copy(executor, to, from, bytes, count);
}

void system_init(void)
{
    real_executor = host_executor;
    host_executor = (struct executor){ run_later, copy_later };
}

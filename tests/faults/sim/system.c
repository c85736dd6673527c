/* What the product's code gets in place of the system's. The linker's --wrap sends it here. */
#include <poll.h>
#include <sys/eventfd.h>

#include "caild/engine/memory.h"
#include "tests/faults/sim/world.h"

static struct memory real_memory;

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

/* A rank that stops its group waits here for a frozen daemon to end a write. */
int __wrap_sched_yield(void)
{
    world.now += 100 * NS_PER_MS;
    excuse_quiet_until(world.now);
    return 0;
}

int __wrap_poll(struct pollfd *socket, nfds_t count, int timeout)
{
    (void)count, (void)timeout;
    return rank_at(socket->fd)->node->dead;
}

int __wrap_eventfd_write(int doorbell, eventfd_t value)
{
    (void)value;
    rank_at(doorbell)->rang = true;
    wake(&rank_at(doorbell)->node->due);
    return 0;
}

size_t __real_call_chunk_bytes(const struct call *call, const struct layout *layout);

/* Small chunks make a run quick. A rank that is told a multiple cuts its pieces differently. */
size_t __wrap_call_chunk_bytes(const struct call *call, const struct layout *layout)
{
    size_t bytes = world.chunk_bytes[call->collective];
    return (bytes > 0 ? bytes : __real_call_chunk_bytes(call, layout)) * world.piece_chunks;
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

static int reduce_later(struct memory *memory, const struct reduction *job)
{
    freeze_if_wanted();
    return real_memory.reduce(memory, job);
}

static int copy_later(struct memory *memory, struct blocks to, struct blocks from, size_t bytes,
                      size_t count)
{
    freeze_if_wanted();
    return real_memory.copy(memory, to, from, bytes, count);
}

static int transpose_later(struct memory *memory, const struct blocks *to,
                           const struct blocks *from, size_t ranks, size_t bytes)
{
    freeze_if_wanted();
    return real_memory.transpose(memory, to, from, ranks, bytes);
}

void system_init(void)
{
    real_memory = host_memory;
    host_memory = (struct memory){ reduce_later, copy_later, transpose_later };
}

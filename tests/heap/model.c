/*
 * Threads allocate, resize, free and fork at random, and hold every block against a model of it.
 * They take turns at the same slots, so most blocks are freed by another thread than made them.
 */
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>

#include "cail.h"
#include "tests/faults/random.h"
#include "tests/heap/support.h"

#define THREADS 4
#define SLOTS 48
#define FORK_ODDS 150
#define GENERATIONS 2
#define SHARED_FROM (256 * KIB)
/* Not every word is written: these lie in about a third of the pages, which leaves holes. */
#define MARK_STRIDE (11 * KIB)

struct model {
    char *address;
    size_t bytes;
    uint64_t seed;  /* of its marks */
    bool asked;     /* from cail_mem_alloc() */
    bool inherited; /* and the parent's */
};

static struct slot {
    pthread_mutex_t lock;
    struct model block;
} slots[SLOTS];

static unsigned steps, generation;
static atomic_uint forks;

/* The first and the last byte are always marks. */
static size_t next_mark(size_t at, size_t bytes)
{
    return at == bytes - 1 ? bytes : min_size(at + MARK_STRIDE, bytes - 1);
}

static char mark(const struct model *block, size_t at)
{
    return (char)(scramble(block->seed + at) | 1);
}

static void write_marks(struct model *block, uint64_t *random)
{
    block->seed = random_below(random, UINT32_MAX);
    for (size_t at = 0; at < block->bytes; at = next_mark(at, block->bytes))
        block->address[at] = mark(block, at);
}

static void check_marks(const struct model *block, size_t end)
{
    for (size_t at = 0; at < end; at = next_mark(at, block->bytes))
        check(block->address[at] == mark(block, at), "byte %zu of %zu", at, block->bytes);
}

/* Spread over the powers of two. Few are over 2 MiB, and half are sizes that recur. */
static size_t draw_bytes(uint64_t *random)
{
    const size_t least = 32 * KIB << random_below(random, random_below(random, 24) ? 6 : 11);
    return least + (random_below(random, 2) ? random_below(random, least) : 0);
}

static void allocate(struct model *block, uint64_t *random)
{
    const size_t bytes = draw_bytes(random), wide = (size_t)16 << random_below(random, 19);
    size_t alignment = 16;
    void *address = NULL;

    *block = (struct model){ .bytes = bytes };
    switch (random_below(random, 8)) {
    case 0:
    case 1:
        address = calloc(bytes, 1);
        for (size_t at = 0; address && at < bytes; at = next_mark(at, bytes))
            check(((char *)address)[at] == 0, "calloc left byte %zu of %zu", at, bytes);
        break;
    case 2:
        check(posix_memalign(&address, alignment = wide, bytes) == 0, "%zu bytes", bytes);
        break;
    case 3:
        address = (bytes & 1 ? memalign : aligned_alloc)(alignment = wide, bytes);
        break;
    case 4:
        block->bytes >>= random_below(random, 8);
        block->asked = cail_mem_alloc(block->bytes, &address) == 0;
        alignment = PAGE;
        break;
    default:
        address = malloc(bytes);
    }
    check(address && (uintptr_t)address % alignment == 0, "%p for %zu", address, alignment);
    check(block->asked || malloc_usable_size(address) >= bytes, "%zu bytes", bytes);
    check(block->bytes < SHARED_FROM || is_shared(address), "%zu bytes are private", bytes);
    block->address = address;
}

static void release(struct model *block)
{
    if (block->asked)
        check(cail_mem_free(block->address) == 0, "%s", cail_last_failure()->message);
    else
        free(block->address);
    *block = (struct model){ 0 };
}

static void resize(struct model *block, uint64_t *random)
{
    const size_t bytes = random_below(random, 2) ? draw_bytes(random) : block->bytes + 5000;

    block->address = reallocarray(block->address, bytes, 1);
    check(block->address && malloc_usable_size(block->address) >= bytes, "%zu bytes", bytes);
    check_marks(block, min_size(bytes, block->bytes));
    block->bytes = bytes;
}

static void change(struct model *block, uint64_t *random)
{
    if (!block->inherited)
        check_marks(block, block->bytes);
    if (!block->address)
        allocate(block, random);
    else if (block->asked || random_below(random, 3) > 0)
        release(block);
    else
        resize(block, random);
    write_marks(block, random);
}

static void play(uint64_t *random, unsigned count);

/* The parent's other threads go on meanwhile, so a slot that one of them had is lost. */
/* NOLINTNEXTLINE(misc-no-recursion): GENERATIONS deep */
_Noreturn static void be_child(uint64_t *random)
{
    generation++;
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
        if (pthread_mutex_trylock(&slot->lock) != 0)
            slot->block = (struct model){ 0 };
        pthread_mutex_init(&slot->lock, NULL);
        slot->block.inherited = slot->block.asked;
        if (slot->block.asked)
            continue;
        check_marks(&slot->block, slot->block.bytes);
        write_marks(&slot->block, random);
    }
    play(random, SLOTS);
    _exit(0);
}

/* NOLINTNEXTLINE(misc-no-recursion): the same */
static void play(uint64_t *random, unsigned count)
{
    for (unsigned step = 0; step < count; step++) {
        struct slot *slot = &slots[random_below(random, SLOTS)];

        pthread_mutex_lock(&slot->lock);
        change(&slot->block, random);
        pthread_mutex_unlock(&slot->lock);
        if (generation == GENERATIONS || random_below(random, FORK_ODDS) > 0)
            continue;

        const pid_t child = fork();
        if (child == 0)
            be_child(random);
        await_success(child);
        forks++;
    }
}

static void *run_thread(void *random)
{
    play(random, steps);
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    uint64_t randoms[THREADS];

    check(argc == 3, "usage: model SEED STEPS, with the shared heap preloaded");
    steps = (unsigned)strtoul(argv[2], NULL, 10);
    for (size_t i = 0; i < THREADS; i++) {
        randoms[i] = scramble(strtoull(argv[1], NULL, 10) * THREADS + i);
        check(pthread_create(&threads[i], NULL, run_thread, &randoms[i]) == 0, "no thread");
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
        check_marks(&slot->block, slot->block.bytes);
        release(&slot->block);
    }
    malloc_trim(0);
    check(proc_bytes("/proc/self/status", "RssShmem:") == 0, "pages were not returned");
    printf("%u forks\n", forks);
    return 0;
}

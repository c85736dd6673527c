/* Forks beside handlers, locked streams, guard pages, and stacks from malloc(). */
#include <pthread.h>
#include <ucontext.h>

#include "tests/heap/habits.h"

static void write_in_handler(void)
{
    block[0]++;
    free(filled(MIB, 1));
}

/* Its handlers are registered before any allocation. */
HABIT(fork_handlers)
{
    pthread_atfork(write_in_handler, write_in_handler, write_in_handler);
    block = filled(MIB, 0);
    const pid_t child = fork();
    if (child == 0)
        _exit(block[0] != 2);
    await_success(child);
    check(block[0] == 2, "%d", block[0]);
}

static atomic_bool stream_is_locked;

/* As getline() does for a long line. */
static void *allocate_under_stream_lock(void *stream)
{
    flockfile(stream);
    stream_is_locked = true;
    usleep(200000);
    free(filled(MIB, 1));
    funlockfile(stream);
    return NULL;
}

static void *flush_all(void *unused)
{
    fflush(NULL);
    return unused;
}

/* The process's first block is asked for while the fork is under way. */
HABIT(fork_beside_streams)
{
    pthread_t reader, flusher;

    alarm(20);
    check(pthread_create(&reader, NULL, allocate_under_stream_lock, stdout) == 0, "no thread");
    while (!stream_is_locked)
        usleep(1000);
    check(pthread_create(&flusher, NULL, flush_all, NULL) == 0, "no thread");
    usleep(50000);
    const pid_t child = fork();
    if (child == 0)
        _exit(pthread_create(&flusher, NULL, flush_all, NULL) || pthread_join(flusher, NULL));
    await_success(child);
    pthread_join(reader, NULL);
    pthread_join(flusher, NULL);
}

HABIT(guarded_pages)
{
    block = filled(MIB, 1);
    check(mprotect(block, PAGE, PROT_NONE) == 0 && madvise(block + PAGE, PAGE, MADV_DONTFORK) == 0,
          "%m");
    check_fork(block + 2 * PAGE, MIB - 2 * PAGE);
}

/* No handler runs, so the child still takes the parent's freed pages for its own. */
HABIT(small_blocks_in_a_raw_child)
{
    int reused[2];

    start_caching(4 * MIB);
    free(filled(4 * MIB, 1));
    check(pipe(reused) == 0, "%m");
    const pid_t child = _Fork();
    if (child == 0) {
        check(read(reused[0], &(char){ 0 }, 1) == 1, "%m");
        for (size_t i = 0; i < 8 * MIB / KIB; i++)
            block = malloc(KIB);
        _exit(0);
    }
    block = filled(4 * MIB, 2);
    check(write(reused[1], "", 1) == 1, "%m");
    await_success(child);
    check_all(block, 4 * MIB, 2);
}

static void fork_from_here(void)
{
    char local[100];
    check_fork(memset(local, 1, sizeof(local)), sizeof(local));
}

static void *fork_from_thread(void *unused)
{
    fork_from_here();
    return unused;
}

HABIT(stacks)
{
    ucontext_t caller, coroutine;
    pthread_attr_t attributes;
    pthread_t thread;

    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){ .ss_sp = filled(256 * KIB, 0), .ss_size = 256 * KIB };
    coroutine.uc_link = &caller;
    makecontext(&coroutine, fork_from_here, 0);
    swapcontext(&caller, &coroutine);
    free(coroutine.uc_stack.ss_sp);

    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, block = filled(256 * KIB, 0), 256 * KIB);
    check(pthread_create(&thread, &attributes, fork_from_thread, NULL) == 0, "no thread");
    fork_from_here();
    pthread_join(thread, NULL);
    free(block);
}

static void *return_at_once(void *unused)
{
    return unused;
}

HABIT(freed_stacks_are_returned)
{
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    for (int i = 0; i < 8; i++) {
        pthread_attr_setstack(&attributes, block = filled(MIB, 1), MIB);
        check(pthread_create(&thread, &attributes, return_at_once, NULL) == 0, "no thread");
        pthread_join(thread, NULL);
        free(block);
    }
    check(committed() == 0, "%zu", committed());

    /* A child still reads the pages that it has not written from the parent's file. */
    int freed[2];
    check(pipe(freed) == 0, "%m");
    pthread_attr_setstack(&attributes, block = filled(MIB, 1), MIB);
    const pid_t child = fork();
    if (child == 0) {
        check(read(freed[0], &(char){ 0 }, 1) == 1, "%m");
        check_all(block, MIB, 1);
        _exit(0);
    }
    free(block);
    check(write(freed[1], "", 1) == 1, "%m");
    await_success(child);

    /* That does not hold for a later stack beside it. */
    const size_t kept = committed();
    pthread_attr_setstack(&attributes, block = filled(4 * MIB, 1), 4 * MIB);
    free(block);
    check(committed() <= kept, "%zu after %zu", committed(), kept);
}

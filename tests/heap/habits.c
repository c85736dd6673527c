/* What programs expect of malloc()'s memory. Runs the case that is named. */
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "cail.h"
#include "proto/clock.h"
#include "tests/heap/support.h"

#define EXIT_SKIPPED 77

/* Where the compiler cannot drop the allocation. */
static char *volatile block;

static char *filled(size_t bytes, char value)
{
    char *memory = malloc(bytes);

    check(memory && is_shared(memory), "%zu bytes are not shared", bytes);
    return memset(memory, value, bytes);
}

static void check_all(const char *memory, size_t bytes, char value)
{
    check(memory[0] == value && memcmp(memory, memory + 1, bytes - 1) == 0, "not all %d", value);
}

static int heap_descriptor(void)
{
    char path[32], target[32];

    for (int fd = 0; fd < 1024; fd++) {
        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof(target)) > 16 && !memcmp(target, "/memfd:cail-heap", 16))
            return fd;
    }
    return -1;
}

static size_t committed(void)
{
    struct stat status;

    check(fstat(heap_descriptor(), &status) == 0, "there is no heap");
    return (size_t)status.st_blocks * 512;
}

static void set_limit(unsigned resource, size_t value)
{
    check(setrlimit(resource, &(struct rlimit){ value, value }) == 0, "%m");
}

/* Both sides write @memory, which is all 1, after the fork. */
static void check_fork(char *memory, size_t bytes)
{
    atomic_bool *written =
        mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    const pid_t child = fork();
    if (child == 0) {
        while (!*written)
            usleep(1000);
        check_all(memory, bytes, 1);
        memset(memory, 3, bytes);
        _exit(0);
    }
    memset(memory, 2, bytes);
    *written = true;
    await_success(child);
    check_all(memory, bytes, 2);
}

static void pages_follow_use(void)
{
    block = calloc(GIB, 1);
    check(is_shared(block) && committed() <= HUGE_PAGE_BYTES, "%zu", committed());
    memset(block + 100 * MIB, 1, 4 * MIB);
    block = realloc(block, GIB + MIB);
    check_all(block + 100 * MIB, 4 * MIB, 1);
    check_fork(block + 100 * MIB, 4 * MIB);
    check(committed() >= 4 * MIB && committed() <= 12 * MIB, "%zu", committed());
    block = realloc(block, 50 * MIB);
    check(committed() <= HUGE_PAGE_BYTES, "%zu", committed());
    memset(block, 1, 50 * MIB);
    free(block);
    check(committed() == 0, "%zu", committed());
}

static long page_faults(void)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

/* Together they exceed the cache that a program starts with. */
static void recurring_blocks_keep_their_pages(void)
{
    char *blocks[40];
    long faults = 0;

    for (int round = 0; round < 4; round++) {
        faults = page_faults();
        for (size_t i = 0; i < 40; i++)
            blocks[i] = filled(MIB, 1);
        for (size_t i = 0; i < 40; i++)
            free(blocks[i]);
    }
    check(page_faults() - faults < 100, "%ld faults", page_faults() - faults);
    check(malloc_trim(0) == 1 && committed() == 0, "%zu", committed());
}

static void the_cache_adds_nothing_to_the_peak(void)
{
    for (size_t bytes = MIB; bytes <= 6 * MIB; bytes += MIB) {
        free(filled(bytes, 1));
        block = filled(bytes, 1);
        check(committed() < bytes + MIB, "%zu for %zu", committed(), bytes);
        free(block);
    }
}

/* The first block that a program frees is never kept. */
static void start_caching(size_t bytes)
{
    block = malloc(bytes);
    free(block);
}

static void freed_blocks_serve_a_larger_one(void)
{
    char *blocks[8];

    start_caching(MIB);
    for (size_t i = 0; i < 8; i++)
        blocks[i] = filled(MIB, 1);
    for (size_t i = 0; i < 8; i++)
        free(blocks[i]);
    const long faults = page_faults();
    block = calloc(9 * MIB, 1);
    check_all(block, 9 * MIB, 0);
    check(page_faults() - faults < (long)(2 * MIB / PAGE), "%ld faults", page_faults() - faults);
    check(committed() < 10 * MIB, "%zu", committed());
}

static void untouched_pages_do_not_pass_for_cached_ones(void)
{
    start_caching(16 * MIB);
    char *dense = filled(4 * MIB, 1), *fence = filled(256 * KIB, 1);
    block = malloc(16 * MIB);
    block[0] = 1;
    free(block);
    free(dense);
    block = filled(8 * MIB, 1);
    check(committed() < 11 * MIB, "%zu", committed());
    free(fence);
}

static void a_loop_keeps_a_block_that_it_hardly_uses(void)
{
    long faults = 0;

    for (int round = 0; round < 30; round++) {
        if (round == 20)
            faults = page_faults();
        block = memset(malloc(8 * MIB), 1, MIB);
        free(block);
    }
    check(page_faults() - faults < 10, "%ld faults", page_faults() - faults);
}

static void the_cache_makes_way_for_small_blocks(void)
{
    start_caching(16 * MIB);
    free(filled(16 * MIB, 1));
    for (size_t i = 0; i < 8 * MIB / KIB; i++)
        block = malloc(KIB);
    check(committed() > 6 * MIB && committed() < 11 * MIB, "%zu", committed());
}

static void the_cache_holds_twice_the_largest_block(void)
{
    char *blocks[3];

    start_caching(24 * MIB);
    for (size_t i = 0; i < 3; i++)
        blocks[i] = filled(24 * MIB - i * PAGE, 1);
    for (size_t i = 0; i < 3; i++)
        free(blocks[i]);
    check(committed() > 46 * MIB && committed() < 51 * MIB, "%zu", committed());
}

static void what_a_loop_leaves_unused_expires(void)
{
    start_caching(16 * MIB);
    free(filled(16 * MIB, 1));
    const uint64_t start = clock_now();
    for (; committed() > 5 * MIB; usleep(200000)) {
        check(clock_now() < start + 40 * NS_PER_S, "%zu", committed());
        free(filled(MIB, 1));
    }
    check(clock_now() > start + 9 * NS_PER_S && committed() >= MIB, "%zu", committed());
}

static void growth_leaves_holes(void)
{
    block = calloc(12 * MIB, 1);
    memset(block, 1, MIB);
    block = realloc(block, 13 * MIB);
    check(committed() < 7 * MIB, "%zu", committed());
    check_all(block, MIB, 1);
    check_all(block + MIB, 11 * MIB, 0);
}

static void locking_fills_little(void)
{
    block = filled(4 * MIB, 1);
    if (mlockall(MCL_CURRENT) < 0)
        _exit(EXIT_SKIPPED);
    check(committed() <= 6 * MIB, "%zu", committed());
}

static void small_blocks_keep_their_pages_too(void)
{
    char *blocks[20];
    long faults = 0;

    free(filled(4 * MIB, 1));
    for (int round = 0; round < 2; round++) {
        faults = page_faults();
        for (size_t i = 0; i < 20; i++)
            block = memset(blocks[i] = malloc(100 * KIB), 1, 100 * KIB);
        for (size_t i = 0; i < 20; i++)
            free(blocks[i]);
    }
    check(page_faults() - faults < 100, "%ld faults", page_faults() - faults);
}

static void growth_in_small_steps_seldom_copies(void)
{
    unsigned moves = 0;

    for (size_t bytes = KIB; bytes < 16 * MIB; bytes += KIB) {
        const uintptr_t before = (uintptr_t)block;
        block = realloc(block, bytes);
        moves += bytes > 256 * KIB && (uintptr_t)block != before;
    }
    check(is_shared(block) && moves <= 12, "%u moves", moves);
}

static void many_blocks_take_few_mappings(void)
{
    static void *blocks[100000];
    unsigned lines = 0;

    for (size_t i = 0; i < 100000; i++)
        if (i % 25 == 0)
            check(is_shared(blocks[i] = malloc(256 * KIB)), "block %zu", i);
        else
            check(cail_mem_alloc(1, &blocks[i]) == 0, "block %zu", i);
    for (size_t i = 1; i < 100000; i += 2)
        check(cail_mem_free(blocks[i]) == (i % 25 == 0 ? -EINVAL : 0), "block %zu", i);

    FILE *maps = fopen("/proc/self/maps", "re");
    for (int letter; (letter = getc(maps)) != EOF;)
        lines += letter == '\n';
    check(lines < 1000, "%u mappings", lines);
}

static void bad_requests_fail_as_usual(void)
{
    volatile size_t huge = SIZE_MAX - 10;
    void *untouched = NULL;

    check(!malloc(huge) && errno == ENOMEM, "%m");
    check(!calloc(huge / 2, 4) && errno == ENOMEM, "%m");
    check(posix_memalign(&untouched, 24, MIB) == EINVAL && !untouched, "a bad alignment");
    block = filled(MIB, 1);
    check(!realloc(block, huge) && errno == ENOMEM, "%m");
    check_all(block, MIB, 1);
    errno = EDOM;
    free(block);
    block = valloc(64 * MIB);
    free(block);
    check(errno == EDOM, "%m");
}

static void advice_zeroes(void)
{
    block = filled(MIB, 1);
    check(madvise(block + PAGE, PAGE, MADV_DONTNEED) == 0, "%m");
    check_all(block, PAGE, 1);
    check_all(block + PAGE, PAGE, 0);
}

static void replaced_descriptor(void)
{
    block = filled(MIB, 1);
    const int fd = heap_descriptor(), file = memfd_create("the program's", 0);
    check(ftruncate(file, GIB) == 0 && dup2(file, fd) == fd, "%m");

    free(filled(2 * MIB, 1));
    check_fork(block, MIB);
    free(block);
    check(lseek(fd, 0, SEEK_DATA) < 0 && errno == ENXIO, "the program's file was used");
    closefrom(3);
    check_fork(filled(3 * MIB, 1), 3 * MIB);
}

static void exec_inherits_nothing(void)
{
    block = filled(MIB, 1);
    /* NOLINTNEXTLINE(cert-env33-c) */
    check(system("ls -l /proc/self/fd | grep -c cail-heap | grep -qx 0") == 0, "a descriptor");
}

static void file_limit(void)
{
    set_limit(RLIMIT_FSIZE, 8 * MIB);
    block = filled(6 * MIB, 1);
    block = realloc(block, 9 * MIB);
    check(block && !is_shared(block), "past the limit");
    check_all(block, 6 * MIB, 1);
}

static void a_small_heap_has_room_for_both_kinds(void)
{
    void *asked;

    set_limit(RLIMIT_FSIZE, 256 * MIB);
    block = filled(MIB, 1);
    check(cail_mem_alloc(200 * MIB, &asked) == 0, "%s", cail_last_failure()->message);
}

/* While it is set, the heap takes long to map a region, as it does among many busy threads. */
static atomic_bool maps_slowly;

__attribute__((visibility("default"))) int mprotect(void *addr, size_t len, int prot)
{
    if (maps_slowly)
        usleep(50000);
    return (int)syscall(SYS_mprotect, addr, len, prot);
}

static void *allocate_with_others(void *barrier)
{
    pthread_barrier_wait(barrier);
    return filled(256 * KIB, 1);
}

static void threads_that_start_together_leave_room(void)
{
    pthread_t threads[8];
    pthread_barrier_t barrier;

    set_limit(RLIMIT_FSIZE, GIB);
    pthread_barrier_init(&barrier, NULL, 9);
    for (size_t i = 0; i < 8; i++)
        check(pthread_create(&threads[i], NULL, allocate_with_others, &barrier) == 0, "no thread");
    maps_slowly = true;
    pthread_barrier_wait(&barrier);
    for (size_t i = 0; i < 8; i++)
        pthread_join(threads[i], NULL);
    maps_slowly = false;
    check(is_shared(block = malloc(400 * MIB)), "2 MiB have filled the heap");
}

static void growth_out_of_the_heap_leaves_holes(void)
{
    set_limit(RLIMIT_FSIZE, 128 * MIB);
    block = calloc(100 * MIB, 1);
    memset(block + 50 * MIB, 1, 40 * MIB);
    block = realloc(block, 200 * MIB);
    check(block && !is_shared(block), "past the limit");
    const size_t peak = proc_bytes("/proc/self/status", "VmHWM:");
    check(peak < 75 * MIB, "%zu", peak);
    check_all(block, 50 * MIB, 0);
    check_all(block + 50 * MIB, 40 * MIB, 1);
}

static void growth_in_a_child_leaves_holes(void)
{
    block = calloc(100 * MIB, 1);
    memset(block + 50 * MIB + 1, 1, MIB);
    const pid_t child = fork();
    if (child == 0) {
        block = realloc(block, 200 * MIB);
        check(committed() < 7 * MIB, "%zu", committed());
        check_all(block + 49 * MIB, MIB + 1, 0);
        check_all(block + 50 * MIB + 1, MIB, 1);
        _exit(0);
    }
    await_success(child);
}

static void address_limit(void)
{
    set_limit(RLIMIT_AS, proc_bytes("/proc/self/status", "VmSize:") + 24 * MIB);
    block = filled(22 * MIB, 1);
    check_fork(block, 22 * MIB);
    free(block);
    free(filled(22 * MIB, 1));
    for (size_t i = 0; i < 200; i++)
        check((block = malloc(100 * KIB)), "the cache has kept its room");
}

static void write_in_handler(void)
{
    block[0]++;
    free(filled(MIB, 1));
}

/* Its handlers are registered before any allocation. */
static void fork_handlers(void)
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
static void fork_beside_streams(void)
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

static void guarded_pages(void)
{
    block = filled(MIB, 1);
    check(mprotect(block, PAGE, PROT_NONE) == 0 && madvise(block + PAGE, PAGE, MADV_DONTFORK) == 0,
          "%m");
    check_fork(block + 2 * PAGE, MIB - 2 * PAGE);
}

/* No handler runs, so the child still takes the parent's freed pages for its own. */
static void small_blocks_in_a_raw_child(void)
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

/* The GNU C library unmaps such blocks, so programs get away with leaving them protected. */
static void protection_ends_with_the_block(void)
{
    char *neighbour = filled(MIB, 1);

    for (int round = 0; round < 6; round++) {
        block = memset(malloc(round == 0 ? MIB : 33 * MIB), 1, MIB);
        check(mprotect(block, PAGE, PROT_READ) == 0, "%m");
        free(block);
    }
    free(neighbour);
    malloc_trim(0);
    check(committed() == 0, "%zu", committed());
}

static bool is_dumped(const char *address)
{
    FILE *maps = fopen("/proc/self/smaps", "re");
    bool inside = false;
    char line[512], *end;

    while (fgets(line, sizeof(line), maps) && !(inside && strstr(line, "VmFlags:"))) {
        const uintptr_t start = strtoull(line, &end, 16);
        if (*end == '-')
            inside =
                start <= (uintptr_t)address && (uintptr_t)address < strtoull(end + 1, NULL, 16);
    }
    fclose(maps);
    check(inside, "%p is not mapped", address);
    return !strstr(line, " dd");
}

static void core_dumps_follow_advice(void)
{
    char *secret = filled(MIB, 1);

    check(is_dumped(secret) && madvise(secret, MIB, MADV_DONTDUMP) == 0, "%m");
    block = filled(8 * MIB, 1);
    check(is_dumped(block) && is_dumped(block + 8 * MIB - 1), "a block is left out");
    check(!is_dumped(secret), "the advice was overridden");
    check(!is_dumped(block + 64 * MIB), "unused room is dumped");
    free(secret);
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

static void stacks(void)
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

static void freed_stacks_are_returned(void)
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

static size_t huge_bytes(void)
{
    return proc_bytes("/proc/self/smaps_rollup", "ShmemPmdMapped:");
}

static void huge_pages(void)
{
    const int collapse = 25;

    block = filled(4 * MIB, 1);
    if (madvise(block + -(uintptr_t)block % HUGE_PAGE_BYTES, HUGE_PAGE_BYTES, collapse) < 0)
        _exit(EXIT_SKIPPED);
    free(block);
    malloc_trim(0);

    block = calloc(64 * MIB, 1);
    memset(block, 1, 8 * MIB);
    for (uint64_t deadline = clock_now() + 30 * NS_PER_S; huge_bytes() < 6 * MIB; usleep(20000)) {
        check(clock_now() < deadline, "%zu bytes are huge", huge_bytes());
        free(filled(256 * KIB, 1));
        check_all(block, 8 * MIB, 1);
    }
    check(committed() <= 12 * MIB, "%zu", committed());
}

#define CASE(name)                                                                                 \
    {                                                                                              \
#name, name                                                                                \
    }

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    CASE(pages_follow_use),
    CASE(recurring_blocks_keep_their_pages),
    CASE(small_blocks_keep_their_pages_too),
    CASE(the_cache_adds_nothing_to_the_peak),
    CASE(freed_blocks_serve_a_larger_one),
    CASE(untouched_pages_do_not_pass_for_cached_ones),
    CASE(a_loop_keeps_a_block_that_it_hardly_uses),
    CASE(the_cache_makes_way_for_small_blocks),
    CASE(the_cache_holds_twice_the_largest_block),
    CASE(what_a_loop_leaves_unused_expires),
    CASE(growth_leaves_holes),
    CASE(locking_fills_little),
    CASE(growth_in_small_steps_seldom_copies),
    CASE(many_blocks_take_few_mappings),
    CASE(bad_requests_fail_as_usual),
    CASE(advice_zeroes),
    CASE(replaced_descriptor),
    CASE(exec_inherits_nothing),
    CASE(file_limit),
    CASE(a_small_heap_has_room_for_both_kinds),
    CASE(threads_that_start_together_leave_room),
    CASE(growth_out_of_the_heap_leaves_holes),
    CASE(growth_in_a_child_leaves_holes),
    CASE(address_limit),
    CASE(fork_handlers),
    CASE(fork_beside_streams),
    CASE(guarded_pages),
    CASE(small_blocks_in_a_raw_child),
    CASE(protection_ends_with_the_block),
    CASE(core_dumps_follow_advice),
    CASE(stacks),
    CASE(freed_stacks_are_returned),
    CASE(huge_pages),
};

int main(int argc, char **argv)
{
    for (size_t i = 0; argc == 2 && i < sizeof(cases) / sizeof(*cases); i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            cases[i].run();
            return 0;
        }
    }
    fputs("usage: habits CASE, with the shared heap preloaded\n", stderr);
    return 2;
}

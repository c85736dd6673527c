/* Bad requests, and the limits on mappings, descriptors, file size and address space. */
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/syscall.h>

#include "cail.h"
#include "tests/heap/habits.h"

HABIT(bad_requests_fail_as_usual)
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

HABIT(many_blocks_take_few_mappings)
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

HABIT(replaced_descriptor)
{
    block = filled(MIB, 1);
    const int fd = heap_descriptor(), file = memfd_create("the program's", 0);
    check(write(fd, "stray", 5) < 0 && errno == EPERM, "a write reached the heap");
    check(ftruncate(file, GIB) == 0 && dup2(file, fd) == fd, "%m");

    free(filled(2 * MIB, 1));
    check_fork(block, MIB);
    free(block);
    check(lseek(fd, 0, SEEK_DATA) < 0 && errno == ENXIO, "the program's file was used");
    closefrom(3);
    check_fork(filled(3 * MIB, 1), 3 * MIB);
}

HABIT(exec_inherits_nothing)
{
    block = filled(MIB, 1);
    /* NOLINTNEXTLINE(cert-env33-c) */
    check(system("ls -l /proc/self/fd | grep -c cail-heap | grep -qx 0") == 0, "a descriptor");
}

HABIT(file_limit)
{
    set_limit(RLIMIT_FSIZE, 8 * MIB);
    block = filled(6 * MIB, 1);
    block = realloc(block, 9 * MIB);
    check(block && !is_shared(block), "past the limit");
    check_all(block, 6 * MIB, 1);
}

HABIT(address_limit)
{
    set_limit(RLIMIT_AS, proc_bytes("/proc/self/status", "VmSize:") + 24 * MIB);
    block = filled(22 * MIB, 1);
    check_fork(block, 22 * MIB);
    free(block);
    free(filled(22 * MIB, 1));
    for (size_t i = 0; i < 200; i++)
        check((block = malloc(100 * KIB)), "the cache has kept its room");
}

HABIT(a_small_heap_has_room_for_both_kinds)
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

HABIT(threads_that_start_together_leave_room)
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

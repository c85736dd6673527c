/* An arena's file, and its upkeep. */
#include "libcail-client/arena/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libcail-client/arena/cache.h"
#include "libcail-client/arena/collapse.h"
#include "proto/clock.h"
#include "proto/process.h"

#define TEND_PAUSE_NS (100 * NS_PER_MS)
/* Merging huge pages takes at most this share of the time, and this much at once. */
#define COLLAPSE_SHARE 8
#define COLLAPSE_TIME_MAX_NS (100 * NS_PER_MS)

static size_t permitted_file_bytes(size_t most)
{
    struct rlimit limit;

    /* Growing a file past this raises SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0)
        most = min_size(most, limit.rlim_cur);
    return most / MIB * MIB;
}

void arena_adopt(struct arena *arena, const struct arena_spec *spec, int fd, size_t bytes)
{
    *arena = (struct arena){ .spec = *spec, .fd = fd, .bytes = bytes, .lowest = UINTPTR_MAX };
    arena->owner = getpid();
    pthread_mutex_init(&arena->lock, NULL);
    spans_init(&arena->spans, (struct extent){ spec->first, bytes - spec->first });
    TAILQ_INIT(&arena->regions);
    arena->reuse.growth_max = spec->extra_cache_max;
}

int arena_init(struct arena *arena, const struct arena_spec *spec, struct error *err)
{
    struct stat status;

    size_t bytes = permitted_file_bytes(spec->most);
    if (bytes < spec->least)
        return error_set(err, -EFBIG, "shared memory needs \"ulimit -f\" of %zu MiB or more",
                         spec->least / MIB);

    int fd = fd_above_stdio(memfd_create(spec->name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (fd < 0)
        return error_set(err, -errno, "cannot create shared memory: %m; check \"ulimit -n\"");
    /* With O_APPEND and these seals, a stray write() to the descriptor fails and harms nothing. */
    if (ftruncate(fd, (off_t)bytes) < 0 || fstat(fd, &status) < 0 ||
        fcntl(fd, F_SETFL, O_APPEND) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0) {
        int r = error_set(err, -errno, "cannot size and seal shared memory: %m");
        close(fd);
        return r;
    }
    arena_adopt(arena, spec, fd, bytes);
    arena->inode = status.st_ino;
    arena->device = status.st_dev;
    return 0;
}

void arena_done(struct arena *arena)
{
    struct arena_region *region;

    if (arena->bytes == 0)
        return;
    TAILQ_FOREACH(region, &arena->regions, link)
        mapping_done(&region->mapping);
    spans_done(&arena->spans);
    if (arena_has_descriptor(arena))
        close(arena->fd);
}

bool arena_has_descriptor(struct arena *arena)
{
    struct stat status;

    if (arena->inode != 0 && (fstat(arena->fd, &status) < 0 || status.st_ino != arena->inode ||
                              status.st_dev != arena->device))
        arena->abandoned = true;
    return !arena->abandoned;
}

int arena_reserve(const struct arena *arena, size_t offset, size_t bytes, struct error *err)
{
    /* In steps, because a signal undoes a whole call, and a profiler's could do so for ever. */
    for (size_t done = 0; done < bytes; done += MIB) {
        off_t step = (off_t)min_size(MIB, bytes - done);
        if (TEMP_FAILURE_RETRY(fallocate(arena->fd, 0, (off_t)(offset + done), step)) < 0)
            return error_set(err, -ENOMEM,
                             "cannot reserve %zu KiB of shared memory: %m; raise the job's "
                             "memory limit",
                             bytes / 1024);
    }
    return 0;
}

void arena_tend(struct arena *arena)
{
    const uint64_t now = clock_coarse();
    uint64_t before = arena->tended;

    if (now < before + TEND_PAUSE_NS ||
        !atomic_compare_exchange_strong(&arena->tended, &before, now))
        return;

    pthread_mutex_lock(&arena->lock);
    cache_expire(arena, now);
    pthread_mutex_unlock(&arena->lock);
    if (arena->spec.pages.huge_allowed)
        collapse_regions(arena, min_size((now - before) / COLLAPSE_SHARE, COLLAPSE_TIME_MAX_NS));
}

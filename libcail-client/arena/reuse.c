#include "libcail-client/arena/reuse.h"

#include "proto/clock.h"
#include "proto/hash.h"
#include "proto/sizes.h"

/* A size that misses this often is taken to be part of a loop, or of one that will go on. */
#define LOOP_MISSES 3
#define LONG_LOOP_MISSES 8
/* Faulting a byte in again takes over 1 ns, so this charge is used up at about 2% of the time. */
#define CHARGE_NS_A_BYTE 64
#define CREDIT_NS (2 * NS_PER_S)
/* One large block alone shows no habit. */
#define CHARGED_BYTES_MAX (4 * MIB)
#define LIBC_KEPT_MAX (64 * MIB)

static struct size_history *slot_for(struct reuse *reuse, size_t bytes)
{
    return &reuse->sizes[hash_slot(bytes, REUSE_SIZE_BITS)];
}

/* The GNU C library keeps twice the largest block that it has seen freed. */
size_t reuse_limit(const struct reuse *reuse, size_t least)
{
    return max_size(least + reuse->extra_cache, min_size(2 * reuse->largest_freed, LIBC_KEPT_MAX));
}

/* As in the GNU C library, the first block is not kept, nor what exceeds all before it. */
size_t reuse_note_free(struct reuse *reuse, size_t bytes)
{
    const size_t seen = min_size(bytes, reuse->largest_freed);

    reuse->largest_freed = max_size(reuse->largest_freed, bytes);
    return seen;
}

void reuse_note_use(struct reuse *reuse, size_t bytes, bool full)
{
    struct size_history *history = slot_for(reuse, bytes);

    if (history->bytes == bytes)
        history->freed_full = full ? history->freed_full + 1 : 0;
}

void reuse_note_release(struct reuse *reuse, size_t bytes)
{
    reuse->released += bytes;
}

struct forecast reuse_note_miss(struct reuse *reuse, size_t bytes)
{
    struct size_history *history = slot_for(reuse, bytes);

    if (history->bytes != bytes)
        *history = (struct size_history){ .bytes = bytes };
    const bool loops = ++history->misses >= LOOP_MISSES;
    const bool was_full = history->freed_full > 0;

    if (loops && reuse->released >= bytes && bytes <= reuse->growth_max)
        reuse->extra_cache = min_size(reuse->extra_cache + bytes, reuse->growth_max);
    reuse->released -= min_size(bytes, reuse->released);
    history->freed_full -= was_full;
    return (struct forecast){ history->misses >= LONG_LOOP_MISSES, was_full };
}

/* Slack adds to the program's peak, so it grows only while the lack of it costs time. */
void reuse_note_displaced(struct reuse *reuse, size_t bytes, uint64_t now)
{
    bytes = min_size(bytes, CHARGED_BYTES_MAX);
    if (reuse->charged_until > now + CREDIT_NS)
        reuse->slack = min_size(reuse->slack + bytes, reuse->growth_max);
    else
        reuse->charged_until = max_size(reuse->charged_until, now) + bytes * CHARGE_NS_A_BYTE;
}

void reuse_note_expired(struct reuse *reuse, size_t bytes)
{
    reuse->extra_cache -= min_size(bytes, reuse->extra_cache);
    reuse->slack -= min_size(bytes, reuse->slack);
}

#include "libcail-client/profile/totals.h"

#include <errno.h>
#include <stdlib.h>

#include "libcail-client/client.h"
#include "libcail-client/failure.h"
#include "proto/hash.h"

#define SLOT_BITS 14
/* Later rows have no site, so that there is room for every kind of call. */
#define ROWS_WITH_SITES_MAX 4096

_Static_assert(ROWS_WITH_SITES_MAX +
                       CAIL_COLLECTIVE_COUNT * SIZE_CLASSES * 2 * (OUTCOME_OFFLOADED + 1) <=
                   PROFILE_ROWS_MAX,
               "the rows could run out");

struct totals totals = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* A hash table of the rows' indices, which only grows. */
static _Atomic uint16_t slots[1 << SLOT_BITS];

int cail_profile_start(enum cail_profiling profiling, int rank, int size)
{
    if (size > 1 << ARRIVAL_RANK_BITS)
        return fail(-E2BIG, "a job of over %d ranks is not timed", 1 << ARRIVAL_RANK_BITS);
    if (totals.rows || rank < 0 || rank >= size)
        return fail(-EINVAL, "a process starts its profile once, as a rank of the job");

    struct row *rows =
        calloc(profiling == CAIL_PROFILING_SAMPLE ? 1 : PROFILE_ROWS_MAX, sizeof(*rows));
    double *waited_for = calloc((size_t)size, sizeof(*waited_for));
    if (!rows || !waited_for) {
        free(rows);
        free(waited_for);
        return fail(-ENOMEM, "out of memory for the profile");
    }
    totals.profiling = profiling;
    totals.rank = (uint32_t)rank;
    totals.size = (uint32_t)size;
    totals.started = clock_instant();
    totals.rows = rows;
    totals.row_count = 1;
    totals.waited_for = waited_for;
    return 0;
}

uint64_t cail_profile_clock(void)
{
    return clock_ticks();
}

/* The index of the row with the key of @wanted, or 0. Sets the slot that has it, or would. */
static inline uint16_t look_up(struct row_key wanted, size_t *ret_slot)
{
    const uint64_t word = (uintptr_t)wanted.site << 16 ^ wanted.kind;

    for (size_t slot = hash_slot(word, SLOT_BITS);; slot++) {
        *ret_slot = slot % (1 << SLOT_BITS);
        /* Acquire, with the store in add_row(): who sees the index sees the row. */
        const uint16_t index = atomic_load_explicit(&slots[*ret_slot], memory_order_acquire);
        const struct row_key *key = &totals.rows[index].key;

        if (index == 0 || (key->site == wanted.site && key->kind == wanted.kind))
            return index;
    }
}

__attribute__((cold, noinline)) static uint32_t add_row(const struct cail_timed_call *call,
                                                        struct row_key key)
{
    struct row row = { key, .site_is_text = call->site_is_text };
    size_t slot;

    if (call->native && call->explain)
        row.variable = call->explain(call, &row.limit);
    pthread_mutex_lock(&totals.lock);
    if (totals.row_count >= ROWS_WITH_SITES_MAX)
        row.key.site = NULL;
    uint16_t index = look_up(row.key, &slot);
    if (index == 0) {
        totals.rows[index = (uint16_t)totals.row_count++] = row;
        atomic_store_explicit(&slots[slot], index, memory_order_release);
    }
    pthread_mutex_unlock(&totals.lock);
    return index;
}

uint32_t totals_find_row(const struct cail_timed_call *call, bool nonblocking)
{
    const struct row_key key = {
        call->site,
        { { (uint8_t)call->collective, size_class_of(call->bytes),
            (uint8_t)(call->native ? call->reason : OUTCOME_OFFLOADED), nonblocking } },
    };
    size_t slot;

    return look_up(key, &slot) ?: add_row(call, key);
}

void cail_profile_count(const struct cail_timed_call *call)
{
    const struct timed_call timed = { .blocked = totals_ticks_in(call),
                                      .bytes = call->bytes & TIMED_BYTES_MAX };

    if (totals_are_sampled())
        return;
    struct row *row = &totals.rows[totals_find_row(call, false)];
    pthread_mutex_lock(&totals.lock);
    tally_count(&row->tally, &timed, clock_ns_per_tick(totals.started));
    pthread_mutex_unlock(&totals.lock);
}

void totals_publish(struct cail_client *client)
{
    struct segment_header *header = client->self.header;

    __atomic_fetch_add(&header->counters[1].wait_ns, (uint64_t)totals.wait, __ATOMIC_RELAXED);
    __atomic_fetch_add(&header->counters[1].transfer_ns, (uint64_t)totals.transfer,
                       __ATOMIC_RELAXED);
    totals.wait = totals.transfer = 0;
    header->latest.own_rank = totals.rank + 1;
    header->latest.rank = (uint32_t)totals.latest.rank;
    header->latest.ns = (uint64_t)totals.latest.ns;
}

/*
 * The scratch area is the part of a segment where its owner leaves data for the other ranks during
 * assisted calls. There is one, however many groups there are; a thread that finds it taken
 * sends its call to the daemon.
 *
 * Data for everyone goes in one of two halves, and data for one rank in a pair buffer. Each pair of
 * ranks has two pair buffers, one in either scratch area, and trades them after a step. So a rank
 * always writes the pair buffer that it has just read, whose cache lines its core already owns.
 * Writing lines that another core holds takes nearly twice as long.
 */
#pragma once

#include "libcail-client/group/group.h"

struct scratch_needs {
    size_t half;        /* bytes in each half */
    size_t pair_buffer; /* in each pair buffer: whole cache lines */
    size_t window;      /* in client->window, which goes with it and which the daemon may use */
};

/* Divide the scratch area for the largest rounds of @group, with @ranks on this node. */
void scratch_plan(struct cail_group *group, uint32_t ranks);

/* Map what this rank uses of @member's scratch area. The caller holds the client's lock. */
int scratch_pin(struct cail_group *group, struct local_member *member, uint32_t ranks,
                struct error *err);

/* Enough to make and use views, but not to write the scratch area. */
static inline bool scratch_try_lock(struct cail_client *client)
{
    return !atomic_flag_test_and_set_explicit(&client->scratch_taken, memory_order_acquire);
}

static inline void scratch_unlock(struct cail_client *client)
{
    atomic_flag_clear_explicit(&client->scratch_taken, memory_order_release);
}

bool scratch_take(struct cail_group *group, const struct scratch_needs *needs);

/* With the scratch area taken. False while a link may still use the window for a failed call. */
bool scratch_window_is_free(struct cail_client *client);

/* @sequence is the last that all ranks have posted: nobody reads what was left for a later one. */
void scratch_give_back(struct cail_group *group, uint32_t sequence);

/* Before @group is freed. */
void scratch_forget(struct cail_group *group);

/* local_peers_drop_freed(), unless another thread has the scratch area. */
void scratch_drop_freed_views(struct cail_client *client);

/* What a rank writes before it posts @sequence, the others read until they post the next. */
static inline char *scratch_half(const struct cail_group *group, const struct local_member *member,
                                 uint32_t sequence)
{
    return member->scratch + sequence % 2 * group->half_bytes;
}

/*
 * The pair buffer that this rank holds for the rank at @local. While the pair buffers are swapped,
 * that is in the other's scratch area, and may be written only once that rank is known to have
 * taken its scratch area.
 */
static inline char *scratch_pair_buffer(const struct cail_group *group, uint32_t local)
{
    if (group->pair_buffers_swapped)
        return group->members[local].pair_buffer;
    return group->members[group->local_rank].scratch + 2 * group->half_bytes +
           local * group->pair_bytes;
}

/* After a step before which every rank has filled its pair buffers. */
static inline void scratch_swap_pair_buffers(struct cail_group *group)
{
    group->pair_buffers_swapped = !group->pair_buffers_swapped;
}

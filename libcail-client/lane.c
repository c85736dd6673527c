#include "libcail-client/lane.h"

#include <sched.h>

#include "libcail-client/barrier.h"
#include "proto/sizes.h"

/* Only equality is tested, because ticks wrap and @tick may be long past. */
static bool may_be_reading(const struct fellow *fellow, uint32_t tick)
{
    /* Acquire, with the releases in barrier() and at the end of assist_call(). */
    uint32_t finished = fellow->seat->finished_tick;
    return box_at(fellow, tick)->tick == tick && finished != tick && finished != tick + 1 &&
           !segment_header(&fellow->segment)->gone;
}

/*
 * A rank returns from a call while others may still be copying out of its lane. They need nothing
 * from anyone to finish, so this wait is short.
 */
static void evict_user(struct cail_client *client)
{
    const struct cail_group *user = client->lane_user;

    for (uint32_t i = 0; user && i < user->fellow_count; i++)
        while (may_be_reading(&user->fellows[i], client->lane_tick))
            sched_yield();
    client->lane_user = NULL;
}

static bool reserve(struct cail_client *client, size_t offset, size_t bytes, size_t *reserved)
{
    struct error err;

    if (bytes <= *reserved)
        return true;
    bytes = round_up(bytes, 64 * KIB);
    if (arena_reserve(&client->segment, offset, bytes, &err) < 0)
        return false;
    *reserved = bytes;
    return true;
}

static bool reserve_all(const struct cail_group *group, const struct lane_needs *needs)
{
    struct cail_client *client = group->client;

    return reserve(client, SEGMENT_LANE, needs->half, &client->half_bytes[0]) &&
           reserve(client, SEGMENT_LANE + LANE_HALF_BYTES, needs->half, &client->half_bytes[1]) &&
           reserve(client, SEGMENT_TRAYS, needs->tray * group->fellow_count, &client->trays_bytes);
}

static bool widen_window(struct cail_client *client, size_t bytes)
{
    struct error err;

    if (bytes <= client->window.bytes)
        return true;
    evict_user(client);
    if (client->window.bytes > 0)
        arena_free(&client->segment, client->window.offset);
    client->window.bytes = 0;
    return arena_alloc(&client->segment, bytes, &client->window, &err) == 0;
}

bool lane_take(struct cail_group *group, const struct lane_needs *needs)
{
    struct cail_client *client = group->client;

    if (atomic_flag_test_and_set_explicit(&client->lane_taken, memory_order_acquire))
        return false;
    if (client->lane_user != group)
        evict_user(client);
    /* A frozen daemon may yet write the window for the thread that has just given it up. */
    if (!client->lost && reserve_all(group, needs) && widen_window(client, needs->window))
        return true;
    atomic_flag_clear_explicit(&client->lane_taken, memory_order_release);
    return false;
}

void lane_give_back(struct cail_group *group, uint32_t tick)
{
    struct cail_client *client = group->client;

    client->lane_tick = tick;
    atomic_store_explicit(&client->lane_user, group, memory_order_relaxed);
    atomic_flag_clear_explicit(&client->lane_taken, memory_order_release);
}

void lane_forget(struct cail_group *group)
{
    struct cail_client *client = group->client;

    /* Another thread that has the lane evicts this group before it waits for anything else. */
    while (client->lane_user == group) {
        if (atomic_flag_test_and_set_explicit(&client->lane_taken, memory_order_acquire)) {
            sched_yield();
            continue;
        }
        evict_user(client);
        atomic_flag_clear_explicit(&client->lane_taken, memory_order_release);
    }
}

/*
 * The lane is the part of a segment where its owner leaves data for the other ranks during
 * assisted calls. There is one, however many groups there are; a thread that finds it taken
 * sends its call to the daemon.
 */
#ifndef CLIENT_LANE_H
#define CLIENT_LANE_H

#include "libcail-client/group.h"

/*
 * Take the lane, with @bytes of memory in each half, and with @window_bytes in client->window:
 * memory that goes with the lane, and that the daemon may use too.
 */
bool lane_take(struct cail_group *group, size_t bytes, size_t window_bytes);

/* @tick is the last that all ranks have posted: nobody reads what was left for a later one. */
void lane_give_back(struct cail_group *group, uint32_t tick);

/* Before @group is freed. */
void lane_forget(struct cail_group *group);

/* What a rank writes before it posts @tick, the others read until they post the next. */
static inline char *lane_half(const struct fellow *fellow, uint32_t tick)
{
    return fellow->segment.base + SEGMENT_LANE + tick % 2 * LANE_HALF_BYTES;
}

#endif

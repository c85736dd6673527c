/*
 * Buffers that the ranks of a node use in place. Each rank exposes its own with its offer, and all
 * map the others'. A mapping can fail, so the ranks then vote, which costs a step. They skip the
 * vote when all have mapped these blocks before and nobody has dropped a view since.
 */
#pragma once

#include "libcail-client/group/group.h"

/* These travel beside the offer, and the functions below take the union of all ranks'. */
enum attach_flag {
    ATTACH_NEW = 1 << 16,      /* not every rank is known to have this rank's blocks in view */
    ATTACH_DROPPED = 1 << 17,  /* this rank has dropped views */
    ATTACH_RELEASED = 1 << 18, /* this rank has given memory back to the system */
    ATTACH_FLAGS = ATTACH_NEW | ATTACH_DROPPED | ATTACH_RELEASED,
};

/* Memory of this rank's: @address in @block, which lies in @space. All 0 for none. */
struct exposure {
    enum space space;
    struct block block;
    char *address;
};

/* For every offer, after scratch_take() if it takes the scratch area. */
uint32_t attach_news(struct cail_group *group);

/* Describe @mine in the draft. Needs the scratch area. Returns more flags. */
uint32_t attach_expose(struct cail_group *group, const struct exposure mine[EXPOSED_MAX]);

/* After every offer's step. */
void attach_hear_news(struct cail_group *group, uint32_t flags, bool has_scratch);

/*
 * If all ranks have exposed: set every member's @exposed, valid while the caller has the scratch
 * area. The same on all ranks: 0; -ENOMEM if one cannot map them; -ECANCELED if one has died.
 */
int attach_all(struct cail_group *group, uint32_t flags);

/* Forget which blocks all ranks have in view. */
void attach_forget(struct cail_group *group);

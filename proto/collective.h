/* The table of collectives. All other code learns from a row what a collective does. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cail-types.h"
#include "proto/value.h"

/* Up to this many nodes all send to each other in one round. */
#define RADIX_MAX 8
/* Below this, a blocking call may be offloaded in spite of a minimum that nobody has set. */
#define SMALL_CALL_BYTES ((size_t)32 << 10)
/* Up to this size an MPI sends without waiting for the receiver, so an offloaded call must too. */
#define EAGER_BYTES ((size_t)8 << 10)

struct call;
struct layout;

/* The ranks at one end of a collective. Its moves and its buffers' extents follow from both. */
enum parties {
    ALL_RANKS, /* as sources they are reduced; as targets they all get the same */
    EACH_RANK, /* each has its own block in the buffers at the other end */
    THE_ROOT,
    ALL_BUT_ROOT, /* only as targets */
};

/* What the ranks know of the size of a call's blocks. */
enum sizing {
    SIZES_SHARED,  /* all know those of all */
    SIZES_PRIVATE, /* each knows only its own, so they first find the largest */
    SIZES_NONE,    /* there is no data */
};

/* What a collective's settings can be for. Sizes are those of call_size(). */
enum setting_role {
    SETTING_ALGORITHM,   /* forces one */
    SETTING_MIN,         /* on one node, a smaller call runs natively */
    SETTING_PRIVATE_MAX, /* so does a larger one of ordinary host memory on one node, */
    SETTING_BLOCK_MAX,   /* or one with larger blocks */
    SETTING_NETWORK_MIN, /* between nodes a call runs natively below this size */
    SETTING_NETWORK_MAX, /* and above this one */
    SETTING_NETWORK,     /* in place of both without SIZES_SHARED: a switch */
    SETTING_CROSSOVER,   /* for choose_algorithm() */
    SETTING_RANKS_MAX,   /* with more ranks on a node, a non-blocking call runs natively */
    SETTING_ROLES
};

/* A field of struct cail_tuning. */
struct setting {
    const char *key; /* in cail.conf; NULL if the collective has no such setting */
    size_t offset;
    const char *variable; /* that overrides it for a job */
};

struct size_range {
    uint64_t min, max;
};

struct collective {
    const char *name;
    enum parties sources, targets;
    enum sizing sizing;
    bool uneven;   /* its blocks may differ in size and place; a call's bytes are the largest's */
    bool in_place; /* a rank's input and output may start at the same address */
    /* Even a call that stays native makes the ranks agree on their settings, if that is due. */
    bool always_agrees;
    const struct named_value *algorithms; /* between nodes, after "auto" */
    /* Set call->algorithm for a group that spans nodes, and return the rule that chose it. */
    const char *(*choose_algorithm)(struct call *call, const struct layout *layout,
                                    const struct cail_tuning *tuning);
    uint64_t two_ranks_min;               /* in place of a lower SETTING_MIN, for a group of two */
    const struct collective *declined_as; /* optional: has its SETTING_PRIVATE_MAX and _BLOCK_MAX */
    bool forcing_lifts_limits;            /* with SETTING_ALGORITHM set, every call is offloaded */
    /* Optional: in place of limits between nodes that nobody has set, where small calls would lose.
     */
    const struct size_range *network_without_small;
    struct setting settings[SETTING_ROLES];
};

/* How many blocks one rank's buffers hold; 0 for one that the rank does not use. */
struct extents {
    size_t input, output;
};

extern const struct collective collectives[CAIL_COLLECTIVE_COUNT];

static inline bool parties_include(enum parties parties, uint32_t root, uint32_t rank)
{
    return parties < THE_ROOT || (parties == THE_ROOT) == (rank == root);
}

static inline struct extents collective_extents(const struct collective *row, uint32_t ranks,
                                                uint32_t root, uint32_t rank)
{
    struct extents extents = { 0, 0 };

    if (parties_include(row->sources, root, rank))
        extents.input = row->targets == EACH_RANK ? ranks : 1;
    if (parties_include(row->targets, root, rank))
        extents.output = row->sources == EACH_RANK ? ranks : 1;
    return extents;
}

static inline bool collective_reduces(const struct collective *row)
{
    return row->sources == ALL_RANKS && row->sizing != SIZES_NONE;
}

static inline bool collective_has_root(const struct collective *row)
{
    return row->sources >= THE_ROOT || row->targets >= THE_ROOT;
}

/* Whether some buffer has a block for each rank. */
static inline bool collective_has_blocks(const struct collective *row)
{
    return row->sources == EACH_RANK || row->targets == EACH_RANK;
}

/* The values of struct cail_tuning's recovery, and the bits of its collectives. */
extern const struct named_value recovery_names[];
extern struct named_value collective_names[CAIL_COLLECTIVE_COUNT + 1];

static inline struct value_type setting_type(const struct collective *row, enum setting_role role)
{
    if (role == SETTING_ALGORITHM)
        return (struct value_type){ VALUE_CHOICE, .choices = row->algorithms };
    if (role == SETTING_NETWORK)
        return (struct value_type){ .kind = VALUE_SWITCH };
    return (struct value_type){ role == SETTING_RANKS_MAX ? VALUE_COUNT : VALUE_BYTES,
                                .max = UINT64_MAX };
}

/* The value in @tuning, or @otherwise if the collective has no setting for @role. */
static inline uint64_t collective_setting(const struct collective *row, enum setting_role role,
                                          const struct cail_tuning *tuning, uint64_t otherwise)
{
    const struct setting *setting = &row->settings[role];
    return setting->key ? *(const uint64_t *)((const char *)tuning + setting->offset) : otherwise;
}

/*
 * Whether an exchange of @size, in blocks of up to @block bytes, is past SETTING_BLOCK_MAX. So is
 * one of smaller blocks that together are too large for a core's own cache.
 */
static inline bool collective_exceeds_block_max(const struct collective *row,
                                                const struct cail_tuning *tuning, uint64_t block,
                                                uint64_t size)
{
    const uint64_t most = collective_setting(row, SETTING_BLOCK_MAX, tuning, UINT64_MAX);
    return block > most || size / 3 > most;
}

/* For ordinary host buffers on one node. CAIL copies them twice, and native MPI once. */
static inline bool collective_is_too_large_to_copy(const struct collective *row,
                                                   const struct cail_tuning *tuning, uint64_t block,
                                                   uint64_t size)
{
    const struct collective *limits = row->declined_as ?: row;

    return size > collective_setting(limits, SETTING_PRIVATE_MAX, tuning, UINT64_MAX) ||
           collective_exceeds_block_max(limits, tuning, block, size);
}

/* Its bit in the tuning's set_limits; 0 unless @role is a minimum, a limit between nodes or one on
 * ranks. */
static inline uint64_t setting_limit_bit(const struct collective *row, enum setting_role role)
{
    bool is_limit =
        row->settings[role].key && (role == SETTING_MIN || role == SETTING_NETWORK_MIN ||
                                    role == SETTING_NETWORK_MAX || role == SETTING_RANKS_MAX);
    return (uint64_t)is_limit << row->settings[role].offset / sizeof(uint64_t);
}

static inline bool collective_has_no_limits(const struct collective *row,
                                            const struct cail_tuning *tuning)
{
    return row->forcing_lifts_limits &&
           collective_setting(row, SETTING_ALGORITHM, tuning, CAIL_AUTO) != CAIL_AUTO;
}

/* These take any value. CAIL_AUTO runs nothing. */
const char *collective_name(unsigned collective);
const char *algorithm_name(unsigned algorithm);
bool algorithm_serves(unsigned algorithm, unsigned collective);

/* The vocabulary of cail.h. These values cross process boundaries: append, never renumber. */
#ifndef CAIL_TYPES_H
#define CAIL_TYPES_H

#include <stddef.h>
#include <stdint.h>

enum cail_collective {
    CAIL_ALLREDUCE,
    CAIL_ALLTOALL,
    CAIL_BCAST,
    CAIL_REDUCE,
    CAIL_ALLGATHER,
    CAIL_REDUCE_SCATTER,
    CAIL_GATHER,
    CAIL_SCATTER,
    CAIL_BARRIER,
    CAIL_ALLGATHERV,
    CAIL_ALLTOALLV,
    CAIL_COLLECTIVE_COUNT
};

/* Where a buffer has its block for one rank, if the blocks differ. */
struct cail_block {
    ptrdiff_t offset; /* in bytes */
    size_t bytes;
};

enum cail_type {
    CAIL_INT8,
    CAIL_UINT8,
    CAIL_INT16,
    CAIL_UINT16,
    CAIL_INT32,
    CAIL_UINT32,
    CAIL_INT64,
    CAIL_UINT64,
    CAIL_FLOAT,
    CAIL_DOUBLE,
    CAIL_HALF, /* IEEE binary16. One pass accumulates in float and rounds once. */
    CAIL_BFLOAT16,
    CAIL_COMPLEX_FLOAT,
    CAIL_COMPLEX_DOUBLE,
    CAIL_BOOL, /* one byte */
    /* For MINLOC and MAXLOC: struct { value; index; } with the padding that C gives it. */
    CAIL_INT16_INT32,
    CAIL_INT32_INT32,
    CAIL_INT64_INT32,
    CAIL_FLOAT_INT32,
    CAIL_DOUBLE_INT32,
    CAIL_FLOAT_FLOAT,
    CAIL_DOUBLE_DOUBLE,
    CAIL_TYPE_COUNT
};

enum cail_op {
    CAIL_SUM, /* integers wrap */
    CAIL_PROD,
    CAIL_MIN,
    CAIL_MAX,
    CAIL_LAND,
    CAIL_LOR,
    CAIL_LXOR,
    CAIL_BAND,
    CAIL_BOR,
    CAIL_BXOR,
    CAIL_MINLOC,
    CAIL_MAXLOC,
    CAIL_OP_COUNT,
    /* For floating-point types: the sum, which each rank then divides by the group's size. */
    CAIL_AVG = 64
};

enum cail_algorithm {
    CAIL_AUTO,
    CAIL_DIRECT, /* one pass over the ranks of one node; chosen, never forced */
    CAIL_RECURSIVE_DOUBLING,
    CAIL_RING,
    CAIL_RABENSEIFNER,
    CAIL_PAIRWISE,
    CAIL_BRUCK,
    CAIL_BINOMIAL,
    CAIL_RECURSIVE_MULTIPLYING,
    CAIL_REDUCE_SCATTER_ALLGATHER,
    CAIL_ALGORITHM_COUNT
};

/* Why a group stopped. The first cause sticks. */
enum cail_cause {
    CAIL_CAUSE_NONE,
    CAIL_CAUSE_DRAINED,     /* a daemon is stopping or draining */
    CAIL_CAUSE_DAEMON_LOST, /* it died, or was silent for its time-out */
    CAIL_CAUSE_LINK_LOST,
    CAIL_CAUSE_SHORTAGE, /* memory, descriptors or a configured limit */
    CAIL_CAUSE_DEVICE,   /* a CUDA error */
    CAIL_CAUSE_MISMATCH, /* ranks disagree on a call's arguments */
    CAIL_CAUSE_MEMBER_DIED,
    CAIL_CAUSE_MEMBER_LEFT,
    CAIL_CAUSE_PROTOCOL, /* a member wrote an invalid request */
    CAIL_CAUSE_TIMEOUT,  /* see cail_group_set_timeout() */
    CAIL_CAUSE_COUNT
};

/* Why a library above cail.h ran a call by its own means. */
enum cail_bypass {
    CAIL_BYPASS_TOO_SMALL,
    CAIL_BYPASS_TOO_LARGE,
    CAIL_BYPASS_TYPE,
    CAIL_BYPASS_OP,
    CAIL_BYPASS_INTERCOMMUNICATOR,
    CAIL_BYPASS_INVALID,
    CAIL_BYPASS_NO_DAEMON,
    CAIL_BYPASS_REFUSED,        /* a daemon answered, but the group could not be formed */
    CAIL_BYPASS_NO_AGREEMENT,   /* on a communicator not yet set up for such a call */
    CAIL_BYPASS_NOT_BUILT,      /* the algorithm was disabled at compile time */
    CAIL_BYPASS_RESCUED,        /* offloaded, failed, and finished natively */
    CAIL_BYPASS_TOO_MANY_RANKS, /* for a non-blocking call: see struct cail_tuning */
    CAIL_BYPASS_NOT_LISTED,     /* in the tuning's collectives */
    CAIL_BYPASS_DRAINING,       /* a daemon is draining or stopping */
    CAIL_BYPASS_NONBLOCKING_OFF,
    CAIL_BYPASS_COMPARED, /* to time it beside the offloaded ones */
    CAIL_BYPASS_COUNT
};

/* How a library above cail.h survives a failure across nodes. See cail.conf(5). */
enum cail_recovery {
    CAIL_RECOVERY_AUTO,
    CAIL_RECOVERY_CHECK,
    CAIL_RECOVERY_ABORT
};

/* The calls of one collective that are worth offloading. */
struct cail_limits {
    uint64_t min;                      /* on one node */
    uint64_t network_min, network_max; /* for groups that span nodes */
    uint64_t ranks_max;                /* on a node, for a non-blocking call */
};

/* The same for a collective that has no size on which the ranks agree. */
struct cail_switches {
    uint64_t network; /* 1 to offload it for groups that span nodes too */
    uint64_t ranks_max;
};

/*
 * Thresholds and algorithms. A call's size is that of the largest buffer of any rank.
 * The library acts on the first group; the second is for callers that have another way to run
 * a call.
 */
struct cail_tuning {
    uint64_t allreduce_algorithm;  /* enum cail_algorithm */
    uint64_t alltoall_algorithm;   /* enum cail_algorithm */
    uint64_t small_threshold;      /* between two nodes, recursive doubling below this size */
    uint64_t bruck_max;            /* Bruck up to this many bytes from one node to another */
    uint64_t alltoall_private_max; /* see cail_alltoall() */
    uint64_t alltoall_block_max;   /* likewise */
    uint64_t device_copy_max;      /* without MPS, device memory goes by the host up to this size */

    uint64_t allreduce_min;
    uint64_t alltoall_min;
    uint64_t alltoall_network_min; /* in place of alltoall_min, for groups that span nodes */
    uint64_t alltoall_network_max;
    uint64_t nprocs_threshold; /* accepted and reported; decides nothing */
    /* Where a worker alone runs a non-blocking call, it is slower past this many ranks a node. */
    uint64_t iallreduce_ranks_max;
    uint64_t ialltoall_ranks_max;
    uint64_t ibcast_ranks_max;
    uint64_t bcast_min;
    uint64_t bcast_network_min; /* in place of bcast_min, for groups that span nodes */
    uint64_t bcast_network_max;
    uint64_t allreduce_network_min; /* in place of allreduce_min, for groups that span nodes */
    uint64_t allreduce_network_max;
    uint64_t recovery;    /* enum cail_recovery */
    uint64_t set_limits;  /* bit i: field i is a limit that someone has set */
    uint64_t collectives; /* to offload: bit i for enum cail_collective i */

    uint64_t reserved[1]; /* zero */

    /* Releases append here. The library reads none of these from a group's spec. */
    struct cail_limits reduce, allgather, reduce_scatter, gather, scatter, allgatherv;
    struct cail_switches barrier, alltoallv;
};

/* The sizes that are offloaded between nodes. */
#define CAIL_NETWORK_DEFAULTS                                                                      \
    .allreduce_network_min = 8192, .allreduce_network_max = UINT64_MAX, .alltoall_network_min = 0, \
    .alltoall_network_max = 32768, .bcast_network_min = UINT64_MAX,                                \
    .bcast_network_max = UINT64_MAX

#define CAIL_ON_ONE_NODE_FROM(bytes)                                                               \
    {                                                                                              \
        bytes, UINT64_MAX, UINT64_MAX, 0                                                           \
    }

#define CAIL_TUNING_DEFAULTS                                                                       \
    {                                                                                              \
        .small_threshold = 262144, .bruck_max = 2048, .alltoall_private_max = UINT64_MAX,          \
        .alltoall_block_max = 262144, .allreduce_min = 32768, .nprocs_threshold = 4,               \
        .iallreduce_ranks_max = 4, .device_copy_max = 131072, .bcast_min = 32768,                  \
        .collectives = UINT64_MAX, .reduce = CAIL_ON_ONE_NODE_FROM(32768),                         \
        .allgather = CAIL_ON_ONE_NODE_FROM(32768), .reduce_scatter = CAIL_ON_ONE_NODE_FROM(32768), \
        .gather = CAIL_ON_ONE_NODE_FROM(UINT64_MAX), .scatter = CAIL_ON_ONE_NODE_FROM(UINT64_MAX), \
        .allgatherv = CAIL_ON_ONE_NODE_FROM(32768), CAIL_NETWORK_DEFAULTS                          \
    }

#endif

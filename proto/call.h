/* One collective call, and the decisions about it that every rank and daemon must share. */
#ifndef PROTO_CALL_H
#define PROTO_CALL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "cail-types.h"
#include "proto/error.h"

#define GROUP_RANKS_MAX 262144
#define GROUP_NODES_MAX 4096
#define NODE_RANKS_MAX 1024
#define CALL_BYTES_MAX (UINT64_C(1) << 40)

/* How many chunks of a group a node works on at once. */
#define CHUNKS_IN_FLIGHT 4

/* What all ranks must agree on. An alltoall has CAIL_UINT8 and CAIL_SUM. */
struct call {
    uint64_t bytes; /* alltoall: of one block */
    uint8_t collective, type, op, algorithm;
    uint32_t uncounted; /* 1 for cail_group_meet(), which is none of the program's calls */
};

struct layout {
    uint32_t ranks, nodes;
    uint32_t widest; /* the most ranks on one node */
};

static inline bool call_equal(const struct call *a, const struct call *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

/* How many blocks of call->bytes one buffer holds. */
static inline size_t call_blocks(const struct call *call, const struct layout *layout)
{
    return call->collective == CAIL_ALLTOALL ? layout->ranks : 1;
}

/* Set call->algorithm, and return the rule that chose it. */
const char *call_choose_algorithm(struct call *call, const struct layout *layout,
                                  const struct cail_tuning *tuning);

/* 0 if a daemon can run @call; else -EINVAL, -ENOSYS or -E2BIG. */
int call_check(const struct call *call, const struct layout *layout);

/* A call is run in chunks: this many bytes of every block at a time. */
size_t call_chunk_bytes(const struct call *call, const struct layout *layout);

void call_describe_mismatch(struct error *err, uint32_t rank_a, const struct call *a,
                            uint32_t rank_b, const struct call *b);

#endif

#include "proto/collective.h"

#include "proto/call.h"
#include "proto/sizes.h"
#include "proto/types.h"

/* On more nodes there are more rounds, and no larger ones. */
#define THRESHOLD_DIVISOR_MAX 16
#define RING_CHUNKS_MIN ((size_t)2 * CHUNKS_IN_FLIGHT)

#define KEY(field) .key = #field, .offset = offsetof(struct cail_tuning, field)
/* The settings of a struct cail_limits, and their variables. */
#define LIMITS(field, min_variable, network_min_variable, network_max_variable, ranks_variable)    \
    {                                                                                              \
        [SETTING_MIN] = { #field "_min", LIMIT(field, min), min_variable },                        \
        [SETTING_NETWORK_MIN] = { #field "_network_min", LIMIT(field, network_min),                \
                                  network_min_variable },                                          \
        [SETTING_NETWORK_MAX] = { #field "_network_max", LIMIT(field, network_max),                \
                                  network_max_variable },                                          \
        [SETTING_RANKS_MAX] = { "i" #field "_ranks_max", LIMIT(field, ranks_max),                  \
                                ranks_variable },                                                  \
    }
#define LIMIT(field, limit)                                                                        \
    (offsetof(struct cail_tuning, field) + offsetof(struct cail_limits, limit))
#define SWITCHES(field, network_variable, ranks_variable)                                          \
    {                                                                                              \
        [SETTING_NETWORK] = { #field "_network", SWITCH(field, network), network_variable },       \
        [SETTING_RANKS_MAX] = { "i" #field "_ranks_max", SWITCH(field, ranks_max),                 \
                                ranks_variable },                                                  \
    }
#define SWITCH(field, which)                                                                       \
    (offsetof(struct cail_tuning, field) + offsetof(struct cail_switches, which))
#define ALGORITHMS(...) ((const struct named_value[]){ { "auto", CAIL_AUTO }, __VA_ARGS__, { 0 } })

static const char *choose_for_allreduce(struct call *call, const struct layout *layout,
                                        const struct cail_tuning *tuning)
{
    uint32_t power_of_two = 1U << (31 - __builtin_clz(layout->nodes));
    /* In a round of recursive multiplying, every pair of its nodes trades the whole buffer. */
    size_t pairs = min_size((size_t)layout->nodes * (layout->nodes - 1) / 2, THRESHOLD_DIVISOR_MAX);
    bool two = layout->nodes == 2; /* a higher radix would change nothing */

    call->algorithm = two ? CAIL_RECURSIVE_DOUBLING : CAIL_RECURSIVE_MULTIPLYING;
    if (call->bytes < power_of_two * type_size(call->type))
        return "count < pof2";
    if (call->bytes < tuning->small_threshold / pairs)
        return two ? "msg_size < msg_small_threshold" : "msg_size < msg_small_threshold / pairs";
    /* A full pipeline hides the ring's rounds, and one peer at a time fills a link best. */
    call->algorithm = CAIL_RING;
    if (!two && layout->nodes <= RADIX_MAX && algorithm_built(CAIL_RING) &&
        call->bytes >= RING_CHUNKS_MIN * layout_chunk_bytes(layout))
        return "many chunks, few nodes";
    call->algorithm = two ? CAIL_RABENSEIFNER : CAIL_REDUCE_SCATTER_ALLGATHER;
    return two ? "msg_size >= msg_small_threshold" : "msg_size >= msg_small_threshold / pairs";
}

static const char *choose_for_alltoall(struct call *call, const struct layout *layout,
                                       const struct cail_tuning *tuning)
{
    call->algorithm = CAIL_PAIRWISE;
    if (layout->nodes <= RADIX_MAX)
        return "few nodes"; /* Bruck's rounds would cost more than the messages that it saves. */
    if (call->bytes > tuning->bruck_max / call_cell_blocks(call, layout))
        return "cell_size > bruck_max";
    call->algorithm = CAIL_BRUCK;
    return "cell_size <= bruck_max";
}

static const char *choose_the_only(struct call *call, const struct layout *layout,
                                   const struct cail_tuning *tuning)
{
    (void)layout, (void)tuning;
    call->algorithm = (uint8_t)call_row(call)->algorithms[1].value;
    return "several nodes";
}

const struct collective collectives[CAIL_COLLECTIVE_COUNT] = {
    [CAIL_ALLREDUCE] = {
        .name = "allreduce",
        .sources = ALL_RANKS,
        .targets = ALL_RANKS,
        .in_place = true,
        .always_agrees = true,
        .algorithms = ALGORITHMS({ "recursive_doubling", CAIL_RECURSIVE_DOUBLING },
                                 { "ring", CAIL_RING }, { "rabenseifner", CAIL_RABENSEIFNER },
                                 { "recursive_multiplying", CAIL_RECURSIVE_MULTIPLYING },
                                 { "reduce_scatter_allgather", CAIL_REDUCE_SCATTER_ALLGATHER }),
        .choose_algorithm = choose_for_allreduce,
        .network_without_small = &(const struct size_range){ 128 * KIB, UINT64_MAX },
        .settings = {
            [SETTING_ALGORITHM] = { KEY(allreduce_algorithm), "CAIL_ALGO" },
            [SETTING_MIN] = { KEY(allreduce_min), "CAIL_MIN_MSG_SIZE" },
            [SETTING_NETWORK_MIN] = { KEY(allreduce_network_min), "CAIL_ALLREDUCE_NETWORK_MIN" },
            [SETTING_NETWORK_MAX] = { KEY(allreduce_network_max), "CAIL_ALLREDUCE_NETWORK_MAX" },
            [SETTING_CROSSOVER] = { KEY(small_threshold), "CAIL_MSG_SMALL_THRESHOLD" },
            [SETTING_RANKS_MAX] = { KEY(iallreduce_ranks_max), "CAIL_IALLREDUCE_RANKS_MAX" },
        },
    },
    [CAIL_ALLTOALL] = {
        .name = "alltoall",
        .sources = EACH_RANK,
        .targets = EACH_RANK,
        .in_place = true,
        .always_agrees = true,
        .algorithms = ALGORITHMS({ "pairwise", CAIL_PAIRWISE }, { "bruck", CAIL_BRUCK }),
        .choose_algorithm = choose_for_alltoall,
        /* Less than this is one native message each way, which nothing beats. */
        .two_ranks_min = 1024,
        .network_without_small = &(const struct size_range){ 0, 0 },
        .forcing_lifts_limits = true,
        .settings = {
            [SETTING_ALGORITHM] = { KEY(alltoall_algorithm), "CAIL_ALLTOALL_ALGO" },
            [SETTING_MIN] = { KEY(alltoall_min), "CAIL_ALLTOALL_MIN" },
            [SETTING_PRIVATE_MAX] = { KEY(alltoall_private_max), "CAIL_ALLTOALL_PRIVATE_MAX" },
            [SETTING_BLOCK_MAX] = { KEY(alltoall_block_max), "CAIL_ALLTOALL_BLOCK_MAX" },
            [SETTING_NETWORK_MIN] = { KEY(alltoall_network_min), "CAIL_ALLTOALL_NETWORK_MIN" },
            [SETTING_NETWORK_MAX] = { KEY(alltoall_network_max), "CAIL_ALLTOALL_NETWORK_MAX" },
            [SETTING_CROSSOVER] = { KEY(bruck_max), "CAIL_BRUCK_MAX" },
            [SETTING_RANKS_MAX] = { KEY(ialltoall_ranks_max), "CAIL_IALLTOALL_RANKS_MAX" },
        },
    },
    [CAIL_BCAST] = {
        .name = "bcast",
        .sources = THE_ROOT,
        .targets = ALL_BUT_ROOT,
        .algorithms = ALGORITHMS({ "binomial", CAIL_BINOMIAL }),
        .choose_algorithm = choose_the_only,
        .settings = {
            [SETTING_MIN] = { KEY(bcast_min), "CAIL_BCAST_MIN" },
            [SETTING_NETWORK_MIN] = { KEY(bcast_network_min), "CAIL_BCAST_NETWORK_MIN" },
            [SETTING_NETWORK_MAX] = { KEY(bcast_network_max), "CAIL_BCAST_NETWORK_MAX" },
            [SETTING_RANKS_MAX] = { KEY(ibcast_ranks_max), "CAIL_IBCAST_RANKS_MAX" },
        },
    },
    [CAIL_REDUCE] = {
        .name = "reduce",
        .sources = ALL_RANKS,
        .targets = THE_ROOT,
        .in_place = true,
        .algorithms = ALGORITHMS({ "binomial", CAIL_BINOMIAL }),
        .choose_algorithm = choose_the_only,
        .settings = LIMITS(reduce, "CAIL_REDUCE_MIN", "CAIL_REDUCE_NETWORK_MIN",
                           "CAIL_REDUCE_NETWORK_MAX", "CAIL_IREDUCE_RANKS_MAX"),
    },
    [CAIL_ALLGATHER] = {
        .name = "allgather",
        .sources = EACH_RANK,
        .targets = ALL_RANKS,
        .algorithms = ALGORITHMS({ "pairwise", CAIL_PAIRWISE }),
        .choose_algorithm = choose_the_only,
        /* Below this, native MPI's single copy each way wins at some sizes. */
        .two_ranks_min = 32 * MIB,
        .settings = LIMITS(allgather, "CAIL_ALLGATHER_MIN", "CAIL_ALLGATHER_NETWORK_MIN",
                           "CAIL_ALLGATHER_NETWORK_MAX", "CAIL_IALLGATHER_RANKS_MAX"),
    },
    [CAIL_REDUCE_SCATTER] = {
        .name = "reduce_scatter",
        .sources = ALL_RANKS,
        .targets = EACH_RANK,
        .uneven = true,
        .in_place = true,
        .algorithms = ALGORITHMS({ "pairwise", CAIL_PAIRWISE }),
        .choose_algorithm = choose_the_only,
        .settings = LIMITS(reduce_scatter, "CAIL_REDUCE_SCATTER_MIN", "CAIL_REDUCE_SCATTER_NETWORK_MIN",
                           "CAIL_REDUCE_SCATTER_NETWORK_MAX", "CAIL_IREDUCE_SCATTER_RANKS_MAX"),
    },
    [CAIL_GATHER] = {
        .name = "gather",
        .sources = EACH_RANK,
        .targets = THE_ROOT,
        .algorithms = ALGORITHMS({ "pairwise", CAIL_PAIRWISE }),
        .choose_algorithm = choose_the_only,
        .settings = LIMITS(gather, "CAIL_GATHER_MIN", "CAIL_GATHER_NETWORK_MIN",
                           "CAIL_GATHER_NETWORK_MAX", "CAIL_IGATHER_RANKS_MAX"),
    },
    [CAIL_SCATTER] = {
        .name = "scatter",
        .sources = THE_ROOT,
        .targets = EACH_RANK,
        .algorithms = ALGORITHMS({ "pairwise", CAIL_PAIRWISE }),
        .choose_algorithm = choose_the_only,
        .declined_as = &collectives[CAIL_ALLTOALL],
        .settings = LIMITS(scatter, "CAIL_SCATTER_MIN", "CAIL_SCATTER_NETWORK_MIN",
                           "CAIL_SCATTER_NETWORK_MAX", "CAIL_ISCATTER_RANKS_MAX"),
    },
    [CAIL_BARRIER] = {
        .name = "barrier",
        .sources = ALL_RANKS,
        .targets = ALL_RANKS,
        .sizing = SIZES_NONE,
        .algorithms = ALGORITHMS({ "recursive_doubling", CAIL_RECURSIVE_DOUBLING },
                                 { "recursive_multiplying", CAIL_RECURSIVE_MULTIPLYING }),
        .choose_algorithm = choose_for_allreduce,
        .settings = SWITCHES(barrier, "CAIL_BARRIER_NETWORK", "CAIL_IBARRIER_RANKS_MAX"),
    },
    [CAIL_ALLGATHERV] = {
        .name = "allgatherv",
        .sources = EACH_RANK,
        .targets = ALL_RANKS,
        .uneven = true,
        .algorithms = ALGORITHMS({ "pairwise", CAIL_PAIRWISE }),
        .choose_algorithm = choose_the_only,
        .two_ranks_min = 32 * MIB,
        .settings = LIMITS(allgatherv, "CAIL_ALLGATHERV_MIN", "CAIL_ALLGATHERV_NETWORK_MIN",
                           "CAIL_ALLGATHERV_NETWORK_MAX", "CAIL_IALLGATHERV_RANKS_MAX"),
    },
    [CAIL_ALLTOALLV] = {
        .name = "alltoallv",
        .sources = EACH_RANK,
        .targets = EACH_RANK,
        .sizing = SIZES_PRIVATE,
        .uneven = true,
        .in_place = true,
        .algorithms = ALGORITHMS({ "pairwise", CAIL_PAIRWISE }),
        .choose_algorithm = choose_the_only,
        .declined_as = &collectives[CAIL_ALLTOALL],
        .settings = SWITCHES(alltoallv, "CAIL_ALLTOALLV_NETWORK", "CAIL_IALLTOALLV_RANKS_MAX"),
    },
};

struct named_value collective_names[CAIL_COLLECTIVE_COUNT + 1];

__attribute__((constructor)) static void list_names(void)
{
    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++)
        collective_names[i] = (struct named_value){ collectives[i].name, i };
}

const char *collective_name(unsigned collective)
{
    return collective < CAIL_COLLECTIVE_COUNT ? collectives[collective].name : "unknown";
}

static const char *name_in_row(unsigned algorithm, unsigned collective)
{
    const struct named_value *entry = collectives[collective].algorithms;

    if (algorithm == CAIL_DIRECT)
        return "direct";
    while (entry->name && entry->value != algorithm)
        entry++;
    return entry->name;
}

const char *algorithm_name(unsigned algorithm)
{
    const char *name = NULL;

    for (unsigned i = 0; !name && i < CAIL_COLLECTIVE_COUNT; i++)
        name = name_in_row(algorithm, i);
    return name ?: "unknown";
}

bool algorithm_serves(unsigned algorithm, unsigned collective)
{
    return collective < CAIL_COLLECTIVE_COUNT && algorithm != CAIL_AUTO &&
           name_in_row(algorithm, collective);
}

const struct named_value recovery_names[] = {
    { "auto", CAIL_RECOVERY_AUTO },
    { "check", CAIL_RECOVERY_CHECK },
    { "abort", CAIL_RECOVERY_ABORT },
    { NULL, 0 },
};

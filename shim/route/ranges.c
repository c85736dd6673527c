#include "shim/route/ranges.h"

#include "proto/sizes.h"
#include "shim/mpi/imports.h"
#include "shim/route/agreement.h"

#define EVERY_SIZE ((struct size_range){ 0, UINT64_MAX })
#define NO_SIZE ((struct size_range){ UINT64_MAX, 0 })
/* With more, a rank that reads from all would lose to native MPI's trees. */
#define FLAT_RANKS_MAX 32

/*
 * A small call gains only if one message serves several ranks and no completion check follows.
 * Limits that someone has set are obeyed regardless.
 */
static uint64_t network_limit(const struct comm *comm, const struct collective *row,
                              enum setting_role role)
{
    const struct size_range *narrower = row->network_without_small;
    const bool small_calls_gain =
        comm->defers && comm->private_comm != MPI_COMM_NULL && comm->size >= 2 * comm->nodes;

    if (small_calls_gain || !narrower || (comm->tuning.set_limits & setting_limit_bit(row, role)))
        return collective_setting(row, role, &comm->tuning, 0);
    return role == SETTING_NETWORK_MIN ? narrower->min : narrower->max;
}

static bool has_set_minimum(const struct comm *comm, const struct collective *row)
{
    return comm->tuning.set_limits & setting_limit_bit(row, SETTING_MIN);
}

/* Otherwise a collective without a size is offloaded as a small call. */
static bool is_switched_on(const struct comm *comm, const struct collective *row)
{
    return (comm->nodes != 1 && collective_setting(row, SETTING_NETWORK, &comm->tuning, 0)) ||
           (comm->nodes <= 1 && collective_setting(row, SETTING_RANKS_MAX, &comm->tuning, 0) > 0);
}

static struct size_range range_of(const struct comm *comm, const struct collective *row)
{
    const struct cail_tuning *tuning = &comm->tuning;
    struct size_range local = { collective_setting(row, SETTING_MIN, tuning, 0), UINT64_MAX };
    struct size_range network = {
        network_limit(comm, row, SETTING_NETWORK_MIN),
        network_limit(comm, row, SETTING_NETWORK_MAX),
    };

    if (collective_has_no_limits(row, tuning))
        return EVERY_SIZE;
    if (comm->size == 1 && !settings_offload_all(tuning))
        return NO_SIZE;
    if (row->sizing != SIZES_SHARED)
        return is_switched_on(comm, row) ? EVERY_SIZE : NO_SIZE;
    if (comm->nodes > 1)
        return network;
    if (comm->size == 2 && !settings_offload_all(tuning) && local.min < row->two_ranks_min)
        local.min = row->two_ranks_min;
    /* Until a group has shown which rule applies, a call that either would take forms one. */
    if (comm->nodes == 0 && network.min < local.min && network.max > 0)
        local.min = network.min;
    return local;
}

static bool intel_mpi;

static void look_for_intel_mpi(void)
{
    intel_mpi = imports_find("I_MPI_Check_image_status");
}

/* Intel MPI is as quick as CAIL, or quicker, where data only has to go from one core to another. */
static bool mpi_wins_small_calls(const struct comm *comm, const struct collective *row)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, look_for_intel_mpi);
    return (collective_has_root(row) || (comm->size == 2 && row->sizing == SIZES_SHARED)) &&
           intel_mpi;
}

/*
 * A call that may be declined must not take the shortcut for small calls: it would be offered
 * twice, and only on some ranks. A small scatter runs ahead and an alltoallv has no shortcut, so of
 * the small calls this concerns only the alltoall.
 */
static bool may_decline_small_calls(const struct comm *comm, const struct collective *row)
{
    return collective_is_too_large_to_copy(row, &comm->tuning, SMALL_CALL_BYTES, SMALL_CALL_BYTES);
}

static bool may_take_small_calls(const struct comm *comm, enum cail_collective collective)
{
    const struct collective *row = &collectives[collective];
    const struct cail_tuning *tuning = &comm->tuning;

    return comm->size > 1 && comm->nodes <= 1 && agreement_lists(comm, collective) &&
           comm->offloaded[collective].min > 0 && !mpi_wins_small_calls(comm, row) &&
           !has_set_minimum(comm, row) &&
           (collective != CAIL_ALLTOALL || !may_decline_small_calls(comm, row)) &&
           collective_setting(row, SETTING_ALGORITHM, tuning, CAIL_AUTO) == CAIL_AUTO;
}

/* Then they are offloaded anyway, but can take the same shortcut. */
static bool covers_small_calls(const struct comm *comm, enum cail_collective collective)
{
    const struct collective *row = &collectives[collective];

    return comm->offloaded[collective].min == 0 && !may_decline_small_calls(comm, row) &&
           collective_setting(row, SETTING_ALGORITHM, &comm->tuning, CAIL_AUTO) == CAIL_AUTO;
}

/* A call with a root must not make a rank wait that native MPI would let go. */
static uint64_t small_end(const struct comm *comm, enum cail_collective collective)
{
    const struct collective *row = &collectives[collective];
    const uint64_t ahead = cail_group_ahead_max(comm->group, collective);

    if (comm->size > FLAT_RANKS_MAX && collective_reduces(row))
        return row->targets == ALL_RANKS ? cail_group_relayed_max(comm->group) + 1 : 0;
    if (comm->size > FLAT_RANKS_MAX && row->targets == ALL_RANKS)
        return row->sizing == SIZES_NONE && cail_group_relayed_max(comm->group) > 0;
    if (!collective_has_root(row))
        return SMALL_CALL_BYTES;
    if (collective_has_blocks(row))
        return ahead * (uint64_t)comm->size + 1;
    return ahead >= EAGER_BYTES ? SMALL_CALL_BYTES : ahead + 1;
}

void ranges_set(struct comm *comm)
{
    const bool assists = comm->group && cail_group_assists(comm->group);

    comm->small_calls_want_group = 0;
    for (enum cail_collective i = 0; i < CAIL_COLLECTIVE_COUNT; i++) {
        comm->offloaded[i] = agreement_lists(comm, i) ? range_of(comm, &collectives[i]) : NO_SIZE;

        const bool small = may_take_small_calls(comm, i);
        comm->small_end[i] =
            assists && (small || covers_small_calls(comm, i)) ? small_end(comm, i) : 0;
        comm->small_calls_want_group |= (unsigned)(small && !comm->group) << i;
    }
}

/* Across nodes a range may yet widen, once there is a private communicator. */
bool ranges_cover_any_size(const struct comm *comm)
{
    bool offloads = false;

    for (enum cail_collective i = 0; i < CAIL_COLLECTIVE_COUNT; i++)
        offloads |=
            comm->offloaded[i].max > 0 ||
            (comm->nodes > 1 && comm->defers && agreement_lists(comm, i) &&
             collective_setting(&collectives[i], SETTING_NETWORK_MAX, &comm->tuning, 0) > 0);
    return offloads;
}

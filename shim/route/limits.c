#include "shim/route/limits.h"

static const char *setting_met(const struct comm *comm, const struct collective *row,
                               enum setting_role role, uint64_t *ret_limit)
{
    *ret_limit = collective_setting(row, role, &comm->tuning, UINT64_MAX);
    return row->settings[role].variable;
}

static const char *minimum_met(const struct comm *comm, enum cail_collective collective,
                               uint64_t *ret_limit)
{
    const struct collective *row = &collectives[collective];

    if (row->sizing != SIZES_SHARED)
        return row->settings[comm->nodes > 1 ? SETTING_NETWORK : SETTING_RANKS_MAX].variable;
    *ret_limit = comm->offloaded[collective].min;
    /* Only this one lifts the minimum between two ranks. */
    if (comm->nodes <= 1 && comm->size == 2 && *ret_limit == row->two_ranks_min)
        row = &collectives[CAIL_ALLREDUCE];
    return row->settings[comm->nodes > 1 ? SETTING_NETWORK_MIN : SETTING_MIN].variable;
}

static const char *maximum_met(const struct comm *comm, enum cail_collective collective,
                               size_t size, uint64_t *ret_limit)
{
    const struct collective *row = &collectives[collective], *limits = row->declined_as ?: row;

    if (comm->nodes > 1) {
        *ret_limit = comm->offloaded[collective].max ?: UINT64_MAX;
        return row->settings[SETTING_NETWORK_MAX].variable;
    }
    const char *variable = setting_met(comm, limits, SETTING_PRIVATE_MAX, ret_limit);
    return size > *ret_limit ? variable : setting_met(comm, limits, SETTING_BLOCK_MAX, ret_limit);
}

const char *limit_met(const struct comm *comm, enum cail_collective collective, size_t size,
                      enum cail_bypass reason, uint64_t *ret_limit)
{
    const struct collective *row = &collectives[collective];

    *ret_limit = UINT64_MAX;
    switch (reason) {
    case CAIL_BYPASS_TOO_SMALL:
        if (comm->size == 1 || (size == 0 && row->sizing == SIZES_SHARED))
            return NULL;
        return minimum_met(comm, collective, ret_limit);
    case CAIL_BYPASS_TOO_LARGE:
        return maximum_met(comm, collective, size, ret_limit);
    case CAIL_BYPASS_TOO_MANY_RANKS:
        return setting_met(comm, row, SETTING_RANKS_MAX, ret_limit);
    case CAIL_BYPASS_NOT_LISTED:
        return "CAIL_COLLECTIVES";
    case CAIL_BYPASS_NONBLOCKING_OFF:
        return "CAIL_NONBLOCKING";
    default:
        return NULL;
    }
}

/* What can be timed, and the blocks of each. */
#include "tests/bench/bench.h"

const struct collective *work_row(enum work work)
{
    if (work == WORK_COPY)
        return NULL;
    return &collectives[work == WORK_REDUCE_SCATTERV ? CAIL_REDUCE_SCATTER : (unsigned)work];
}

const char *work_name(enum work work)
{
    if (work == WORK_REDUCE_SCATTERV)
        return "reduce_scatterv";
    return work == WORK_COPY ? "copy" : work_row(work)->name;
}

bool work_has_data(enum work work)
{
    return work == WORK_COPY || work_row(work)->sizing != SIZES_NONE;
}

bool work_is_uneven(enum work work)
{
    return work != WORK_COPY && work != (enum work)CAIL_REDUCE_SCATTER && work_row(work)->uneven;
}

/* Blocks are a quarter over and under the mean by turns, so a whole buffer keeps its size. */
size_t work_block(enum work work, size_t mean, int ranks, int from, int to)
{
    if (!work_is_uneven(work))
        return mean;

    const struct collective *row = work_row(work);
    int place = (row->sources == EACH_RANK ? from : 0) + (row->targets == EACH_RANK ? to : 0);

    place %= ranks;
    if (place % 2)
        return mean - mean / 4;
    return place == ranks - 1 ? mean : mean + mean / 4;
}

/* What an interrupted call has left on all ranks, and so how they can finish it by other means. */
#include "cail.h"
#include "proto/collective.h"

#define RANKS_MAX (1 << 20)

/* The words of struct cail_damage. Each is such that the maximum over the ranks is wanted. */
enum {
    CAUSE,
    FAILED_RANK,      /* RANKS_MAX - rank, which finds the lowest */
    LONGEST,          /* finished bytes, times RANKS_MAX, plus the rank that has them */
    NEGATED_SHORTEST, /* finished bytes */
    OVERWRITTEN,      /* the input is no longer whole */
    LOST,             /* nor is the part of it that follows the finished bytes */
    FATAL_CAUSE,
};

static bool is_fatal(enum cail_cause cause)
{
    return cause == CAIL_CAUSE_MISMATCH || cause == CAIL_CAUSE_MEMBER_DIED ||
           cause == CAIL_CAUSE_TIMEOUT;
}

void cail_damage_assess(const struct cail_failure *failure, int rank, size_t block_bytes,
                        bool overwrites_input, struct cail_damage *ret_damage)
{
    const int64_t finished = (int64_t)(failure ? failure->finished_bytes : block_bytes);
    const bool lost = failure && failure->input_lost;

    *ret_damage = (struct cail_damage){ {
        [CAUSE] = failure ? failure->cause : CAIL_CAUSE_NONE,
        [FAILED_RANK] = failure ? RANKS_MAX - rank : 0,
        [LONGEST] = finished * RANKS_MAX + rank,
        [NEGATED_SHORTEST] = -finished,
        [OVERWRITTEN] = overwrites_input && (finished || lost),
        [LOST] = lost,
        [FATAL_CAUSE] = failure && is_fatal(failure->cause) ? failure->cause : CAIL_CAUSE_NONE,
    } };
}

static enum cail_remedy choose_remedy(const int64_t *words, const struct collective *row,
                                      size_t block_bytes)
{
    const int64_t longest = words[LONGEST] / RANKS_MAX;

    if (!words[FAILED_RANK])
        return CAIL_REMEDY_NONE;
    if (words[FATAL_CAUSE])
        return CAIL_REMEDY_GIVE_UP;
    if (!words[OVERWRITTEN])
        return CAIL_REMEDY_REPEAT;
    if (row->targets == ALL_RANKS)
        return !words[LOST] || (size_t)longest == block_bytes ? CAIL_REMEDY_SHARE_PREFIX
                                                              : CAIL_REMEDY_INPUT_LOST;
    /* Each result that is needed must have been finished wherever its input was overwritten. */
    if (words[LOST] || (row->targets != THE_ROOT && longest != -words[NEGATED_SHORTEST]))
        return CAIL_REMEDY_INPUT_LOST;
    return collective_reduces(row) ? CAIL_REMEDY_KEEP_PREFIX : CAIL_REMEDY_EXCHANGE_SUFFIXES;
}

void cail_damage_plan(const struct cail_damage *damage, enum cail_collective collective,
                      size_t block_bytes, struct cail_rescue *ret_rescue)
{
    const int64_t *words = damage->words;

    *ret_rescue = (struct cail_rescue){
        .remedy = choose_remedy(words, &collectives[(unsigned)collective % CAIL_COLLECTIVE_COUNT],
                                block_bytes),
        .cause = (enum cail_cause)(words[FATAL_CAUSE] ?: words[CAUSE]),
        .failed_rank = words[FAILED_RANK] ? (int)(RANKS_MAX - words[FAILED_RANK]) : -1,
        .source = (int)(words[LONGEST] % RANKS_MAX),
        .prefix_bytes = (size_t)(words[LONGEST] / RANKS_MAX),
    };
}

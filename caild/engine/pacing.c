#include "caild/engine/pacing.h"

#include "caild/engine/pipeline.h"
#include "proto/shm/progress.h"

/* Time for a rank to get from a start to its wait, or from one test to the next but one. */
#define FIRST_TRY_NS (30 * NS_PER_US)
/* Where the worker takes a rank's processor, it rests this many times as long as it works. */
#define REST_FACTOR 20
#define REST_MAX_NS (20 * NS_PER_MS)

static bool is_claimable(const struct pipeline *pipeline)
{
    for (uint32_t i = 0; i < pipeline->posters; i++)
        if (!pipeline->members[i].piece.claimable)
            return false;
    return true;
}

static uint64_t pause_ns(const struct pipeline *pipeline, enum wish wish)
{
    const struct pacing *pacing = &pipeline->pacing;
    const bool continues = pacing->started != 0 && pipeline->offset > 0;

    if (pipeline->full && continues)
        return min_size(REST_FACTOR * (pipeline->engine->now - pacing->started), REST_MAX_NS);
    if (pipeline->full)
        return NS_PER_MS;
    return continues && wish != WISH_STEP_ASIDE ? 0 : FIRST_TRY_NS;
}

bool pacing_allows_chunk(struct pipeline *pipeline)
{
    struct control_block *leader = pipeline_leader(pipeline);
    struct pacing *pacing = &pipeline->pacing;
    const uint64_t now = pipeline->engine->now;

    if (pipeline->exchange)
        return true;
    if (progress_is_held(leader->progress)) {
        *pacing = (struct pacing){ .due = now + FIRST_TRY_NS };
        return false;
    }
    if (!is_claimable(pipeline)) {
        *pacing = (struct pacing){ 0 };
        return true;
    }
    /* Until the chunks before it are committed, the ranks have had no chance. */
    if (pipeline->chunk_count > 0)
        return false;

    const enum wish wish = leader->wish;
    pacing->urged =
        wish == WISH_GO_AHEAD || (pacing->urged && pipeline->offset > 0 && wish != WISH_STEP_ASIDE);
    if (pacing->due == 0)
        pacing->due = now + pause_ns(pipeline, wish);
    if (now < pacing->due && !pacing->urged)
        return false;
    if (wish != WISH_NONE)
        leader->wish = WISH_NONE;
    pacing->due = 0;
    pacing->started = now;
    return true;
}

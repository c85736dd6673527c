#include "caild/engine/run.h"

#include "proto/types.h"

static bool is_in_scratch(const struct run *run, size_t element)
{
    return run->scratch && element >= run->schedule->scratch;
}

char *run_address(const struct run *run, size_t element)
{
    if (is_in_scratch(run, element))
        return run->scratch->base + (element - run->schedule->scratch) * type_size(run->type);
    return run->area + element * type_size(run->type);
}

static int start_transfer(struct run *run, const struct step *step, size_t element, size_t bytes)
{
    struct region *region = is_in_scratch(run, element) ? run->scratch : run->region;

    /* Counted first, since it may finish before the carrier returns. */
    run->in_flight++;

    int r = run->transfer(run, step, region, run_address(run, element), bytes);
    if (r < 0)
        run->in_flight--;
    return r;
}

static int take_step(struct run *run, const struct step *step, size_t element_bytes)
{
    char *to = run_address(run, step->to);
    char *from = run_address(run, step->from);
    char *with = run_address(run, step->with);
    size_t bytes = step->count * element_bytes;

    switch (step->kind) {
    case STEP_SEND:
        return start_transfer(run, step, step->from, bytes);
    case STEP_RECEIVE:
        return start_transfer(run, step, step->to, bytes);
    case STEP_REDUCE: {
        struct moves move = {
            .sources = { (const struct blocks[]){ { from, 0, NULL }, { with, 0, NULL } }, 2 },
            .targets = { &(struct blocks){ to, 0, NULL }, 1 },
            .bytes = bytes,
            .type = run->type,
            .op = run->op
        };
        return run->executor->run(run->executor, &move);
    }
    case STEP_COPY:
        return run->executor->copy(run->executor, (struct blocks){ to, bytes, NULL },
                                   (struct blocks){ from, bytes, NULL }, bytes, 1);
    case STEP_WAIT:
        break;
    }
    return 0;
}

int run_advance(struct run *run)
{
    size_t element_bytes = type_size(run->type);

    for (; run->next < run->schedule->step_count; run->next++) {
        const struct step *step = &run->schedule->steps[run->next];

        if (step->kind == STEP_WAIT && run->in_flight > 0)
            return 0;

        int r = take_step(run, step, element_bytes);
        if (r < 0)
            return r;
    }
    return 1;
}

int run_copy_own_cell(const struct run *run, size_t participant, size_t count)
{
    size_t bytes = count * type_size(run->type);

    if (run->schedule->output == 0)
        return 0;
    return run->executor->copy(
        run->executor, (struct blocks){ run_output(run) + participant * bytes, bytes, NULL },
        (struct blocks){ run->area + participant * bytes, bytes, NULL }, bytes, 1);
}

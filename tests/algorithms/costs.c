#include "tests/algorithms/costs.h"

#include <stdbool.h>

#include "proto/cells.h"
#include "proto/types.h"
#include "tests/algorithms/unit.h"

struct cost {
    size_t messages, elements; /* sent */
    size_t extent;             /* at most */
    bool exact;                /* else the data does not divide evenly, and these are bounds */
};

static bool overlap(size_t a, size_t a_count, size_t b, size_t b_count)
{
    return a < b + b_count && b < a + a_count;
}

static bool writes(const struct step *step, size_t start, size_t count)
{
    return step->kind != STEP_SEND && overlap(step->to, step->count, start, count);
}

static bool reads(const struct step *step, size_t start, size_t count)
{
    return (step->kind != STEP_RECEIVE && overlap(step->from, step->count, start, count)) ||
           (step->kind == STEP_REDUCE && overlap(step->with, step->count, start, count));
}

/* A link may move a transfer's data at any time up to the wait. */
static void expect_left_alone(const struct step *transfer, const struct step *step)
{
    if (transfer->kind == STEP_SEND) {
        assert_false(writes(step, transfer->from, transfer->count));
    } else {
        assert_false(writes(step, transfer->to, transfer->count));
        assert_false(reads(step, transfer->to, transfer->count));
    }
}

static void expect_sound_operands(const struct step *step, size_t extent)
{
    assert_true(step->count > 0);
    assert_false(reads(step, extent, SIZE_MAX / 2) || writes(step, extent, SIZE_MAX / 2));
    if (step->kind == STEP_COPY)
        assert_false(writes(step, step->from, step->count));
    if (step->kind == STEP_REDUCE) {
        assert_true(step->to == step->from || !writes(step, step->from, step->count));
        assert_true(step->to == step->with || !writes(step, step->with, step->count));
    }
}

/* The scratch may lie in other memory than the input and output. */
static void expect_on_one_side(const struct step *step, size_t scratch)
{
    const size_t starts[] = { step->to, step->kind == STEP_RECEIVE ? step->to : step->from,
                              step->kind == STEP_REDUCE ? step->with : scratch };

    for (size_t i = step->kind == STEP_SEND; i < LENGTH(starts); i++)
        assert_true(starts[i] >= scratch || starts[i] + step->count <= scratch);
}

/* Ranks lay out the cells without seeing the schedule. */
static void expect_layout_of_cells(const struct schedule *schedule,
                                   const struct schedule_shape *shape)
{
    struct call call = { .collective = (uint8_t)shape->collective, .type = CAIL_UINT8 };
    struct layout layout = { shape->participants, shape->participants, 1 };
    struct cells cells = cells_plan(&call, &layout, (struct placement){ 0 }, shape->count);

    if (shape->participants > 1 && shape->count > 0) {
        assert_int_equal(schedule->output, cells.output);
        assert_int_equal(schedule->scratch, cells.bytes);
    }
}

/* Unique, because the rounds of each peer and direction rise. */
static void expect_rising_rounds(const struct schedule *schedule, uint32_t participants)
{
    uint32_t(*least)[2] = test_calloc(participants, sizeof(*least));

    for (size_t i = 0; i < schedule->step_count; i++) {
        const struct step *step = &schedule->steps[i];

        if (step->kind == STEP_SEND || step->kind == STEP_RECEIVE) {
            assert_true(step->round >= least[step->peer][step->kind == STEP_SEND]);
            least[step->peer][step->kind == STEP_SEND] = step->round + 1;
        }
    }
    test_free(least);
}

void expect_well_formed(const struct schedule *schedule, const struct schedule_shape *shape)
{
    const struct step *open[STEP_TRANSFERS_MAX];
    size_t open_count = 0;
    struct oracle oracle = oracle_of(shape);
    uint32_t self = shape->participant;

    assert_true(oracle_input_blocks(&oracle, self) * shape->count <= schedule->extent);
    assert_true(schedule->output + oracle_output_blocks(&oracle, self) * shape->count <=
                schedule->scratch);
    assert_true(schedule->scratch <= schedule->extent);
    expect_layout_of_cells(schedule, shape);
    for (size_t i = 0; i < schedule->step_count; i++) {
        const struct step *step = &schedule->steps[i];

        if (step->kind == STEP_WAIT) {
            assert_true(open_count > 0);
            open_count = 0;
            continue;
        }
        expect_sound_operands(step, schedule->extent);
        expect_on_one_side(step, schedule->scratch);
        for (size_t k = 0; k < open_count; k++)
            expect_left_alone(open[k], step);
        if (step->kind == STEP_SEND || step->kind == STEP_RECEIVE) {
            assert_true(step->peer < shape->participants && step->peer != shape->participant);
            assert_true(open_count < STEP_TRANSFERS_MAX);
            open[open_count++] = step;
        }
    }
    assert_int_equal(open_count, 0);
    expect_rising_rounds(schedule, shape->participants);
}

static size_t divide_up(size_t a, size_t b)
{
    return (a + b - 1) / b;
}

static struct cost folded_cost(const struct schedule_shape *shape)
{
    size_t n = shape->count;
    size_t log_q = 0;

    while (2U << log_q <= shape->participants)
        log_q++;

    size_t q = (size_t)1 << log_q;
    bool paired = shape->participant < 2 * (shape->participants - q);
    struct cost cost = { log_q, log_q * n, 2 * n, true };

    if (paired && shape->participant % 2 == 0)
        return (struct cost){ 1, n, n, true };
    if (shape->algorithm == CAIL_RABENSEIFNER)
        cost = (struct cost){ 2 * log_q, 2 * (q - 1) * divide_up(n, q), n + divide_up(n, 2),
                              n % q == 0 };
    return paired ? (struct cost){ cost.messages + 1, cost.elements + n, 2 * n, cost.exact } : cost;
}

static bool has_only_small_factors(size_t number)
{
    for (size_t factor = 2; factor <= 7; factor++)
        while (number % factor == 0)
            number /= factor;
    return number == 1;
}

/* All that are left if that is 8 or fewer; else 4; else the largest divisor up to 7. */
static size_t radix_for(size_t rest)
{
    size_t radix = rest <= 8 ? rest : rest % 4 == 0 ? 4 : 7;

    while (rest % radix != 0)
        radix--;
    return radix;
}

static struct cost higher_radix_cost(const struct schedule_shape *shape)
{
    size_t n = shape->count, q = shape->participants, peers = 0, widest = 2;

    while (!has_only_small_factors(q))
        q--;
    for (size_t rest = q; rest > 1; rest /= radix_for(rest)) {
        peers += radix_for(rest) - 1;
        widest = radix_for(rest) > widest ? radix_for(rest) : widest;
    }

    bool paired = shape->participant < 2 * (shape->participants - q);
    struct cost cost = { peers, peers * n, widest * n, true };

    if (paired && shape->participant % 2 == 0)
        return (struct cost){ 1, n, n, true };
    if (shape->algorithm == CAIL_REDUCE_SCATTER_ALLGATHER)
        cost =
            (struct cost){ 2 * peers, 2 * (q - 1) * divide_up(n, q), 2 * n + widest, n % q == 0 };
    return (struct cost){ cost.messages + paired, cost.elements + paired * n, cost.extent,
                          cost.exact };
}

static struct cost bruck_cost(size_t p, size_t n)
{
    struct cost cost = { .extent = 2 * p * n, .exact = true };

    while ((size_t)1 << cost.messages < p)
        cost.messages++;
    for (unsigned distance = 0; distance < p; distance++)
        cost.elements += n * (size_t)__builtin_popcount(distance);
    return cost;
}

/* A participant's children are those for which it is the number without their lowest bit. */
static struct cost binomial_cost(const struct schedule_shape *shape)
{
    size_t p = shape->participants, self = (shape->participant + p - shape->root) % p;
    size_t children = 0;

    for (size_t other = self + 1; other < p; other++)
        children += (other & (other - 1)) == self;
    if (collectives[shape->collective].targets == THE_ROOT)
        return (struct cost){ self > 0, (self > 0) * shape->count, 2 * shape->count, true };
    return (struct cost){ children, children * shape->count, shape->count, true };
}

static struct cost pairwise_cost(const struct schedule_shape *shape)
{
    const struct collective *row = &collectives[shape->collective];
    const bool is_root = shape->participant == shape->root;
    size_t p = shape->participants, messages = p - 1;

    if (row->sources == THE_ROOT && !is_root)
        messages = 0;
    if (row->targets == THE_ROOT)
        messages = !is_root;
    return (struct cost){ messages, messages * shape->count, 2 * p * shape->count, true };
}

static struct cost stated_cost(const struct schedule_shape *shape)
{
    size_t p = shape->participants;
    size_t n = shape->count;

    if (n == 0)
        return (struct cost){ .exact = true };
    switch (shape->algorithm) {
    case CAIL_RING:
        return (struct cost){ 2 * (p - 1), 2 * (p - 1) * divide_up(n, p), n + divide_up(n, p),
                              n % p == 0 };
    case CAIL_PAIRWISE:
        return pairwise_cost(shape);
    case CAIL_BRUCK:
        return bruck_cost(p, n);
    case CAIL_BINOMIAL:
        return binomial_cost(shape);
    case CAIL_RECURSIVE_DOUBLING:
    case CAIL_RABENSEIFNER:
        return folded_cost(shape);
    case CAIL_RECURSIVE_MULTIPLYING:
    case CAIL_REDUCE_SCATTER_ALLGATHER:
        return higher_radix_cost(shape);
    default:
        fail_msg("add the cost that %s states to %s", algorithm_name(shape->algorithm), __FILE__);
        return (struct cost){ 0 };
    }
}

void expect_stated_cost(const struct schedule *schedule, const struct schedule_shape *shape)
{
    struct cost stated = stated_cost(shape);
    size_t messages = 0;
    size_t elements = 0;

    for (size_t i = 0; i < schedule->step_count; i++) {
        if (schedule->steps[i].kind == STEP_SEND) {
            messages++;
            elements += schedule->steps[i].count;
        }
    }
    assert_in_range(messages, stated.exact ? stated.messages : 0, stated.messages);
    assert_in_range(elements, stated.exact ? stated.elements : 0, stated.elements);
    assert_in_range(schedule->extent, 0, stated.extent);
}

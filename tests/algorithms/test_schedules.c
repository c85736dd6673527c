/* Every schedule, run in memory by run_all_locally(), where a send waits for its receive. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "caild/engine/run.h"
#include "proto/call.h"
#include "proto/types.h"
#include "tests/algorithms/costs.h"
#include "tests/algorithms/unit.h"

#define PARTICIPANTS_MAX 4096
#define EVERY_COUNT_UP_TO 130
#define EVERY_ROOT_UP_TO 33

/* Other inputs than the oracle's. All elements have four bytes. */
typedef uint32_t input_function(size_t participant, size_t index);

static struct schedule schedules[PARTICIPANTS_MAX];
static struct run runs[PARTICIPANTS_MAX];

static void need_algorithm(enum cail_algorithm algorithm)
{
    if (!algorithm_built(algorithm)) {
        print_message("# %s was disabled by configure\n", algorithm_name(algorithm));
        skip();
    }
}

/* A test's state is a shape that names only the collective and the algorithm. */
static struct schedule_shape shape_under_test(void **state, uint32_t participants, size_t count)
{
    struct schedule_shape shape = *(const struct schedule_shape *)*state;

    need_algorithm(shape.algorithm);
    shape.participants = participants;
    shape.count = count;
    return shape;
}

static void build_checked(struct schedule *schedule, const struct schedule_shape *shape)
{
    assert_int_equal(schedule_build(schedule, shape), 0);
    expect_well_formed(schedule, shape);
    expect_stated_cost(schedule, shape);
}

static bool sends_one_block_to_each(const struct schedule_shape *shape)
{
    const struct collective *row = &collectives[shape->collective];
    return row->sources == EACH_RANK && row->targets != EACH_RANK;
}

static void run_all(struct schedule_shape shape, enum cail_type type, enum cail_op op,
                    input_function *input)
{
    for (uint32_t p = 0; p < shape.participants; p++) {
        shape.participant = p;
        build_checked(&schedules[p], &shape);

        struct oracle oracle = oracle_of(&shape);
        size_t bytes = schedules[p].extent * sizeof(uint32_t);
        uint32_t *area = realloc(runs[p].area, bytes ?: 1);

        assert_non_null(area);
        memset(area, 0xee, bytes);
        oracle_write_input(&oracle, p, area);
        for (size_t i = 0; input && i < oracle_input_blocks(&oracle, p) * shape.count; i++)
            area[i] = input(p, i);
        for (size_t cell = 1; sends_one_block_to_each(&shape) && cell < shape.participants; cell++)
            memcpy(area + cell * shape.count, area, shape.count * sizeof(*area));
        runs[p] = (struct run){ &schedules[p], &host_executor, (char *)area, type, .op = op };
    }
    assert_int_equal(run_all_locally(runs, shape.participants), 0);
    for (uint32_t p = 0; p < shape.participants; p++)
        assert_int_equal(run_copy_own_cell(&runs[p], p, shape.count), 0);
}

static int release_all(void **state)
{
    (void)state;
    for (size_t p = 0; p < PARTICIPANTS_MAX; p++) {
        schedule_done(&schedules[p]);
        free(runs[p].area);
        runs[p].area = NULL;
    }
    return 0;
}

static const uint32_t *output(size_t participant)
{
    return (const uint32_t *)runs[participant].area + schedules[participant].output;
}

static uint32_t any_integer(size_t participant, size_t index)
{
    return (uint32_t)scramble(participant << 32 | index);
}

/* Of either sign, from 2^-7 to 2^9: the sum depends on its bracketing. */
static uint32_t inexact_float(size_t participant, size_t index)
{
    return (any_integer(participant, index) & 0x87ffffff) + 0x3c000000;
}

/* +0, -0 or a NaN: the minimum depends on the order of the operands. */
static uint32_t unordered_float(size_t participant, size_t index)
{
    uint32_t bits = any_integer(participant, index);

    return bits % 3 ? bits & 0x80000000 : bits | 0x7fc00000;
}

static void expect_same_bits_everywhere(struct schedule_shape shape)
{
    for (size_t p = 1; p < shape.participants; p++)
        assert_memory_equal(output(p), output(0), shape.count * sizeof(uint32_t));
}

static void check_result(struct schedule_shape shape)
{
    const struct collective *row = &collectives[shape.collective];
    struct oracle oracle = oracle_of(&shape);

    run_all(shape, CAIL_UINT32, CAIL_SUM, NULL);
    for (uint32_t p = 0; p < shape.participants; p++) {
        /* Of a single block: the root's, or that in which the others' were reduced. */
        size_t cell = row->targets != EACH_RANK || row->sources == EACH_RANK ? 0
                      : row->sources == THE_ROOT                             ? shape.root
                                                                             : p;
        assert_int_equal(oracle_find_wrong(&oracle, p, output(p) + cell * shape.count), SIZE_MAX);
    }
}

static bool has_blocks(void **state)
{
    return collective_has_blocks(&collectives[shape_under_test(state, 0, 0).collective]);
}

static void right_for_1_to_130(void **state)
{
    for (uint32_t p = 1; p <= EVERY_COUNT_UP_TO; p++) {
        const size_t whole[] = { 0, 1, p - 1, 2 * p, 257, p % 16 < 2 ? 4096 : 3 };
        const size_t block[] = { 0, 1, p < 10 || p == 18 ? 4096 : 2 + p % 5 };
        struct schedule_shape shape = shape_under_test(state, p, 1);
        uint32_t roots = oracle_roots(shape.collective, p);

        /* Every root costs the cube of the count, or more. */
        for (shape.root = 1; shape.root < roots; shape.root += p <= EVERY_ROOT_UP_TO ? 1 : p / 4)
            check_result(shape);
        for (size_t i = 0; i < (has_blocks(state) ? LENGTH(block) : LENGTH(whole)); i++) {
            shape.count = has_blocks(state) ? block[i] : whole[i];
            shape.root = shape.count == 1 ? 0 : any_integer(p, i) % roots;
            check_result(shape);
        }
    }
}

static void floats_are_identical_everywhere(void **state)
{
    struct schedule_shape shape = shape_under_test(state, 1, 67);

    for (; shape.participants <= EVERY_COUNT_UP_TO; shape.participants++) {
        run_all(shape, CAIL_FLOAT, CAIL_SUM, inexact_float);
        expect_same_bits_everywhere(shape);
        run_all(shape, CAIL_FLOAT, CAIL_MIN, unordered_float);
        expect_same_bits_everywhere(shape);
    }
}

static void expect_same_bits(enum cail_algorithm a, enum cail_algorithm b, uint32_t participants)
{
    uint32_t wanted[101];
    struct schedule_shape shape = { a, .participants = participants, LENGTH(wanted),
                                    CAIL_ALLREDUCE };
    enum cail_op op = participants % 3 ? CAIL_SUM : CAIL_MAX;
    input_function *input = op == CAIL_SUM ? inexact_float : unordered_float;

    run_all(shape, CAIL_FLOAT, op, input);
    memcpy(wanted, output(0), sizeof(wanted));
    shape.algorithm = b;
    run_all(shape, CAIL_FLOAT, op, input);
    assert_memory_equal(output(0), wanted, sizeof(wanted));
}

/* So a result does not change when a message grows past the threshold between two of them. */
static void recursive_algorithms_give_the_same_bits(void **state)
{
    (void)state;
    need_algorithm(CAIL_RABENSEIFNER);
    need_algorithm(CAIL_RECURSIVE_DOUBLING);
    for (uint32_t p = 1; p <= EVERY_COUNT_UP_TO; p++) {
        expect_same_bits(CAIL_RECURSIVE_DOUBLING, CAIL_RABENSEIFNER, p);
        expect_same_bits(CAIL_RECURSIVE_MULTIPLYING, CAIL_REDUCE_SCATTER_ALLGATHER, p);
        if ((p & (p - 1)) == 0)
            expect_same_bits(CAIL_RECURSIVE_DOUBLING, CAIL_RECURSIVE_MULTIPLYING, p);
    }
}

static void expect_default(enum cail_collective collective, size_t bytes, uint32_t nodes,
                           size_t rounds, size_t peers)
{
    struct call call = { bytes, (uint8_t)collective, .type = CAIL_UINT8 };
    bool met[64] = { false };

    call_choose_algorithm(&call, &(struct layout){ nodes, nodes, 1 },
                          &(struct cail_tuning)CAIL_TUNING_DEFAULTS);
    need_algorithm(call.algorithm);
    build_checked(schedules,
                  &(struct schedule_shape){ call.algorithm, 1, nodes, bytes, collective, 0 });
    for (const struct step *step = schedules->steps;
         step < schedules->steps + schedules->step_count; step++) {
        rounds -= step->kind == STEP_WAIT;
        if (step->kind == STEP_SEND || step->kind == STEP_RECEIVE) {
            peers -= !met[step->peer];
            met[step->peer] = true;
        }
    }
    assert_int_equal(rounds, 0);
    assert_int_equal(peers, 0);
}

static void defaults_take_few_rounds_and_links(void **state)
{
    (void)state;
    for (uint32_t nodes = 2; nodes <= 8; nodes++) {
        expect_default(CAIL_ALLREDUCE, 8, nodes, 1, nodes - 1);
        expect_default(CAIL_ALLREDUCE, 1 << 20, nodes, 2, nodes - 1);
        expect_default(CAIL_ALLTOALL, 8, nodes, 1, nodes - 1);
    }
    expect_default(CAIL_ALLREDUCE, (8 << 20) - 1, 4, 2, 3);
    expect_default(CAIL_ALLREDUCE, 8 << 20, 4, ENABLE_RING ? 6 : 2, ENABLE_RING ? 2 : 3);
    expect_default(CAIL_ALLREDUCE, 64 << 20, 16, 4, 6);
    expect_default(CAIL_ALLREDUCE, 8, 64, 3, 9);
    expect_default(CAIL_ALLREDUCE, 1 << 20, 64, 6, 9);
}

static size_t find_send(const struct schedule *schedule, uint32_t peer, const struct step *receive)
{
    for (size_t i = 0; i < schedule->step_count; i++) {
        const struct step *step = &schedule->steps[i];

        if (step->kind == STEP_SEND && step->peer == peer && step->round == receive->round) {
            assert_int_equal(step->count, receive->count);
            return i;
        }
    }
    fail_msg("nothing is sent to %u in round %u", peer, receive->round);
    return 0;
}

/* Follow one output cell of one element backwards, through each schedule that it passed. */
static void expect_origin(struct schedule_shape shape, uint32_t cell)
{
    struct schedule *schedule = &schedules[0];
    struct oracle oracle = oracle_of(&shape);
    struct origin origin = oracle_origin(&oracle, shape.participant, cell);

    build_checked(schedule, &shape);

    const uint32_t target = shape.participant;
    size_t offset = (origin.first == target ? 0 : schedule->output) + origin.first;

    for (size_t i = schedule->step_count; i-- > 0;) {
        struct step step = schedule->steps[i];
        uint32_t holder = shape.participant;

        if (step.kind == STEP_SEND || offset < step.to || offset >= step.to + step.count)
            continue;
        if (step.kind == STEP_RECEIVE) {
            shape.participant = step.peer;
            assert_int_equal(schedule_build(schedule, &shape), 0);
            i = find_send(schedule, holder, &step);
        }
        offset = schedule->steps[i].from + (offset - step.to);
    }
    assert_int_equal(shape.participant, origin.first);
    assert_int_equal(offset, target);
}

static void right_for_thousands(void **state)
{
    static const uint32_t participants[] = { 1000, 2049, 4095, PARTICIPANTS_MAX };

    for (size_t i = 0; i < LENGTH(participants); i++) {
        struct schedule_shape shape = shape_under_test(state, participants[i], 1);

        shape.root = any_integer(i, 2) % oracle_roots(shape.collective, shape.participants);
        if (!has_blocks(state)) {
            /* All of a ring's schedules together grow with participants times segments. */
            shape.count = shape.algorithm == CAIL_RING ? 5 : 1030;
            check_result(shape);
            continue;
        }

        /* With a cell for each participant they take gigabytes, so follow a sample of cells. */
        struct oracle oracle = oracle_of(&shape);
        for (size_t sample = i * 100; sample < i * 100 + 100; sample++) {
            shape.participant = any_integer(sample, 0) % shape.participants;
            size_t cells = oracle_output_blocks(&oracle, shape.participant);
            if (cells > 0 && !collective_reduces(&collectives[shape.collective]))
                expect_origin(shape, (uint32_t)(any_integer(sample, 1) % cells));
        }
    }
    if (has_blocks(state))
        check_result(shape_under_test(state, 513, 1));
}

static void only_built_algorithms_have_schedules(void **state)
{
    (void)state;
    for (enum cail_algorithm a = 0; a <= CAIL_ALGORITHM_COUNT; a++) {
        bool exists = a != CAIL_AUTO && a != CAIL_DIRECT && algorithm_built(a);
        struct schedule_shape shape = { .algorithm = a, .participants = 2, .count = 1 };

        assert_int_equal(schedule_build(&schedules[0], &shape), exists ? 0 : -ENOSYS);
    }
}

static struct CMUnitTest tests[3 + 3 * CAIL_COLLECTIVE_COUNT * CAIL_ALGORITHM_COUNT] = {
    cmocka_unit_test_teardown(only_built_algorithms_have_schedules, release_all),
    cmocka_unit_test_teardown(recursive_algorithms_give_the_same_bits, release_all),
    cmocka_unit_test_teardown(defaults_take_few_rounds_and_links, release_all),
};
static size_t test_count = 3;

#define ADD_TEST(function, shape) add_test(#function, function, shape)

static void add_test(const char *name, CMUnitTestFunction function, struct schedule_shape shape)
{
    static char names[LENGTH(tests)][100];
    static struct schedule_shape shapes[LENGTH(tests)];
    size_t i = test_count++;

    snprintf(names[i], sizeof(names[i]), "%s by %s: %s", collective_name(shape.collective),
             algorithm_name(shape.algorithm), name);
    shapes[i] = shape;
    tests[i] = (struct CMUnitTest){ names[i], function, NULL, release_all, &shapes[i] };
}

/* A schedule moves cells, so it depends on no more of a row than this. */
static bool is_tested_earlier(enum cail_collective id, unsigned algorithm)
{
    for (enum cail_collective earlier = 0; earlier < id; earlier++)
        if (collectives[earlier].sources == collectives[id].sources &&
            collectives[earlier].targets == collectives[id].targets &&
            algorithm_serves(algorithm, earlier))
            return true;
    return false;
}

static void right_for_1_to_9(void **state)
{
    for (uint32_t p = 1; p <= 9; p++)
        check_result(shape_under_test(state, p, 5));
}

int main(void)
{
    FOR_EACH_COLLECTIVE(id) {
        const struct collective *row = &collectives[id];

        for (const struct named_value *entry = row->algorithms + 1; entry->name; entry++) {
            struct schedule_shape shape = { .algorithm = (unsigned)entry->value, .collective = id };

            if (is_tested_earlier(id, shape.algorithm)) {
                ADD_TEST(right_for_1_to_9, shape);
                continue;
            }
            ADD_TEST(right_for_1_to_130, shape);
            ADD_TEST(right_for_thousands, shape);
            if (collective_reduces(row) && row->targets == ALL_RANKS)
                ADD_TEST(floats_are_identical_everywhere, shape);
        }
    }
    return _cmocka_run_group_tests("schedules", tests, test_count, NULL, NULL);
}

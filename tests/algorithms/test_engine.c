/* The interpreter's waits and errors, and the host's copies. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "caild/engine/guarded_write.h"
#include "caild/engine/run.h"
#include "tests/algorithms/unit.h"

#define SCHEDULE(...)                                                                              \
    (&(struct schedule){ .steps = (struct step[]){ __VA_ARGS__ },                                  \
                         .step_count = LENGTH(((struct step[]){ __VA_ARGS__ })) })
#define SEND(peer, round, elements)                                                                \
    {                                                                                              \
        STEP_SEND, peer, round, .from = 0, .count = (elements)                                     \
    }
#define RECEIVE(peer, round, elements)                                                             \
    {                                                                                              \
        STEP_RECEIVE, peer, round, .to = 2, .count = (elements)                                    \
    }
#define WAIT                                                                                       \
    {                                                                                              \
        .kind = STEP_WAIT                                                                          \
    }

static struct run run_of(const struct schedule *schedule, int32_t *area)
{
    return (struct run){ schedule, &host_executor, (char *)area, CAIL_INT32, .op = CAIL_SUM };
}

/* Starts a transfer that the test finishes, or fails as the test says. */
static int start_slowly(struct run *run, const struct step *step, struct region *region, void *data,
                        size_t bytes)
{
    assert_ptr_equal(region, run->region);
    assert_ptr_equal(data, run->area + (step->kind == STEP_SEND ? 0 : 2 * sizeof(int32_t)));
    assert_int_equal(bytes, step->count * sizeof(int32_t));
    return *(int *)run->carrier;
}

static void wait_holds_until_every_transfer_is_done(void **state)
{
    int32_t area[4] = { 1, 2, 30, 40 };
    struct run run = run_of(SCHEDULE(RECEIVE(1, 0, 2), SEND(1, 0, 2), WAIT,
                                     { STEP_REDUCE, .to = 0, .from = 0, .with = 2, .count = 2 }),
                            area);

    (void)state;
    run.transfer = start_slowly;
    run.carrier = &(int){ 0 };
    for (int unfinished = 2; unfinished > 0; unfinished--) {
        assert_int_equal(run_advance(&run), 0);
        assert_int_equal(run.in_flight, unfinished);
        assert_int_equal(area[0], 1);
        run_transferred(&run);
    }
    assert_int_equal(run_advance(&run), 1);
    assert_int_equal(run_advance(&run), 1);
    assert_memory_equal(area, ((int32_t[]){ 31, 42, 30, 40 }), sizeof(area));
}

static void refused_transfer_is_not_in_flight(void **state)
{
    int32_t area[4] = { 0 };
    struct run run = run_of(SCHEDULE(SEND(1, 0, 2), WAIT), area);

    (void)state;
    run.transfer = start_slowly;
    run.carrier = &(int){ -EPIPE };
    assert_int_equal(run_advance(&run), -EPIPE);
    assert_int_equal(run.in_flight, 0);
}

static int fill_at_once(struct run *run, const struct step *step, struct region *region, void *data,
                        size_t bytes)
{
    assert_ptr_equal(region, step->kind == STEP_SEND ? run->region : run->scratch);
    assert_ptr_equal(data, region->base);
    if (step->kind == STEP_RECEIVE)
        memcpy(data, (int32_t[]){ 30, 40 }, bytes);
    run_transferred(run);
    return 0;
}

static void scratch_may_lie_apart(void **state)
{
    int32_t area[4] = { 1, 2, 3, 4 }, scratch[2] = { 0 };
    struct schedule *schedule =
        SCHEDULE(RECEIVE(1, 0, 2), SEND(1, 0, 2), WAIT,
                 { STEP_REDUCE, .to = 0, .from = 0, .with = 2, .count = 2 });
    struct run run = run_of(schedule, area);

    (void)state;
    schedule->scratch = 2;
    run.region = &(struct region){ .base = (char *)area };
    run.scratch = &(struct region){ .base = (char *)scratch };
    run.transfer = fill_at_once;
    assert_int_equal(run_advance(&run), 1);
    assert_memory_equal(area, ((int32_t[]){ 31, 42, 3, 4 }), sizeof(area));
}

static int run_pair(const struct schedule *first, const struct schedule *second)
{
    int32_t areas[2][4] = { 0 };
    struct run runs[] = { run_of(first, areas[0]), run_of(second, areas[1]) };

    return run_all_locally(runs, 2);
}

static void schedules_that_do_not_fit_are_reported(void **state)
{
    const struct schedule *receiver = SCHEDULE(RECEIVE(0, 0, 2), WAIT);

    (void)state;
    assert_int_equal(run_pair(SCHEDULE(SEND(1, 0, 2), WAIT), receiver), 0);
    assert_int_equal(run_pair(SCHEDULE(SEND(1, 0, 1), WAIT), receiver), -EDEADLK);
    assert_int_equal(run_pair(SCHEDULE(SEND(1, 7, 2), WAIT), receiver), -EDEADLK);
    assert_int_equal(run_pair(SCHEDULE(SEND(2, 0, 2), WAIT), receiver), -EDEADLK);
    assert_int_equal(run_pair(SCHEDULE(SEND(1, 0, 2), WAIT, RECEIVE(1, 0, 2), WAIT),
                              SCHEDULE(SEND(0, 0, 2), WAIT, RECEIVE(0, 0, 2), WAIT)),
                     -EDEADLK);
}

#define RANKS 4
#define ROW_BYTES 40000
#define UNTOUCHED 0x5a

static char pattern(size_t rank, size_t offset)
{
    return (char)scramble(rank << 32 | offset);
}

static void fill_row(char *row, size_t rank)
{
    for (size_t i = 0; i < ROW_BYTES; i++)
        row[i] = pattern(rank, i);
}

static void copy_keeps_to_its_blocks(void **state)
{
    static char from[ROW_BYTES], to[ROW_BYTES];
    const size_t bytes = 10;
    const size_t count = 7;

    (void)state;
    fill_row(from, 0);
    for (size_t gaps = 0; gaps < 4; gaps++) {
        struct blocks target = { to, bytes + gaps % 2 * 3, NULL };
        struct blocks source = { from, bytes + gaps / 2 * 5, NULL };

        memset(to, UNTOUCHED, sizeof(to));
        assert_int_equal(host_executor.copy(&host_executor, target, source, bytes, count), 0);
        for (size_t i = 0; i < 200; i++) {
            size_t block = i / target.stride;
            size_t within = i % target.stride;
            bool copied = block < count && within < bytes;

            assert_int_equal(to[i], copied ? from[block * source.stride + within] : UNTOUCHED);
        }
    }
}

/* Rank r works in place if @in_place has bit r. */
static void check_transpose(size_t bytes, unsigned in_place)
{
    static char inputs[RANKS][ROW_BYTES], outputs[RANKS][ROW_BYTES];
    struct blocks from[RANKS], to[RANKS];

    for (size_t r = 0; r < RANKS; r++) {
        fill_row(inputs[r], r);
        fill_row(outputs[r], r);
        from[r] = (struct blocks){ inputs[r], bytes + r, NULL };
        to[r] = in_place >> r & 1 ? from[r] : (struct blocks){ outputs[r], bytes + 2, NULL };
    }
    host_run(&(struct moves){ .sources = { from, RANKS, true, NULL },
                              .targets = { to, RANKS, true, NULL },
                              .bytes = bytes });
    for (size_t r = 0; r < RANKS; r++) {
        for (size_t i = 0; i < (RANKS + 1) * to[r].stride && i < ROW_BYTES; i++) {
            size_t sender = i / to[r].stride;
            size_t within = i % to[r].stride;
            bool moved = sender < RANKS && within < bytes;

            assert_int_equal(to[r].base[i], moved
                                                ? pattern(sender, r * from[sender].stride + within)
                                                : pattern(r, i));
        }
    }
}

static void transpose_with_any_ranks_in_place(void **state)
{
    (void)state;
    for (unsigned in_place = 0; in_place < 1 << RANKS; in_place++) {
        check_transpose(1, in_place);
        check_transpose(9001, in_place);
    }
}

static struct {
    char *page;
    _Atomic uint64_t word;
    uint64_t word_after;
} interruption;

static void interrupt_copy(int number)
{
    (void)number;
    interruption.word = interruption.word_after;
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): a plain system call */
    mprotect(interruption.page, 1, PROT_READ | PROT_WRITE);
}

/* A signal stands for the freeze: the copy meets a page that it may not write. */
static void guarded_copy_goes_on_only_if_the_word_is_unchanged(void **state)
{
    const size_t page = (size_t)getpagesize();
    char *from = mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *to = from + 2 * page;
    struct sigaction before;

    (void)state;
    if (!guarded_write_exists()) {
        print_message("# skipped: this machine has no restartable sequences\n");
        skip();
    }
    for (size_t i = 0; i < 2 * page; i++)
        from[i] = (char)(scramble(i) | 1);
    sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = interrupt_copy }, &before);
    for (uint64_t changed = 0; changed < 2; changed++) {
        memset(to, 0, 2 * page);
        interruption.page = to + page;
        interruption.word = 7;
        interruption.word_after = 7 + changed;
        assert_int_equal(mprotect(interruption.page, 1, PROT_NONE), 0);
        guarded_copy(to, from, 2 * page, &interruption.word, 7);
        assert_int_equal(to[0], from[0]);
        for (size_t i = page; i < 2 * page; i++)
            assert_int_equal(to[i], changed ? 0 : from[i]);
    }
    sigaction(SIGSEGV, &before, NULL);
    munmap(from, 4 * page);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wait_holds_until_every_transfer_is_done),
        cmocka_unit_test(refused_transfer_is_not_in_flight),
        cmocka_unit_test(scratch_may_lie_apart),
        cmocka_unit_test(schedules_that_do_not_fit_are_reported),
        cmocka_unit_test(copy_keeps_to_its_blocks),
        cmocka_unit_test(transpose_with_any_ranks_in_place),
        cmocka_unit_test(guarded_copy_goes_on_only_if_the_word_is_unchanged),
    };

    return cmocka_run_group_tests_name("engine", tests, NULL, NULL);
}

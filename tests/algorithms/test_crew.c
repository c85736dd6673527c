/* Workers that share the parts of a chunk. Threads stand for them, so any machine can run this. */
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "caild/engine/crew.h"
#include "tests/algorithms/unit.h"

#define PARTS_MAX 8
#define WORKERS 3
#define ROUNDS 2000

static struct crew crew;
static atomic_uint wakes;

static void count_wake(void *arg, const void *caller, size_t count)
{
    (void)arg, (void)caller;
    wakes += (unsigned)count;
}

static int reset(void **state)
{
    (void)state;
    crew = (struct crew){ count_wake, .taken = ATOMIC_FLAG_INIT };
    wakes = 0;
    alarm(100);
    return 0;
}

/* Not atomic: the crew must order a helper's writes before the caller's reads. */
static void count_part(void *runs, size_t part)
{
    ((unsigned *)runs)[part]++;
}

/* Returns whether each part ran once, and no other. */
static bool share(size_t helpers, size_t parts, void (*run)(void *runs, size_t part))
{
    unsigned runs[PARTS_MAX + 1] = { 0 };
    bool right = true;

    crew_run(&crew, NULL, helpers, parts, run, runs);
    for (size_t part = 0; part < LENGTH(runs); part++)
        right &= runs[part] == (part < parts);
    return right;
}

static void helpers_are_woken_only_for_work_to_share(void **state)
{
    (void)state;
    assert_true(share(0, PARTS_MAX, count_part));
    assert_true(share(2, 1, count_part));
    assert_true(share(2, 0, count_part));
    assert_int_equal(wakes, 0);
    assert_true(share(2, PARTS_MAX, count_part));
    assert_int_equal(wakes, 2);
    assert_int_equal(crew_help(&crew), 0);
}

static atomic_uint entered;
static pthread_t helper;

static void *help_once(void *unused)
{
    crew_help(&crew);
    return unused;
}

/* Of two parts: the caller's ends when a helper has begun the other, which ends much later. */
static void meet_slow_helper(void *runs, size_t part)
{
    if (entered++ == 0) {
        pthread_create(&helper, NULL, help_once, NULL);
        while (entered < 2)
            sched_yield();
    } else {
        usleep(50000);
    }
    count_part(runs, part);
}

static void the_caller_waits_for_a_helper_and_need_not_wake_it_again(void **state)
{
    (void)state;
    assert_true(share(1, 2, meet_slow_helper));
    pthread_join(helper, NULL);
    assert_true(share(1, 2, count_part));
    assert_int_equal(wakes, 1);
    /* It did not come that time, so it may have gone to sleep. */
    assert_true(share(1, 2, count_part));
    assert_int_equal(wakes, 2);
}

static void share_meanwhile(void *runs, size_t part)
{
    assert_true(share(1, PARTS_MAX, count_part));
    count_part(runs, part);
}

static void a_second_caller_works_alone(void **state)
{
    (void)state;
    assert_true(share(1, 3, share_meanwhile));
    assert_int_equal(wakes, 1);
}

static atomic_uint working, wrong;

/* Now and then a part gives way, so that others come even on one processor. */
static void count_part_slowly(void *runs, size_t part)
{
    static atomic_uint calls;

    if (calls++ % 256 == 0)
        usleep(50);
    count_part(runs, part);
}

static void *work(void *unused)
{
    for (size_t round = 0; round < ROUNDS; round++) {
        wrong += !share(WORKERS - 1, 1 + round % PARTS_MAX, count_part_slowly);
        crew_help(&crew);
    }
    for (working--; working > 0; sched_yield())
        crew_help(&crew);
    return unused;
}

static void each_part_runs_once_while_all_call_and_help(void **state)
{
    pthread_t workers[WORKERS];

    (void)state;
    working = WORKERS;
    for (size_t i = 0; i < WORKERS; i++)
        assert_int_equal(pthread_create(&workers[i], NULL, work, NULL), 0);
    for (size_t i = 0; i < WORKERS; i++)
        pthread_join(workers[i], NULL);
    assert_int_equal(wrong, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(helpers_are_woken_only_for_work_to_share, reset),
        cmocka_unit_test_setup(the_caller_waits_for_a_helper_and_need_not_wake_it_again, reset),
        cmocka_unit_test_setup(a_second_caller_works_alone, reset),
        cmocka_unit_test_setup(each_part_runs_once_while_all_call_and_help, reset),
    };

    return cmocka_run_group_tests_name("crew", tests, NULL, NULL);
}

/* Runs each seed's scenario unharmed, and then again with every fault, at some or all steps. */
#include <inttypes.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "caild/log.h"
#include "proto/types.h"
#include "tests/faults/sim/world.h"

static const char usage[] =
    "usage: simulation some FIRST-SEED SEEDS    each fault at one step of each scenario\n"
    "       simulation every FIRST-SEED SEEDS   each fault at every step\n"
    "       simulation one SEED FAULT STEP      repeat a run, with the links' log\n";

static char key_folder[] = "/tmp/cail-simulation.XXXXXX";
static char key_file[sizeof(key_folder) + sizeof("/key")];
static char replay[128];

static void remove_key(void)
{
    unlink(key_file);
    rmdir(key_folder);
}

static void make_key(void)
{
    check(mkdtemp(key_folder), "%m");
    snprintf(key_file, sizeof(key_file), "%s/key", key_folder);
    umask(077);

    FILE *file = fopen(key_file, "we");
    check(file && fprintf(file, "%32s", "a key for the simulation") > 0 && fclose(file) == 0, "%m");
    atexit(remove_key);
}

static void on_crash(int number)
{
    remove_key();
    if (write(STDERR_FILENO, replay, strlen(replay)) >= 0)
        raise(number);
    _exit(EXIT_FAILURE);
}

/* A sanitizer's report ends in abort() too. */
const char *__asan_default_options(void)
{
    return "abort_on_error=1";
}

const char *__ubsan_default_options(void)
{
    return "abort_on_error=1";
}

/* After @step, and at times a little later, so that faults also fall into long waits. */
static void run_until_fault(uint64_t step, uint64_t *random)
{
    while (world.steps < step && world_step(NEVER))
        continue;
    if (random_below(random, 4) == 0)
        for (uint64_t until = world.now + random_below(random, 2 * STALL_NS); world_step(until);)
            continue;
}

/* Returns how many steps the run took. */
static uint64_t run(uint64_t seed, enum fault fault, uint64_t step)
{
    uint64_t random = scramble(scramble(seed) + step) + fault;

    snprintf(replay, sizeof(replay),
             "seed %" PRIu64 " failed; repeat it: simulation one %" PRIu64 " %u %" PRIu64 "\n",
             seed, seed, fault, step);
    scenario_draw(seed, key_file);
    run_until_fault(step, &random);
    fault_inject(fault, &random);
    /* One run in four meets a second fault while it recovers. */
    if (fault != FAULT_NONE && random_below(&random, 4) == 0) {
        run_until_fault(step + random_below(&random, 20), &random);
        fault_inject(random_below(&random, FAULT_COUNT), &random);
    }
    while (world_step(NEVER))
        continue;
    world_end();
    return world.steps;
}

static void run_seed(uint64_t seed, bool every_step)
{
    uint64_t steps = run(seed, FAULT_NONE, 0), random = seed;

    for (enum fault fault = FAULT_NONE + 1; fault < FAULT_COUNT; fault++) {
        if (!every_step)
            run(seed, fault, random_below(&random, steps));
        for (uint64_t step = 0; every_step && step < steps; step++)
            run(seed, fault, step);
    }
}

static void print_tally(void)
{
    printf("runs %" PRIu64 "\nsteps %" PRIu64 "\n", tally.runs, tally.steps);
    for (unsigned i = CAIL_DIRECT; i < CAIL_ALGORITHM_COUNT; i++)
        if (algorithm_built(i))
            printf("completed_%s %" PRIu64 "\n", algorithm_name(i), tally.completed[i]);
    for (unsigned i = CAIL_CAUSE_DRAINED; i < CAIL_CAUSE_COUNT; i++)
        if (tally.cancelled[i] > 0)
            printf("cancelled_%s %" PRIu64 "\n", cause_name(i), tally.cancelled[i]);
    printf("later_channel_messages %" PRIu64 "\n", tally.later_channel_messages);
    printf("uneven %" PRIu64 "\nby_outbox %" PRIu64 "\n", tally.uneven, tally.by_outbox);
    printf("claimed %" PRIu64 "\ntaken_over %" PRIu64 "\n", tally.claimed, tally.taken_over);
    printf("carried_on %" PRIu64 "\nundone %" PRIu64 "\n", tally.carried_on, tally.undone);
    printf("helped %" PRIu64 "\n", tally.helped);
    printf("unmappable %" PRIu64 "\n", tally.unmappable);
    printf("assisted %" PRIu64 "\ncombined %" PRIu64 "\n", tally.assisted, tally.combined);
    printf("partly_finished %" PRIu64 "\nstopped_in_a_write %" PRIu64 "\nequal_drains %" PRIu64
           "\n",
           tally.partial, tally.unsafe, tally.equal_drains);
}

static _Noreturn void exit_with_usage(void)
{
    fputs(usage, stderr);
    exit(2);
}

static uint64_t parse_number(const char *text, uint64_t bound)
{
    char *end;
    uint64_t number = strtoull(text, &end, 10);

    if (end == text || *end != '\0' || number >= bound)
        exit_with_usage();
    return number;
}

int main(int argc, char **argv)
{
    static const int crashes[] = { SIGABRT, SIGSEGV, SIGTERM };
    bool one = argc == 5 && strcmp(argv[1], "one") == 0;
    bool every = argc == 4 && strcmp(argv[1], "every") == 0;

    if (!one && !every && !(argc == 4 && strcmp(argv[1], "some") == 0))
        exit_with_usage();
    uint64_t seed = parse_number(argv[2], INT64_MAX);
    for (size_t i = 0; i < sizeof(crashes) / sizeof(*crashes); i++)
        sigaction(crashes[i],
                  &(struct sigaction){ .sa_handler = on_crash,
                                       .sa_flags = (int)(SA_RESETHAND | SA_NODEFER) },
                  NULL);
    log_set_level(one ? LOG_DEBUG : LOG_ERR);
    make_key();
    system_init();

    if (one)
        run(seed, (enum fault)parse_number(argv[3], FAULT_COUNT), parse_number(argv[4], INT64_MAX));
    for (uint64_t left = one ? 0 : parse_number(argv[3], INT64_MAX); left > 0; left--)
        run_seed(seed++, every);
    print_tally();
    return EXIT_SUCCESS;
}

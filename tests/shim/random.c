/*
 * A random program of collectives. All ranks take the same steps, each in its own part of a
 * communicator that was split.
 *
 * RANDOM_SEED    decides the program (default 1)
 * RANDOM_STEPS   its length (default 300); with 0 it runs until there is a file named stop
 * RANDOM_DEVICE  if set, buffers are on the GPU too
 *
 * What it expects of the counters holds with CAIL_MIN_MSG_SIZE=0, unless MPICH spans nodes.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/native.h"
#include "tests/shim/random_device.h"
#include "tests/shim/random_draw.h"
#include "tests/shim/random_numbers.h"

/* More than have outboxes, and fewer than the shim sets up for non-blocking calls. */
#define COMMS_MAX 44
#define PREDEFINED_COMMS 2
#define PENDING_MAX 6

static MPI_Comm comms[COMMS_MAX];
static int comm_count;
static struct call *pending[PENDING_MAX];
static unsigned memories = 1U << MALLOC | 1U << ALLOC_MEM;
static unsigned numbers, calls;
static uint64_t common, own; /* random states: the same on all ranks, and this rank's */

static uint64_t variable(const char *name, uint64_t preset)
{
    const char *text = getenv(name);
    return text && *text ? strtoull(text, NULL, 0) : preset;
}

static void expect_call(const struct call *call)
{
    if (call_is_empty(call) && call->kind != BARRIER && call->kind != ALLTOALLV)
        return;
#ifdef MPICH
    if (call->kind == ALLTOALLV && call->form != BLOCKING)
        return;
#endif
    expect(kinds[call->kind].calls, 1);
    expect(kinds[call->kind].nonblocking_calls, call->form != BLOCKING);
}

static void finish(struct call **slot)
{
    if (!*slot)
        return;
    call_finish(*slot);
    free(*slot);
    *slot = NULL;
}

/* Each rank finishes its non-blocking calls in an order of its own. */
static void make(const struct call *drawn)
{
    struct call *call = allocate(sizeof(*call));

    *call = *drawn;
    call->number = ++numbers;
    call_start(call);
    expect_call(call);
    calls++;
    if (call->form == BLOCKING) {
        call_finish(call);
        free(call);
        return;
    }
    struct call **slot = &pending[below(&own, PENDING_MAX)];
    finish(slot);
    *slot = call;
}

/* The parts of a communicator that was split make different calls. */
static uint64_t seed_for(MPI_Comm comm)
{
    MPI_Group group, world;
    int first;

    MPI_Comm_group(comm, &group);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_translate_ranks(group, 1, &(int){ 0 }, world, &first);
    MPI_Group_free(&group);
    MPI_Group_free(&world);
    common = mix(common, 0);
    return mix(common, (uint64_t)first + 1);
}

static MPI_Comm draw_comm(void)
{
    return one_in(&common, 3) ? MPI_COMM_WORLD : comms[below(&common, comm_count)];
}

static void add_comm(void)
{
    enum {
        DUPLICATE,
        REVERSED,
        SHUFFLED,
        SPLIT,
        WAYS
    } way = below(&common, WAYS);
    MPI_Comm parent = one_in(&common, 4) ? draw_comm() : MPI_COMM_WORLD;

    if (comm_count == COMMS_MAX)
        return;
    if (way == DUPLICATE)
        MPI_Comm_dup(parent, &comms[comm_count++]);
    else
        MPI_Comm_split(parent, way == SPLIT ? below(&own, 2) : 0,
                       way == REVERSED ? -rank : below(&own, 100), &comms[comm_count++]);
}

/* After 16 in a row that had no non-blocking call, the shim would set up no more for them. */
static void remove_comm(void)
{
    static unsigned removed;

    if (comm_count == PREDEFINED_COMMS)
        return;
    MPI_Comm *comm = &comms[PREDEFINED_COMMS + below(&common, comm_count - PREDEFINED_COMMS)];
    if (removed++ % 4 == 0)
        make(&(struct call){ ALLREDUCE, *comm, .length = 1, .form = NONBLOCKING });
    /* Open MPI 4.1 crashes if one of its own is pending. */
    for (int i = 0; i < PENDING_MAX; i++)
        if (pending[i] && pending[i]->comm == *comm)
            finish(&pending[i]);
    MPI_Comm_free(comm);
    *comm = comms[--comm_count];
}

static void maybe_be_late(int chances)
{
    if (one_in(&own, chances))
        usleep((useconds_t)below(&own, 3000));
}

/* The shim and the library remember the last call's arguments. */
static void repeat_a_call(void)
{
    MPI_Comm comm = draw_comm();
    struct call call;

    draw_call(&call, comm, seed_for(comm), memories);
    for (int times = one_in(&common, 8) ? 3 : 1; times > 0; times--) {
        maybe_be_late(10 * size);
        make(&call);
    }
}

/* With one sender, the others can stay behind for the whole of it. */
static void make_a_burst(void)
{
    MPI_Comm comm = draw_comm();
    const bool one_sender = one_in(&common, 2);
    int sender = below(&common, size);
    struct call call;

    maybe_be_late(size);
    for (int times = below(&common, 100); times > 0; times--) {
        sender = one_sender ? sender : below(&common, size);
        draw_quick_call(&call, comm, seed_for(comm), memories, sender);
        make(&call);
    }
}

static void take_a_step(void)
{
    const int dice = below(&common, 100);

    if (dice < 4)
        add_comm();
    else if (dice < 8)
        remove_comm();
    else if (dice < 10)
        make_a_burst();
    else if (dice < 20)
        finish(&pending[below(&own, PENDING_MAX)]);
    else
        repeat_a_call();
}

static bool is_told_to_stop(void)
{
    int stop = rank == 0 && access("stop", F_OK) == 0;

    NATIVE(Bcast)(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
    return stop;
}

static void run_program(void)
{
    static char context[64];
    const uint64_t seed = variable("RANDOM_SEED", 1), steps = variable("RANDOM_STEPS", 300);

    snprintf(context, sizeof(context), "RANDOM_SEED=%" PRIu64 " on %d ranks", seed, size);
    calls_explain_failures(context);
    draw_for_cail_alone = variable("CAIL_MIN_MSG_SIZE", 1) == 0 && steps > 0;
    common = mix(seed, 0);
    own = mix(common, (uint64_t)rank + 1);
    comms[comm_count++] = MPI_COMM_WORLD;
    comms[comm_count++] = MPI_COMM_SELF;
    /* No constructor has set it up. A blocking call does, after a non-blocking one was missed. */
    call_run(&(struct call){ ALLREDUCE, MPI_COMM_SELF, .length = 1, .form = NONBLOCKING });
    make(&(struct call){ ALLREDUCE, MPI_COMM_SELF, .length = 1 });

    for (uint64_t step = 0; steps > 0 ? step < steps : step % 16 > 0 || !is_told_to_stop();
         step++) {
        while (step == steps / 2 && comm_count < COMMS_MAX)
            add_comm();
        take_a_step();
    }
    for (int i = 0; i < PENDING_MAX; i++)
        finish(&pending[i]);
    while (comm_count > PREDEFINED_COMMS + 2)
        MPI_Comm_free(&comms[--comm_count]);
    if (rank == 0)
        dprintf(STDOUT_FILENO, "%s: %u calls\n", context, calls);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = { { "program", run_program }, { 0 } };

    if (device_open())
        memories |= 1U << DEVICE;
    return harness_main(argc, argv, (const struct test_case *const[]){ cases, NULL });
}

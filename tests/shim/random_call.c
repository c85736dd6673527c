#include "tests/shim/random_call.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/shim/random_numbers.h"

#define HANG_SECONDS 60

#define COUNTERS(name) "." name ".calls", "." name ".nonblocking_calls"
#define KIND(name, traits) name, traits, COUNTERS(name)

const struct kind_row kinds[KINDS] = {
    [ALLREDUCE] = { KIND("allreduce", REDUCES) },
    [ALLTOALL] = { KIND("alltoall", DEALS | COLLECTS) },
    [BCAST] = { KIND("bcast", FROM_ROOT) },
    [REDUCE] = { KIND("reduce", TO_ROOT | REDUCES) },
    [ALLGATHER] = { KIND("allgather", COLLECTS) },
    [ALLGATHERV] = { KIND("allgatherv", COLLECTS | UNEVEN) },
    [REDUCE_SCATTER] = { KIND("reduce_scatter", REDUCES | DEALS | UNEVEN) },
    [REDUCE_SCATTER_BLOCK] = { "reduce_scatter_block", REDUCES | DEALS,
                               COUNTERS("reduce_scatter") },
    [ALLTOALLV] = { KIND("alltoallv", DEALS | COLLECTS | UNEVEN) },
    [GATHER] = { KIND("gather", TO_ROOT | COLLECTS) },
    [SCATTER] = { KIND("scatter", FROM_ROOT | DEALS) },
    [BARRIER] = { KIND("barrier", 0) },
};

static const char *failure_context;
static char last_words[512];

static void say_last_words(void)
{
    (void)!write(STDERR_FILENO, last_words, strlen(last_words));
}

static void die_of(int number)
{
    say_last_words();
    raise(number);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI's signature */
static void die_of_error(MPI_Comm *comm, int *code, ...)
{
    char text[MPI_MAX_ERROR_STRING];

    (void)comm;
    MPI_Error_string(*code, text, &(int){ 0 });
    say_last_words();
    check_failed(__FILE__, __LINE__, text);
}

void calls_explain_failures(const char *context)
{
    static const int numbers[] = { SIGALRM, SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGTERM };
    const struct sigaction action = { .sa_handler = die_of, .sa_flags = (int)SA_RESETHAND };
    MPI_Errhandler handler;

    failure_context = context;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaction(numbers[i], &action, NULL);
    MPI_Comm_create_errhandler(die_of_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Errhandler_free(&handler);
}

static int length_of(const struct call *call, int from, int to)
{
    if (!call_has(call, UNEVEN))
        return call->length;
    return call->length +
           call->lengths[call_has(call, COLLECTS) ? from : 0][call_has(call, DEALS) ? to : 0];
}

static long total_length(const struct call *call)
{
    long total = 0;

    for (int from = 0; from < (call_has(call, COLLECTS) ? call->size : 1); from++)
        for (int to = 0; to < (call_has(call, DEALS) ? call->size : 1); to++)
            total += length_of(call, from, to);
    return total;
}

bool call_is_empty(const struct call *call)
{
    return total_length(call) == 0;
}

static void note(const struct call *call, const char *doing)
{
    static const char *const memories[] = { "malloc", "MPI_Alloc_mem", "device" };

    snprintf(last_words, sizeof(last_words),
             "rank %d: %s: %s call %u, as rank %d of %d: %s%s%s%s, root %d, %ld %s in all, "
             "operation %d; send: %s, shape %d; receive: %s, shape %d\n",
             rank, failure_context ?: "", doing, call->number, call->rank, call->size,
             call->form == BLOCKING ? "" : "non-blocking ", kinds[call->kind].name,
             call->large_count ? "_c" : "", call->in_place ? " in place" : "", call->root,
             total_length(call), elements[call->element].name, call->operation,
             call->send.blocks > 0 ? memories[call->send.memory] : "none", call->send.shape,
             call->recv.blocks > 0 ? memories[call->recv.memory] : "none", call->recv.shape);
    if (failure_context)
        alarm(HANG_SECONDS);
}

/* What ranks @first to @end - 1 have for rank @to. */
static struct origin origin_of(const struct call *call, int first, int end, int to)
{
    struct origin origin = { call->element, call->operation, .count = end - first };

    for (int from = first; from < end; from++)
        origin.streams[from - first] =
            mix(mix(call->number, (uint64_t)from), call_has(call, DEALS) ? (uint64_t)to : 0);
    return origin;
}

static bool sends(const struct call *call)
{
    return call->kind != BARRIER && (!call_has(call, FROM_ROOT) || call->rank == call->root);
}

static bool receives(const struct call *call)
{
    if (call->kind == BCAST)
        return call->rank != call->root;
    return call->kind != BARRIER && (!call_has(call, TO_ROOT) || call->rank == call->root);
}

static bool is_in_place(const struct call *call)
{
    return call->in_place && sends(call) && receives(call);
}

/* With the blocks of this rank's input, or else of its output. */
static void create(const struct call *call, struct buffer *buffer, bool input, uint64_t *random)
{
    int lengths[RANKS_MAX];

    *buffer = (struct buffer){
        .element = call->element,
        .memory = (enum memory)one_of(random, call->memories),
        .blocks = call_has(call, input ? DEALS : COLLECTS) ? call->size : 1,
    };
    buffer->shape = call_has(call, REDUCES) ? PREDEFINED : (enum shape)one_of(random, call->shapes);
    for (int i = 0; i < buffer->blocks; i++)
        lengths[i] = input ? length_of(call, call->rank, i) : length_of(call, i, call->rank);
    buffer_create(buffer, lengths,
                  call->scattered && call_has(call, UNEVEN) && !call_has(call, REDUCES) &&
                      call_has(call, input ? DEALS : COLLECTS),
                  random);
}

static void write_input(const struct call *call, struct buffer *buffer)
{
    const bool dealt = call_has(call, DEALS);

    for (int to = 0; to < (dealt ? call->size : 1); to++) {
        const struct origin origin = origin_of(call, call->rank, call->rank + 1, to);
        buffer_write(buffer, dealt || buffer->blocks == 1 ? to : call->rank,
                     length_of(call, call->rank, to), &origin);
    }
}

void call_start(struct call *call)
{
    MPI_Comm_rank(call->comm, &call->rank);
    MPI_Comm_size(call->comm, &call->size);
    CHECK(call->size <= RANKS_MAX);

    uint64_t random = mix(call->seed, (uint64_t)call->rank);
    const bool send_in_place = is_in_place(call) && call->kind != SCATTER;
    const bool recv_in_place = is_in_place(call) && call->kind == SCATTER;

    buffer_make_up(&call->send, &random);
    buffer_make_up(&call->recv, &random);
    /* Open MPI 4.1 counts a reference to this type, though it is to be ignored. */
    if (send_in_place && call->form != BLOCKING)
        call->send.type = MPI_DATATYPE_NULL;
    if (sends(call) && !send_in_place)
        create(call, &call->send, true, &random);
    if (receives(call) && !recv_in_place)
        create(call, &call->recv, send_in_place && call_has(call, REDUCES), &random);
    if (sends(call))
        write_input(call, send_in_place ? &call->recv : &call->send);
    buffer_upload(&call->send);
    buffer_upload(&call->recv);

    note(call, "starting");
    call->request = MPI_REQUEST_NULL;
    CHECK(call_issue(call, send_in_place ? MPI_IN_PLACE : call->send.address,
                     recv_in_place ? MPI_IN_PLACE : call->recv.address) == MPI_SUCCESS);
    if (one_in(&random, 2)) {
        buffer_free_type(&call->send);
        buffer_free_type(&call->recv);
    }
}

static void write_output(struct call *call)
{
    struct buffer *recv = &call->recv;

    if (call_has(call, REDUCES)) {
        const struct origin origin = origin_of(call, 0, call->size, call->rank);
        const int length = length_of(call, 0, call->rank);

        if (is_in_place(call))
            buffer_accept(recv, length, (int)total_length(call));
        buffer_write(recv, 0, length, &origin);
        return;
    }
    for (int block = 0; block < recv->blocks; block++) {
        const int from = call_has(call, FROM_ROOT) ? call->root : block;
        const struct origin origin = origin_of(call, from, from + 1, call->rank);

        buffer_write(recv, block, length_of(call, from, call->rank), &origin);
    }
}

void call_finish(struct call *call)
{
    note(call, "finishing");
    for (int done = call->number % 4 != 0; !done && call->request != MPI_REQUEST_NULL;
         sched_yield())
        CHECK(MPI_Test(&call->request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    if (call->request != MPI_REQUEST_NULL)
        CHECK(MPI_Wait(&call->request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    if (call->recv.blocks > 0)
        write_output(call);
    if (!buffer_is_right(&call->send, "send") || !buffer_is_right(&call->recv, "receive")) {
        say_last_words();
        check_failed(__FILE__, __LINE__, "the buffers are right");
    }
    buffer_destroy(&call->send);
    buffer_destroy(&call->recv);
    note(call, "after");
}

void call_run(struct call *call)
{
    static unsigned calls;

    call->seed = call->number = ++calls;
    call_start(call);
    call_finish(call);
}

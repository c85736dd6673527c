#include "tests/collectives/support.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/bench/driver.h"
#include "tests/mpi_functions.h"
#include "tests/native.h"

#define GUARD ((size_t)64)

enum role {
    ROLE_SEND,
    ROLE_RECV,
    ROLE_INPUT,    /* what the send buffer holds, on the host */
    ROLE_EXPECTED, /* what the receive buffer should hold */
    ROLE_FETCHED,  /* a copy of a device buffer */
    ROLE_COUNT
};

struct job job;
static bool failed;
static uint64_t seed;

/* Kept from call to call, since faulting in pages would take most of a test's time. */
static struct arena {
    char *base;
    size_t bytes;
} arenas[MEMORY_DEVICE + 1][ROLE_COUNT];

void exit_with_usage(const char *usage, bool asked)
{
    fprintf(asked ? stdout : stderr, "usage: %s %s\n", program_invocation_short_name, usage);
    exit(asked ? EXIT_SUCCESS : EXIT_FAILURE);
}

size_t parse_count(const char *text, long min, const char *usage)
{
    char *end = NULL;
    long value = strtol(text, &end, 10);

    if (end == text || *end || value < min || value > INT_MAX) {
        fprintf(stderr, "'%s' is not a number from %ld to %d\n", text, min, INT_MAX);
        exit_with_usage(usage, false);
    }
    return (size_t)value;
}

size_t parse_flags(int argc, char **argv, const char *algorithm_variable, const char *usage)
{
    size_t count = 0;

    for (int flag; (flag = getopt(argc, argv, "a:c:h")) != -1;) {
        if (flag == 'a')
            setenv(algorithm_variable, optarg, 1);
        else if (flag == 'c')
            count = parse_count(optarg, 1, usage);
        else
            exit_with_usage(usage, flag == 'h');
    }
    if (optind < argc)
        exit_with_usage(usage, false);
    return count;
}

void job_start(enum memory memory)
{
    struct error err;

    if (memory == MEMORY_DEVICE && driver_open(&err) < 0) {
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, err.text);
        exit(EXIT_FAILURE);
    }
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);
}

void job_report(bool passed, const char *format, ...)
{
    int all_passed = passed;
    va_list arguments;

    NATIVE(Allreduce)(MPI_IN_PLACE, &all_passed, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    failed |= !all_passed;
    if (job.rank != 0)
        return;

    fputs(all_passed ? "PASS: " : "FAIL: ", stdout);
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
}

void job_print_expectations(void)
{
    FOR_EACH_COLLECTIVE(id) {
        const char *name = collective_name(id);
        const char *variable = collectives[id].settings[SETTING_ALGORITHM].variable;
        const char *forced = variable ? getenv(variable) : NULL;
        unsigned long calls = job.calls[id] * (unsigned long)job.ranks;

        if (job.rank != 0)
            return;
        printf("expect .%s.calls %lu\nexpect [.%s.native[]]|add 0\n", name, calls, name);
        printf("expect .%s.nonblocking_calls %lu\n", name,
               job.nonblocking_calls[id] * (unsigned long)job.ranks);
        if (forced)
            printf("expect .%s.algorithms.%s.calls %lu\n", name, forced, calls);
    }
}

static void arena_release(struct arena *arena, enum memory memory)
{
    if (memory == MEMORY_ORDINARY)
        free(arena->base);
    else if (arena->base && memory == MEMORY_SHARED)
        MPI_Free_mem(arena->base);
    else if (arena->base)
        driver_check(driver.free(arena->base), "free memory");
    *arena = (struct arena){ NULL, 0 };
}

int job_finish(void)
{
    for (enum memory memory = 0; memory <= MEMORY_DEVICE; memory++)
        for (enum role role = 0; role < ROLE_COUNT; role++)
            arena_release(&arenas[memory][role], memory);
    MPI_Finalize();
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static char *arena_get(enum memory memory, enum role role, size_t bytes)
{
    struct arena *arena = &arenas[memory][role];
    void *base = NULL;

    if (arena->base && bytes <= arena->bytes)
        return arena->base;

    arena_release(arena, memory);
    bytes += bytes / 4;
    if (memory == MEMORY_ORDINARY)
        base = malloc(bytes);
    else if (memory == MEMORY_SHARED)
        MPI_Alloc_mem((MPI_Aint)bytes, MPI_INFO_NULL, &base);
    else
        driver_check(driver.alloc(&base, bytes), "allocate memory");
    if (!base) {
        fprintf(stderr, "rank %d: no room for %zu bytes; use a smaller count\n", job.rank, bytes);
        exit(EXIT_FAILURE);
    }
    *arena = (struct arena){ base, bytes };
    return base;
}

/* Room for @bytes between two guards. */
static char *image_new(enum role role, size_t bytes)
{
    char *image = arena_get(MEMORY_ORDINARY, role, bytes + 2 * GUARD);

    memset(image, FILLER, GUARD);
    memset(image + GUARD + bytes, FILLER, GUARD);
    return image + GUARD;
}

struct buffer {
    char *data;
    size_t bytes;
    bool on_device;
};

/* A guarded buffer that holds @image, or filler if that is NULL. */
static struct buffer buffer_new(enum memory memory, enum role role, const char *image, size_t bytes,
                                size_t alignment)
{
    size_t total = bytes + 2 * GUARD, noise = mix(seed, (uint64_t)job.rank, role);

    if (memory == MEMORY_MIXED)
        memory = noise >> 8 & 1 ? MEMORY_SHARED : MEMORY_ORDINARY;
    char *start = arena_get(memory, role, total + GUARD) + noise % 4 * alignment;

    if (memory == MEMORY_DEVICE)
        driver_copy(start,
                    image ? image - GUARD
                          : memset(arena_get(MEMORY_ORDINARY, ROLE_FETCHED, total), FILLER, total),
                    total);
    else if (image)
        memcpy(start, image - GUARD, total);
    else
        memset(start, FILLER, total);
    return (struct buffer){ start + GUARD, bytes, memory == MEMORY_DEVICE };
}

static bool buffer_holds(struct buffer buffer, const char *image, const char *name)
{
    size_t total = buffer.bytes + 2 * GUARD, at = 0;
    const char *have = buffer.data - GUARD, *want = image - GUARD;

    if (buffer.on_device) {
        char *fetched = arena_get(MEMORY_ORDINARY, ROLE_FETCHED, total);
        driver_copy(fetched, have, total);
        have = fetched;
    }
    if (memcmp(have, want, total) == 0)
        return true;

    while (have[at] == want[at])
        at++;
    fprintf(stderr, "rank %d: byte %td of the %zu-byte %s buffer is 0x%02x, not 0x%02x\n", job.rank,
            (ptrdiff_t)(at - GUARD), buffer.bytes, name, (uint8_t)have[at], (uint8_t)want[at]);
    return false;
}

/* What one rank's buffers hold before and after a call. */
struct images {
    char *input, *expected;
    size_t input_bytes, output_bytes;
    bool input_is_whole;        /* in place, the output lies within it */
    size_t input_at, output_at; /* in the one buffer of a call in place */
};

/* The input, and round it any room for the output. */
static struct buffer buffer_in_place(const struct mpi_case *call, const struct images *images)
{
    const size_t alignment = call->type->extent;

    if (images->input_is_whole)
        return buffer_new(call->memory, ROLE_SEND, images->input, images->input_bytes, alignment);

    struct buffer whole =
        buffer_new(call->memory, ROLE_RECV, NULL, images->output_bytes, alignment);
    if (whole.on_device)
        driver_copy(whole.data + images->input_at, images->input, images->input_bytes);
    else
        memcpy(whole.data + images->input_at, images->input, images->input_bytes);
    return whole;
}

/* What follows a shorter output in place is the input, which MPI may use as it likes. */
static bool holds_in_place(struct buffer whole, const struct images *images)
{
    if (images->output_bytes == whole.bytes)
        return buffer_holds(whole, images->expected, "receive");

    char *fetched = arena_get(MEMORY_ORDINARY, ROLE_FETCHED, whole.bytes);
    if (whole.on_device)
        driver_copy(fetched, whole.data, whole.bytes);
    const char *output = (whole.on_device ? fetched : whole.data) + images->output_at;
    return memcmp(output, images->expected, images->output_bytes) == 0;
}

static bool run_and_compare(const struct mpi_case *call, const struct oracle *oracle,
                            const struct images *images)
{
    MPI_Request request = MPI_REQUEST_NULL;
    struct mpi_tables tables;
    const struct type *type = call->type;
    struct buffer send = call->in_place ? buffer_in_place(call, images)
                                        : buffer_new(call->memory, ROLE_SEND, images->input,
                                                     images->input_bytes, type->extent);
    struct buffer recv = call->in_place ? send
                                        : buffer_new(call->memory, ROLE_RECV, NULL,
                                                     images->output_bytes, type->extent);

    if (call->seconds)
        NATIVE(Barrier)(call->comm);
    double start = MPI_Wtime();
    mpi_collective(
        oracle, (struct mpi_arguments){ send.data, recv.data, type->handle,
                                        call->user_op ? call->user_op : ops[call->op].handle,
                                        call->comm, call->nonblocking ? &request : NULL, &tables });
    if (call->nonblocking)
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (call->seconds)
        *call->seconds = MPI_Wtime() - start;

    if (call->in_place)
        return holds_in_place(recv, images);
    return buffer_holds(recv, images->expected, "receive") &&
           buffer_holds(send, images->input, "send");
}

/* What @side of this rank holds before or after the call. */
static char *image_of(const struct mpi_case *call, const struct oracle *oracle, uint32_t self,
                      enum oracle_side side)
{
    const size_t element = call->type->extent, bytes = oracle_extent(oracle, self, side) * element;
    char *image = image_new(side == ORACLE_INPUT ? ROLE_INPUT : ROLE_EXPECTED, bytes);

    if (oracle_is_uneven(oracle))
        memset(image, FILLER, bytes);
    for (uint32_t i = 0; i < oracle_blocks(oracle, self, side); i++) {
        const struct place place = oracle_place(oracle, self, side, i);
        const struct origin origin =
            side == ORACLE_INPUT ? (struct origin){ self, 1, i } : oracle_origin(oracle, self, i);
        struct reduction reduction = { call->type, call->op, call->full_range, (int)oracle->ranks,
                                       mix(seed, origin.block, 0) };
        char *to = image + place.at * element;

        if (collective_reduces(&collectives[call->collective]))
            write_reduced(&reduction, (int)origin.first, (int)origin.ranks, to, place.count);
        else
            write_block(reduction.seed, (int)origin.first, to, place.count);
    }
    return image;
}

bool check_call(struct mpi_case call)
{
    const struct collective *row = &collectives[call.collective];
    int rank, ranks;

    if (!call.comm)
        call.comm = MPI_COMM_WORLD;
    if (!collective_reduces(row))
        call.type = type_of(MPI_BYTE);
    MPI_Comm_rank(call.comm, &rank);
    MPI_Comm_size(call.comm, &ranks);
    seed++;
    const bool counted = call.count > 0 || row->sizing != SIZES_SHARED;
    job.calls[call.collective] += counted;
    job.nonblocking_calls[call.collective] += counted && call.nonblocking;

    const struct oracle oracle = { call.collective, (uint32_t)ranks, (uint32_t)call.root,
                                   call.count,      (uint32_t)seed,  call.in_place,
                                   call.uneven };
    const uint32_t self = (uint32_t)rank;
    const size_t element = call.type->extent;
    const struct overlay overlay = oracle_overlay(&oracle, self);
    struct images images = { image_of(&call, &oracle, self, ORACLE_INPUT),
                             image_of(&call, &oracle, self, ORACLE_OUTPUT),
                             oracle_extent(&oracle, self, ORACLE_INPUT) * element,
                             oracle_extent(&oracle, self, ORACLE_OUTPUT) * element,
                             oracle_input_blocks(&oracle, self) >=
                                 oracle_output_blocks(&oracle, self),
                             overlay.input * element,
                             overlay.output * element };

    call.in_place = overlay.applies;
    if (run_and_compare(&call, &oracle, &images))
        return true;
    fprintf(stderr, "rank %d: that was call %u, %s of %zu %s, op %s, root %d%s%s%s\n", job.rank,
            oracle.seed, row->name, call.count, call.type->name, ops[call.op].name, call.root,
            call.in_place ? ", in place" : "", oracle_is_uneven(&oracle) ? ", uneven" : "",
            call.nonblocking ? ", non-blocking" : "");
    return false;
}

/*
 * The MPI job of tools/chaos. It makes checked calls of random kinds until a file appears, and
 * keeps each rank's tally in DIR/rank-N, which the script reads while it runs.
 */
#include <fcntl.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/bench/driver.h"

#define COUNT_BITS_MAX 18
#define COUNT_MAX ((size_t)1 << COUNT_BITS_MAX)
#define BUFFER_BYTES (COUNT_MAX * sizeof(uint32_t))
#define CALLS_BETWEEN_LOOKS 16
#define EXIT_WRONG 3
#define EXIT_MPI_ERROR 4

static const char usage[] = "usage: chaos_job DIR SEED ordinary|shared|device, from tools/chaos\n";

enum place {
    PLACE_ORDINARY,
    PLACE_SHARED,
    PLACE_DEVICE,
    PLACE_COUNT
};

static const char *const place_names[] = { "ordinary", "shared", "device" };

/* tools/chaos knows this layout. */
struct tally {
    uint64_t calls; /* completed and found right */
    uint64_t wrong;
    uint64_t pause_us; /* from the script: between calls, while no fault is near */
};

struct call {
    uint32_t number;
    bool alltoall, in_place, nonblocking;
    enum place place;
    size_t count; /* alltoall: of one block */
};

static int rank, ranks;
static volatile struct tally *tally;
static uint32_t *buffers[PLACE_COUNT]; /* each holds a send and a receive buffer */
static uint32_t mirror[COUNT_MAX];

static uint32_t value_of(int owner, const struct call *call, size_t index)
{
    uint32_t mixed = ((uint32_t)index + 1) * 2654435761U + call->number * 40503U;
    return (mixed ^ mixed >> 15) * (2 * (uint32_t)owner + 3);
}

static uint32_t expected_at(const struct call *call, size_t index)
{
    uint32_t sum = 0;

    if (call->alltoall)
        return value_of((int)(index / call->count), call,
                        (size_t)rank * call->count + index % call->count);
    for (int owner = 0; owner < ranks; owner++)
        sum += value_of(owner, call, index);
    return sum;
}

static void copy(const struct call *call, void *to, const void *from, size_t count)
{
    if (call->place == PLACE_DEVICE)
        driver_copy(to, from, count * sizeof(uint32_t));
    else
        memcpy(to, from, count * sizeof(uint32_t));
}

static int issue(const struct call *call, const void *send, void *recv)
{
    int count = (int)call->count;
    MPI_Request request;

    if (!call->nonblocking)
        return call->alltoall
                   ? MPI_Alltoall(send, count, MPI_UINT32_T, recv, count, MPI_UINT32_T,
                                  MPI_COMM_WORLD)
                   : MPI_Allreduce(send, recv, count, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD);

    int r = call->alltoall ? MPI_Ialltoall(send, count, MPI_UINT32_T, recv, count, MPI_UINT32_T,
                                           MPI_COMM_WORLD, &request)
                           : MPI_Iallreduce(send, recv, count, MPI_UINT32_T, MPI_SUM,
                                            MPI_COMM_WORLD, &request);
    return r == MPI_SUCCESS ? MPI_Wait(&request, MPI_STATUS_IGNORE) : r;
}

static void give_up(const struct call *call, const char *what, int status)
{
    fprintf(stderr, "chaos_job: rank %d, call %u (%s%s of %zu%s, %s): %s\n", rank, call->number,
            call->nonblocking ? "non-blocking " : "", call->alltoall ? "alltoall" : "allreduce",
            call->count, call->in_place ? ", in place" : "", place_names[call->place], what);
    MPI_Abort(MPI_COMM_WORLD, status);
}

static void run_checked(const struct call *call)
{
    size_t total = call->alltoall ? call->count * (size_t)ranks : call->count;
    uint32_t *send = buffers[call->place];
    uint32_t *recv = call->in_place ? send : send + COUNT_MAX;
    char text[MPI_MAX_ERROR_STRING];

    for (size_t i = 0; i < total; i++)
        mirror[i] = value_of(rank, call, i);
    copy(call, send, mirror, total);

    int r = issue(call, call->in_place ? MPI_IN_PLACE : send, recv);
    if (r != MPI_SUCCESS) {
        MPI_Error_string(r, text, &(int){ 0 });
        give_up(call, text, EXIT_MPI_ERROR);
    }
    copy(call, mirror, recv, total);
    for (size_t i = 0; i < total; i++) {
        if (mirror[i] != expected_at(call, i)) {
            tally->wrong = 1;
            snprintf(text, sizeof(text), "WRONG RESULT at element %zu", i);
            give_up(call, text, EXIT_WRONG);
        }
    }
    tally->calls++;
}

/* All ranks draw the same numbers. Sizes are spread evenly over the powers of two. */
static struct call draw_call(uint32_t number, enum place special, unsigned short state[3])
{
    struct call call = { .number = number };
    size_t most = (size_t)2 << nrand48(state) % COUNT_BITS_MAX;

    call.count = most - (size_t)nrand48(state) % (most / 2);
    call.alltoall = erand48(state) < 0.4;
    call.in_place = erand48(state) < 0.4;
    /* MPI libraries seldom take device buffers in non-blocking collectives. */
    call.nonblocking = erand48(state) < 0.15 && special != PLACE_DEVICE;
    call.place = erand48(state) < 0.7 ? special : PLACE_ORDINARY;
    if (call.alltoall)
        call.count = call.count < (size_t)ranks ? 1 : call.count / (size_t)ranks;
    return call;
}

static void open_tally(void)
{
    char name[32];

    snprintf(name, sizeof(name), "rank-%d", rank);
    int fd = open(name, O_RDWR | O_CLOEXEC);
    tally = mmap(NULL, sizeof(*tally), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (tally == MAP_FAILED) {
        perror(name);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    close(fd);
}

static void allocate(enum place special)
{
    static uint32_t ordinary[2 * COUNT_MAX];

    buffers[PLACE_ORDINARY] = ordinary;
    if (special == PLACE_SHARED)
        MPI_Alloc_mem(2 * BUFFER_BYTES, MPI_INFO_NULL, (void *)&buffers[special]);
    if (special == PLACE_DEVICE)
        driver_check(driver.alloc((void **)&buffers[special], 2 * BUFFER_BYTES), "allocate");
}

int main(int argc, char **argv)
{
    enum place special = 0;
    struct error err;

    while (argc == 4 && special < PLACE_COUNT && strcmp(argv[3], place_names[special]) != 0)
        special++;
    if (argc != 4 || special == PLACE_COUNT || chdir(argv[1]) < 0) {
        fputs(usage, stderr);
        return 2;
    }
    if (special == PLACE_DEVICE && driver_open(&err) < 0) {
        fprintf(stderr, "chaos_job: %s\n", err.text);
        return 1;
    }
    unsigned long seed = strtoul(argv[2], NULL, 10);
    unsigned short state[3] = { 1, (unsigned short)seed, (unsigned short)(seed >> 16) };

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    open_tally();
    allocate(special);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);

    int quit = 0;
    for (uint32_t number = 1; !quit; number++) {
        struct call call = draw_call(number, special, state);
        run_checked(&call);
        if (tally->pause_us > 0)
            usleep((useconds_t)tally->pause_us);
        if (number % CALLS_BETWEEN_LOOKS == 0) {
            quit = access("quit", F_OK) == 0;
            MPI_Bcast(&quit, 1, MPI_INT, 0, MPI_COMM_WORLD);
        }
    }
    return MPI_Finalize();
}

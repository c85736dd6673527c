/*
 * The MPI job of tools/chaos. It makes checked calls of random kinds until a file appears, and
 * keeps each rank's tally in DIR/rank-N, which the script reads while it runs.
 */
#include <fcntl.h>
#include <malloc.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/bench/driver.h"
#include "tests/mpi_functions.h"
#include "tests/native.h"
#include "tests/oracle.h"

#define COUNT_BITS_MAX 18
#define COUNT_MAX ((size_t)1 << COUNT_BITS_MAX)
#define BUFFER_BYTES (COUNT_MAX * sizeof(uint32_t))
#define CALLS_BETWEEN_LOOKS 16
#define CALLS_BETWEEN_MOVES 64
#define EXIT_WRONG 3
#define EXIT_MPI_ERROR 4

static const char usage[] =
    "usage: chaos_job DIR SEED ordinary|shared|heap|device, from tools/chaos\n";

enum memory {
    MEMORY_ORDINARY,
    MEMORY_SHARED,
    MEMORY_HEAP, /* from malloc(), under the shared heap */
    MEMORY_DEVICE,
    MEMORY_COUNT
};

static const char *const memory_names[] = { "ordinary", "shared", "heap", "device" };

/* tools/chaos knows this layout. */
struct tally {
    uint64_t calls; /* completed and found right */
    uint64_t wrong;
    uint64_t pause_us; /* from the script: between calls, while no fault is near */
};

struct drawn_call {
    struct oracle oracle; /* its seed is the call's number */
    bool nonblocking;
    enum memory memory;
};

static int rank, ranks;
static volatile struct tally *tally;
static uint32_t *buffers[MEMORY_COUNT]; /* each holds a send and a receive buffer */
static uint32_t mirror[COUNT_MAX];

static void copy(const struct drawn_call *call, void *to, const void *from, size_t count)
{
    if (call->memory == MEMORY_DEVICE && count > 0)
        driver_copy(to, from, count * sizeof(uint32_t));
    else
        memcpy(to, from, count * sizeof(uint32_t));
}

static void give_up(const struct drawn_call *call, const char *what, int status)
{
    fprintf(stderr, "chaos_job: rank %d, call %u (%s%s of %zu%s%s, root %u, %s): %s\n", rank,
            call->oracle.seed, call->nonblocking ? "non-blocking " : "",
            collective_name(call->oracle.collective), call->oracle.count,
            call->oracle.in_place ? ", in place" : "",
            oracle_is_uneven(&call->oracle) ? ", uneven" : "", call->oracle.root,
            memory_names[call->memory], what);
    MPI_Abort(MPI_COMM_WORLD, status);
}

static void run_checked(const struct drawn_call *call)
{
    const struct oracle *oracle = &call->oracle;
    const size_t inputs = oracle_extent(oracle, (uint32_t)rank, ORACLE_INPUT);
    const size_t outputs = oracle_extent(oracle, (uint32_t)rank, ORACLE_OUTPUT);
    const struct overlay overlay = oracle_overlay(oracle, (uint32_t)rank);
    uint32_t *send = buffers[call->memory], *recv = send + (overlay.applies ? 0 : COUNT_MAX);
    MPI_Request request = MPI_REQUEST_NULL;
    struct mpi_tables tables;
    char text[MPI_MAX_ERROR_STRING];

    if (oracle_is_uneven(oracle)) {
        oracle_clear(oracle, (uint32_t)rank, ORACLE_OUTPUT, mirror);
        copy(call, recv, mirror, outputs);
    }
    oracle_write_input(oracle, (uint32_t)rank, mirror);
    copy(call, send + overlay.input, mirror, inputs);

    int r = mpi_collective(
        oracle, (struct mpi_arguments){ send, recv, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD,
                                        call->nonblocking ? &request : NULL, &tables });
    if (r == MPI_SUCCESS && call->nonblocking)
        r = MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (r != MPI_SUCCESS) {
        MPI_Error_string(r, text, &(int){ 0 });
        give_up(call, text, EXIT_MPI_ERROR);
    }

    copy(call, mirror, recv + overlay.output, outputs);
    size_t wrong = oracle_find_wrong(oracle, (uint32_t)rank, mirror);
    if (wrong != SIZE_MAX) {
        tally->wrong = 1;
        snprintf(text, sizeof(text), "WRONG RESULT at element %zu", wrong);
        give_up(call, text, EXIT_WRONG);
    }
    tally->calls++;
}

/* All ranks draw the same numbers. Sizes are spread evenly over the powers of two. */
static struct drawn_call draw_call(uint32_t number, enum memory special, unsigned short state[3])
{
    enum cail_collective id = (unsigned)nrand48(state) % CAIL_COLLECTIVE_COUNT;
    struct drawn_call call = { .oracle = { id, (uint32_t)ranks, .seed = number } };
    size_t most = (size_t)2 << nrand48(state) % COUNT_BITS_MAX;
    size_t count = most - (size_t)nrand48(state) % (most / 2);

    call.oracle.count = count / oracle_most_blocks(id, (uint32_t)ranks) ?: 1;
    call.oracle.root = (uint32_t)nrand48(state) % oracle_roots(id, (uint32_t)ranks);
    call.oracle.in_place = erand48(state) < 0.4;
    call.oracle.uneven = erand48(state) < 0.7;
    /* MPI libraries seldom take device buffers in non-blocking collectives. */
    call.nonblocking = erand48(state) < 0.15 && special != MEMORY_DEVICE;
    /* Open MPI 4.1 hangs after such a call if all blocks of one rank are empty. */
    if (id == CAIL_ALLTOALLV && call.nonblocking && call.oracle.in_place)
        call.oracle.uneven = false;
    call.memory = erand48(state) < 0.7 ? special : MEMORY_ORDINARY;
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

static void allocate(enum memory special)
{
    static uint32_t ordinary[2 * COUNT_MAX];

    buffers[MEMORY_ORDINARY] = ordinary;
    if (special == MEMORY_SHARED)
        MPI_Alloc_mem(2 * BUFFER_BYTES, MPI_INFO_NULL, (void *)&buffers[special]);
    if (special == MEMORY_HEAP)
        buffers[special] = malloc(2 * BUFFER_BYTES);
    if (special == MEMORY_DEVICE)
        driver_check(driver.alloc((void **)&buffers[special], 2 * BUFFER_BYTES), "allocate");
}

/* The old pages go back to the system, and other ranks' views of them are out of date. */
static void move_heap_buffers(void)
{
    uint32_t *old = buffers[MEMORY_HEAP];

    buffers[MEMORY_HEAP] = malloc(2 * BUFFER_BYTES);
    free(old);
    malloc_trim(0);
}

int main(int argc, char **argv)
{
    enum memory special = 0;
    struct error err;

    while (argc == 4 && special < MEMORY_COUNT && strcmp(argv[3], memory_names[special]) != 0)
        special++;
    if (argc != 4 || special == MEMORY_COUNT || chdir(argv[1]) < 0) {
        fputs(usage, stderr);
        return 2;
    }
    if (special == MEMORY_DEVICE && driver_open(&err) < 0) {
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
        struct drawn_call call = draw_call(number, special, state);
        run_checked(&call);
        if (special == MEMORY_HEAP && number % CALLS_BETWEEN_MOVES == (uint32_t)rank)
            move_heap_buffers();
        if (tally->pause_us > 0)
            usleep((useconds_t)tally->pause_us);
        if (number % CALLS_BETWEEN_LOOKS == 0) {
            quit = access("quit", F_OK) == 0;
            NATIVE(Bcast)(&quit, 1, MPI_INT, 0, MPI_COMM_WORLD);
        }
    }
    return MPI_Finalize();
}

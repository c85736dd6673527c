/*
 * An MPI job to watch: job ROUNDS|STOP-FILE [LATE-RANK WAKE-FILE]
 *
 * A round is a checked allreduce of 64 KiB, a checked alltoall of 1 KiB a block, and an allreduce
 * of 4 bytes. The late rank writes its pid to WAKE-FILE.pid in the third round, or with
 * LATE_AT_ONCE set before its first call, and sleeps there until WAKE-FILE exists.
 */
#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COUNT 16384
#define BLOCK 256
#define PAUSE_US 10000

static int rank, size, input[COUNT], output[COUNT];

static void expect(int round, int index, int value)
{
    if (output[index] == value)
        return;
    fprintf(stderr, "rank %d, round %d: element %d is %d, not %d\n", rank, round, index,
            output[index], value);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void run_round(int round)
{
    for (int i = 0; i < COUNT; i++)
        input[i] = round + i + rank * COUNT;

    MPI_Allreduce(input, output, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < COUNT; i++)
        expect(round, i, size * (round + i) + size * (size - 1) / 2 * COUNT);

    MPI_Alltoall(input, BLOCK, MPI_INT, output, BLOCK, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < size * BLOCK; i++)
        expect(round, i, round + rank * BLOCK + i % BLOCK + i / BLOCK * COUNT);
}

static void oversleep(const char *wake_file)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s.pid", wake_file);
    FILE *file = fopen(path, "w");
    if (!file || fprintf(file, "%d\n", getpid()) < 0 || fclose(file) != 0)
        MPI_Abort(MPI_COMM_WORLD, 1);
    while (access(wake_file, F_OK) < 0)
        usleep(PAUSE_US);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if ((argc != 2 && argc != 4) || size > COUNT / BLOCK)
        MPI_Abort(MPI_COMM_WORLD, 2);

    int late_round = getenv("LATE_AT_ONCE") ? 1 : 3;
    long rounds = strtol(argv[1], NULL, 10);
    for (int round = 1, stop = 0; !stop; round++) {
        if (argc == 4 && round == late_round && rank == strtol(argv[2], NULL, 10))
            oversleep(argv[3]);
        run_round(round);
        stop = rounds > 0 ? round == rounds : access(argv[1], F_OK) == 0;
        MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        if (rounds == 0)
            usleep(PAUSE_US);
    }
    return MPI_Finalize();
}

/*
 * Splits the time of each blocking collective into waiting and transfer, by a barrier before it.
 * It shares no code with CAIL, whose report it checks. Preload it into a program that calls MPI
 * from one thread at a time. Rank 0 writes means over the ranks as JSON, to the file that
 * BARRIER_PROFILE names or else to standard error.
 *
 * Open MPI's Fortran bindings call PMPI_X, so that name is taken as well as MPI_X.
 */
#include <dlfcn.h>
#include <err.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

/* Parameters, and the same as arguments. */
#define REDUCTION(count_type) const void *in, void *out, count_type n, MPI_Datatype type, MPI_Op op
#define REDUCTION_ in, out, n, type, op
#define SEND const void *in, int n, MPI_Datatype type
#define SEND_ in, n, type
#define SEND_V(types) const void *in, const int *n, const int *at, types type
#define SEND_V_ in, n, at, type
#define RECEIVE void *out, int m, MPI_Datatype out_type
#define RECEIVE_ out, m, out_type
#define RECEIVE_V(types) void *out, const int *m, const int *out_at, types out_type
#define RECEIVE_V_ out, m, out_at, out_type

/* The name in CAIL's report, MPI's name, the parameters and the arguments. */
#define COLLECTIVES(X)                                                                             \
    X(allreduce, Allreduce, (REDUCTION(int), MPI_Comm comm), (REDUCTION_, comm))                   \
    X(reduce, Reduce, (REDUCTION(int), int root, MPI_Comm comm), (REDUCTION_, root, comm))         \
    X(reduce_scatter, Reduce_scatter, (REDUCTION(const int *), MPI_Comm comm), (REDUCTION_, comm)) \
    X(scan, Scan, (REDUCTION(int), MPI_Comm comm), (REDUCTION_, comm))                             \
    X(exscan, Exscan, (REDUCTION(int), MPI_Comm comm), (REDUCTION_, comm))                         \
    X(alltoall, Alltoall, (SEND, RECEIVE, MPI_Comm comm), (SEND_, RECEIVE_, comm))                 \
    X(alltoallv, Alltoallv, (SEND_V(MPI_Datatype), RECEIVE_V(MPI_Datatype), MPI_Comm comm),        \
      (SEND_V_, RECEIVE_V_, comm))                                                                 \
    X(alltoallw, Alltoallw,                                                                        \
      (SEND_V(const MPI_Datatype *), RECEIVE_V(const MPI_Datatype *), MPI_Comm comm),              \
      (SEND_V_, RECEIVE_V_, comm))                                                                 \
    X(allgather, Allgather, (SEND, RECEIVE, MPI_Comm comm), (SEND_, RECEIVE_, comm))               \
    X(allgatherv, Allgatherv, (SEND, RECEIVE_V(MPI_Datatype), MPI_Comm comm),                      \
      (SEND_, RECEIVE_V_, comm))                                                                   \
    X(gather, Gather, (SEND, RECEIVE, int root, MPI_Comm comm), (SEND_, RECEIVE_, root, comm))     \
    X(gatherv, Gatherv, (SEND, RECEIVE_V(MPI_Datatype), int root, MPI_Comm comm),                  \
      (SEND_, RECEIVE_V_, root, comm))                                                             \
    X(scatter, Scatter, (SEND, RECEIVE, int root, MPI_Comm comm), (SEND_, RECEIVE_, root, comm))   \
    X(scatterv, Scatterv, (SEND_V(MPI_Datatype), RECEIVE, int root, MPI_Comm comm),                \
      (SEND_V_, RECEIVE_, root, comm))                                                             \
    X(bcast, Bcast, (void *data, int n, MPI_Datatype type, int root, MPI_Comm comm),               \
      (data, n, type, root, comm))                                                                 \
    X(barrier, Barrier, (MPI_Comm comm), (comm))

/* The MPI library's function, looked up once for each use. */
#define NEXT(function)                                                                             \
    ({                                                                                             \
        static __typeof__(&PMPI_##function) next;                                                  \
        next ?: (next = dlsym(RTLD_NEXT, "PMPI_" #function));                                      \
    })

#define ALSO_AS_MPI(function)                                                                      \
    __typeof__(PMPI_##function) MPI_##function __attribute__((alias("PMPI_" #function)))

#define AS_INDEX(name, function, parameters, arguments) INDEX_##name,
enum {
    COLLECTIVES(AS_INDEX) COLLECTIVE_COUNT
};

#define AS_NAME(name, function, parameters, arguments) #name,
static const char *const names[] = { COLLECTIVES(AS_NAME) };

/* Only doubles, so that one reduction sums it. */
static struct {
    struct tally {
        double calls, wait, transfer;
    } tallies[COLLECTIVE_COUNT];
    double wall;
} profile;
static double began;

static double line_up(struct tally *tally, MPI_Comm comm)
{
    const double arrived = PMPI_Wtime();
    NEXT(Barrier)(comm);
    const double together = PMPI_Wtime();

    tally->calls++;
    tally->wait += together - arrived;
    return together;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the lists bring their own. */
#define AS_WRAPPER(name, function, parameters, arguments)                                          \
    int PMPI_##function parameters                                                                 \
    {                                                                                              \
        struct tally *tally = &profile.tallies[INDEX_##name];                                      \
        const double start = line_up(tally, comm);                                                 \
        const int status = NEXT(function) arguments;                                               \
        tally->transfer += PMPI_Wtime() - start;                                                   \
        return status;                                                                             \
    }                                                                                              \
    ALSO_AS_MPI(function);
/* NOLINTEND(bugprone-macro-parentheses) */
COLLECTIVES(AS_WRAPPER)
/* The report has one name for both forms. */
AS_WRAPPER(reduce_scatter, Reduce_scatter_block, (REDUCTION(int), MPI_Comm comm),
           (REDUCTION_, comm))

int PMPI_Init(int *argc, char ***argv)
{
    const int status = NEXT(Init)(argc, argv);
    began = PMPI_Wtime();
    return status;
}
ALSO_AS_MPI(Init);

int PMPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    const int status = NEXT(Init_thread)(argc, argv, required, provided);
    began = PMPI_Wtime();
    return status;
}
ALSO_AS_MPI(Init_thread);

static void write_means(int ranks)
{
    const char *path = getenv("BARRIER_PROFILE"), *comma = "";
    FILE *file = path ? fopen(path, "w") : stderr;

    if (!file) {
        warn("cannot write BARRIER_PROFILE, %s", path);
        return;
    }
    fprintf(file, "{\"wall_seconds\": %.6f, \"collectives\": {", profile.wall / ranks);
    for (int i = 0; i < COLLECTIVE_COUNT; i++) {
        const struct tally *sum = &profile.tallies[i];
        if (sum->calls == 0)
            continue;
        fprintf(file,
                "%s\n  \"%s\": {\"calls\": %.1f, \"wait_seconds\": %.6f, "
                "\"transfer_seconds\": %.6f}",
                comma, names[i], sum->calls / ranks, sum->wait / ranks, sum->transfer / ranks);
        comma = ",";
    }
    fputs("\n}}\n", file);
    if (path)
        fclose(file);
}

int PMPI_Finalize(void)
{
    const int count = sizeof(profile) / sizeof(profile.wall);
    int rank, ranks;

    profile.wall = PMPI_Wtime() - began;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
    NEXT(Allreduce)(MPI_IN_PLACE, &profile, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        write_means(ranks);
    return NEXT(Finalize)();
}
ALSO_AS_MPI(Finalize);

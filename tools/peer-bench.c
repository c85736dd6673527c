/*
 * Times blocking collectives on malloc buffers, the same way under every MPI. tools/compare builds
 * it once for each, so it shares no code with CAIL.
 *
 *   peer-bench [-l MICROSECONDS] [-n] [-y] SECONDS_A_POINT COLLECTIVE,... BYTES,...
 *
 *   -l  The last rank is this late, and the time is the mean of the others, not the slowest rank's.
 *   -n  Also time the MPI beneath a preloaded library, turn about.
 *   -y  Yield while lining up, for ranks that outnumber the processors.
 *
 * Prints "row,side,collective,bytes,iterations,seconds,with_read_seconds,wrong" for each point.
 * The size is a rank's larger buffer: all blocks together, each of at least one double.
 */
#include <dlfcn.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define RANKS_MAX 512
#define ITERATIONS_MAX 2000
#define CACHE_LINE 128
#define BLOCKS_BYTES_MIN 64
#define ROOT 0

enum kind {
    ALLREDUCE,
    ALLTOALL,
    ALLTOALLV,
    ALLGATHER,
    BCAST,
    REDUCE,
    REDUCE_SCATTER_BLOCK,
    GATHER,
    SCATTER,
    ALLGATHERV,
    REDUCE_SCATTER,
    BARRIER,
    KINDS
};

/* The ranks at one end of a call. */
enum parties {
    NOBODY,
    ALL,  /* as sources they are summed; as targets they all get the same */
    EACH, /* each has its own block in the buffers at the other end */
    THE_ROOT,
    THE_REST,
};

static const struct collective {
    const char *name, *function;
    enum parties sources, targets;
    bool uneven;
} collectives[KINDS] = {
    [ALLREDUCE] = { "allreduce", "PMPI_Allreduce", ALL, ALL, false },
    [ALLTOALL] = { "alltoall", "PMPI_Alltoall", EACH, EACH, false },
    [ALLTOALLV] = { "alltoallv", "PMPI_Alltoallv", EACH, EACH, true },
    [ALLGATHER] = { "allgather", "PMPI_Allgather", EACH, ALL, false },
    [BCAST] = { "bcast", "PMPI_Bcast", THE_ROOT, THE_REST, false },
    [REDUCE] = { "reduce", "PMPI_Reduce", ALL, THE_ROOT, false },
    [REDUCE_SCATTER_BLOCK] = { "reduce_scatter_block", "PMPI_Reduce_scatter_block", ALL, EACH,
                               false },
    [GATHER] = { "gather", "PMPI_Gather", EACH, THE_ROOT, false },
    [SCATTER] = { "scatter", "PMPI_Scatter", THE_ROOT, EACH, false },
    [ALLGATHERV] = { "allgatherv", "PMPI_Allgatherv", EACH, ALL, true },
    [REDUCE_SCATTER] = { "reduce_scatter", "PMPI_Reduce_scatter", ALL, EACH, true },
    [BARRIER] = { "barrier", "PMPI_Barrier", NOBODY, NOBODY, false },
};

/* The functions that a program would call, or those of the MPI library itself. */
static struct side {
    const char *name;
    void *functions[KINDS];
    double alone[ITERATIONS_MAX], with_read[ITERATIONS_MAX];
    long wrong;
} sides[] = { { .name = "program" }, { .name = "native" } };

#define CALL(side, kind, name) ((__typeof__(&MPI_##name))(side)->functions[kind])

struct point {
    enum kind kind;
    const struct collective *row;
    int count; /* doubles in a mean block, or in the buffer where there are no blocks */
    int send_count, recv_count;
    int send_blocks, recv_blocks; /* 0 if this rank has no use for the buffer */
    double *send, *recv;
    int send_counts[RANKS_MAX], send_at[RANKS_MAX], recv_counts[RANKS_MAX], recv_at[RANKS_MAX];
    int source_at[RANKS_MAX]; /* where this rank's block lies in each sender's buffer */
};

static int rank, ranks, side_count = 1;
static double late_seconds;
static bool crowded;
static atomic_long *arrivals;

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/*
 * Ranks leave each library's MPI_Barrier with a different skew, which would count as the next
 * call's time. A spin on one shared counter after it makes the start the same for all.
 */
static void line_up(const struct side *side)
{
    static long target;
    int flag;

    CALL(side, BARRIER, Barrier)(MPI_COMM_WORLD);
    target += ranks;
    atomic_fetch_add(arrivals, 1);
    for (long spins = 1; atomic_load(arrivals) < target; spins++) {
        if (crowded)
            sched_yield();
        if (spins % (crowded ? 1 << 10 : 1 << 20) == 0)
            MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    }
}

static bool is_late(void)
{
    return late_seconds > 0 && rank == ranks - 1;
}

static void dawdle(void)
{
    double until = now() + late_seconds;

    while (now() < until)
        continue;
}

/* Element i of a rank's send buffer is first(rank, step) + i. Sums of these are exact. */
static double first(int of_rank, long step)
{
    return 16777216.0 * (of_rank + 1) + 3.0 * (double)step;
}

static void fill(double *buffer, int count, double start)
{
    for (int i = 0; i < count; i++)
        buffer[i] = start + i;
}

static long differences(const double *buffer, int count, double start, double stride)
{
    long wrong = 0;

    for (int i = 0; i < count; i++)
        wrong += buffer[i] != start + stride * i;
    return wrong;
}

static bool has_blocks(const struct collective *row)
{
    return row->sources == EACH || row->targets == EACH;
}

/* How many blocks this rank has at one end of a call. */
static int blocks_at(enum parties end, enum parties other_end)
{
    if (end == NOBODY || (end == THE_ROOT && rank != ROOT) || (end == THE_REST && rank == ROOT))
        return 0;
    return other_end == EACH ? ranks : 1;
}

/* Uneven blocks are from 75% to 125% of the mean. */
static int block(const struct point *p, int from, int to)
{
    int mix = (p->row->sources == EACH ? from : 0) + (p->row->targets == EACH ? 2 * to : 0);

    return p->row->uneven ? (int)(((long)p->count * (6 + mix % 5) + 4) / 8) : p->count;
}

static void prepare(struct point *p, enum kind kind, long bytes)
{
    const struct collective *row = &collectives[kind];
    long count = bytes / (long)sizeof(double) / (has_blocks(row) ? ranks : 1);

    *p = (struct point){ .kind = kind,
                         .row = row,
                         .count = count > 0 ? (int)count : 1,
                         .send_blocks = blocks_at(row->sources, row->targets),
                         .recv_blocks = blocks_at(row->targets, row->sources) };
    for (int to = 0; to < p->send_blocks; to++) {
        p->send_at[to] = p->send_count;
        p->send_count += p->send_counts[to] = block(p, rank, to);
    }
    for (int from = 0; from < p->recv_blocks; from++) {
        p->recv_at[from] = p->recv_count;
        p->recv_count += p->recv_counts[from] = block(p, from, rank);
        for (int to = 0; to < rank && row->targets == EACH; to++)
            p->source_at[from] += block(p, from, to);
    }
    p->send = malloc(sizeof(double) * (size_t)(p->send_count + 1));
    p->recv = malloc(sizeof(double) * (size_t)(p->recv_count + 1));
    if (!p->send || !p->recv) {
        fputs("peer-bench: out of memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    fill(p->recv, p->recv_count, -1e9);
}

/* Functions with the same parameters share a case. */
static void call(const struct side *side, const struct point *p)
{
#define RUN(name, ...) CALL(side, p->kind, name)(__VA_ARGS__, MPI_COMM_WORLD)
    switch (p->kind) {
    case ALLREDUCE:
    case REDUCE_SCATTER_BLOCK:
        RUN(Allreduce, p->send, p->recv, p->count, MPI_DOUBLE, MPI_SUM);
        break;
    case ALLTOALL:
    case ALLGATHER:
        RUN(Alltoall, p->send, p->count, MPI_DOUBLE, p->recv, p->count, MPI_DOUBLE);
        break;
    case GATHER:
    case SCATTER:
        RUN(Gather, p->send, p->count, MPI_DOUBLE, p->recv, p->count, MPI_DOUBLE, ROOT);
        break;
    case ALLTOALLV:
        RUN(Alltoallv, p->send, p->send_counts, p->send_at, MPI_DOUBLE, p->recv, p->recv_counts,
            p->recv_at, MPI_DOUBLE);
        break;
    case ALLGATHERV:
        RUN(Allgatherv, p->send, p->send_count, MPI_DOUBLE, p->recv, p->recv_counts, p->recv_at,
            MPI_DOUBLE);
        break;
    case BCAST:
        RUN(Bcast, rank == ROOT ? p->send : p->recv, p->count, MPI_DOUBLE, ROOT);
        break;
    case REDUCE:
        RUN(Reduce, p->send, p->recv, p->count, MPI_DOUBLE, MPI_SUM, ROOT);
        break;
    case REDUCE_SCATTER:
        RUN(Reduce_scatter, p->send, p->recv, p->send_counts, MPI_DOUBLE, MPI_SUM);
        break;
    default:
        CALL(side, BARRIER, Barrier)(MPI_COMM_WORLD);
    }
#undef RUN
}

/* Reads every received element, and returns how many are wrong. */
static long read_back(const struct point *p, long step)
{
    bool sums = p->row->sources == ALL;
    double stride = sums ? ranks : 1, sum = (first(0, step) + first(ranks - 1, step)) * ranks / 2;
    long wrong = 0;

    for (int from = 0; from < p->recv_blocks; from++) {
        double start = (sums ? sum : first(from, step)) + stride * p->source_at[from];
        wrong += differences(p->recv + p->recv_at[from], p->recv_counts[from], start, stride);
    }
    return wrong;
}

static void time_call(struct side *side, const struct point *p, int iteration)
{
    static long step;

    fill(p->send, p->send_count, first(rank, ++step));
    line_up(side);
    if (is_late())
        dawdle();
    double start = now();
    call(side, p);
    double end = now();
    side->wrong += read_back(p, step);
    side->with_read[iteration] = now() - start;
    side->alone[iteration] = end - start;
    /* Keeps a fast rank's next fill from competing with a slow rank's call. */
    line_up(side);
}

/* The sides take turns to go first, since a call leaves caches and queues to the next. */
static void iterate(const struct point *p, int iterations)
{
    for (int i = 0; i < iterations; i++)
        for (int turn = 0; turn < side_count; turn++)
            time_call(&sides[(i + turn) % side_count], p, i);
}

static int ascending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* Over the iterations, of the slowest rank or of the punctual ranks' mean. Valid on the root. */
static double median(double *times, int count)
{
    static double all[ITERATIONS_MAX];
    bool mean = late_seconds > 0;

    if (is_late())
        memset(times, 0, (size_t)count * sizeof(*times));
    MPI_Reduce(times, all, count, MPI_DOUBLE, mean ? MPI_SUM : MPI_MAX, ROOT, MPI_COMM_WORLD);
    qsort(all, (size_t)count, sizeof(*all), ascending);
    return (all[(count - 1) / 2] + all[count / 2]) / 2 / (mean ? ranks - 1 : 1);
}

/* How many iterations fit in the time, going by some that are run now. */
static int plan(const struct point *p, int trials, double seconds)
{
    double start = now();

    iterate(p, trials);
    double each = (now() - start) / trials;
    /* Turn about, small differences count, and on a crowded node five calls are mostly chance. */
    int fewest = each > 0.15 ? 3 : side_count > 1 && each < 0.02 ? 25 : 5;
    int count = seconds / each > ITERATIONS_MAX ? ITERATIONS_MAX : (int)(seconds / each);
    if (count < fewest)
        count = fewest;
    MPI_Bcast(&count, 1, MPI_INT, ROOT, MPI_COMM_WORLD);
    return count;
}

/* Returns how many elements were wrong, on the root. */
static long report(struct side *side, const struct point *p, long bytes, int iterations)
{
    double alone = median(side->alone, iterations), with_read = median(side->with_read, iterations);
    long wrong = 0;

    MPI_Reduce(&side->wrong, &wrong, 1, MPI_LONG, MPI_SUM, ROOT, MPI_COMM_WORLD);
    side->wrong = 0;
    if (rank == ROOT) {
        printf("row,%s,%s,%ld,%d,%.5e,%.5e,%ld\n", side->name, p->row->name, bytes, iterations,
               alone, with_read, wrong);
        fflush(stdout);
    }
    return wrong;
}

static long measure(enum kind kind, long bytes, double seconds)
{
    static struct point p;
    int warm_up = bytes > 2 << 20 ? 1 : bytes > 32 << 10 ? 3 : 20;
    long wrong = 0;

    prepare(&p, kind, bytes);
    iterate(&p, warm_up);
    int iterations = plan(&p, warm_up, seconds);
    iterate(&p, iterations);
    for (int i = 0; i < side_count; i++)
        wrong += report(&sides[i], &p, bytes, iterations);
    free(p.send);
    free(p.recv);
    return wrong;
}

/* Prints the library's name, and each rank's processor, or -1 where a rank has several. */
static void describe(void)
{
    static char version[1 << 16];
    int length, cpus[RANKS_MAX] = { 0 };
    cpu_set_t set;

    bool bound = sched_getaffinity(0, sizeof(set), &set) == 0 && CPU_COUNT(&set) == 1;
    int cpu = bound ? sched_getcpu() : -1;
    MPI_Gather(&cpu, 1, MPI_INT, cpus, 1, MPI_INT, ROOT, MPI_COMM_WORLD);
    MPI_Get_library_version(version, &length);
    if (rank != ROOT)
        return;
    printf("library %.*s\ncpus ", (int)strcspn(version, ",\n"), version);
    for (int r = 0; r < ranks; r++)
        printf("%d%c", cpus[r], r + 1 < ranks ? ',' : '\n');
    fflush(stdout);
}

/* CAIL takes PMPI_X as well as MPI_X, so the native function is sought in the library itself. */
static void find_functions(void)
{
    Dl_info mpi;

    if (!dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_rank"), &mpi))
        abort();
    void *library = dlopen(mpi.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        sides[0].functions[kind] = dlsym(RTLD_DEFAULT, collectives[kind].function + 1);
        sides[1].functions[kind] = dlsym(library, collectives[kind].function);
    }
}

static MPI_Win share_counter(void)
{
    MPI_Win window;
    MPI_Aint bytes;
    int unit;
    char *base;

    MPI_Win_allocate_shared(rank == ROOT ? 2 * CACHE_LINE : 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                            &base, &window);
    MPI_Win_shared_query(window, ROOT, &bytes, &unit, &base);
    arrivals = (atomic_long *)(base + CACHE_LINE);
    if (rank == ROOT)
        atomic_store(arrivals, 0);
    return window;
}

static bool listed(const char *list, enum kind kind)
{
    const char *name = collectives[kind].name;
    size_t length = strlen(name);

    for (const char *at = list; (at = strstr(at, name)); at++)
        if ((at == list || at[-1] == ',') && (at[length] == ',' || !at[length]))
            return true;
    return false;
}

/* By size first, so that a job that runs out of time loses only the last sizes. */
static long sweep(double seconds, const char *names, char *sizes)
{
    long wrong = listed(names, BARRIER) ? measure(BARRIER, 0, seconds) : 0;

    for (const char *size; (size = strsep(&sizes, ","));) {
        long bytes = strtol(size, NULL, 10);
        for (enum kind kind = 0; kind < BARRIER && bytes > 0; kind++)
            if (listed(names, kind) &&
                (bytes >= BLOCKS_BYTES_MIN || !has_blocks(&collectives[kind])))
                wrong += measure(kind, bytes, seconds);
    }
    return wrong;
}

int main(int argc, char **argv)
{
    int option;

    while ((option = getopt(argc, argv, "l:ny")) != -1 && option != '?') {
        if (option == 'l')
            late_seconds = 1e-6 * strtod(optarg, NULL);
        else if (option == 'n')
            side_count = 2;
        else
            crowded = true;
    }
    if (option != -1 || argc - optind != 3) {
        fputs("usage: peer-bench [-l MICROSECONDS] [-n] [-y] SECONDS COLLECTIVE,... BYTES,...\n",
              stderr);
        return 2;
    }
    char **arguments = argv + optind;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks < 2 || ranks > RANKS_MAX) {
        fprintf(stderr, "peer-bench: needs 2 to %d ranks\n", RANKS_MAX);
        return 2;
    }
    find_functions();
    MPI_Win window = share_counter();
    describe();
    long wrong = sweep(strtod(arguments[0], NULL), arguments[1], arguments[2]);

    MPI_Win_free(&window);
    MPI_Finalize();
    return wrong != 0;
}

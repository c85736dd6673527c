/*
 * CAIL without MPI: forks one rank for each socket named, then runs and checks an allreduce and
 * an alltoall. Sockets of different daemons make a group that spans nodes.
 *
 *     cc example.c $(pkg-config --cflags --libs cail) -o cail-example
 */
#include <cail.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define RANKS_MAX 256
#define NOTE_MAX 256

static const char usage[] =
    "usage: cail-example [-a auto|pairwise|bruck] [-e ENTRIES_PER_CELL] [-b BYTES_PER_ENTRY]\n"
    "                    [-i ITERATIONS] [-n] SOCKET...\n"
    "Runs one rank for each SOCKET, at most 256. -n leaves out the allreduce.\n";

struct options {
    enum cail_algorithm algorithm;
    size_t entries, entry_bytes, iterations;
    bool allreduce;
};

/* How the ranks find each other. A launcher, a file or a key-value store would do as well. */
struct meeting {
    pthread_barrier_t barrier;
    char notes[RANKS_MAX * NOTE_MAX];
};

struct rank {
    struct meeting *meeting;
    size_t index, count;
};

static int allgather(const void *mine, void *all, size_t bytes, void *arg)
{
    const struct rank *rank = arg;

    if (bytes > NOTE_MAX)
        return -EMSGSIZE;
    memcpy(rank->meeting->notes + rank->index * bytes, mine, bytes);
    pthread_barrier_wait(&rank->meeting->barrier);
    memcpy(all, rank->meeting->notes, rank->count * bytes);
    pthread_barrier_wait(&rank->meeting->barrier);
    return 0;
}

static void require(bool holds, const char *otherwise)
{
    if (!holds) {
        fprintf(stderr, "cail-example: %s\n", otherwise);
        exit(1);
    }
}

static void check(int result)
{
    require(result == 0, cail_last_failure()->message);
}

static void run_allreduce(struct cail_group *group, const struct rank *rank)
{
    uint64_t sum = rank->index + 1;

    check(cail_allreduce(group, &sum, &sum, 1, CAIL_UINT64, CAIL_SUM));
    require(sum == rank->count * (rank->count + 1) / 2, "the allreduce gave a wrong sum");
}

static unsigned char pattern(size_t from, size_t to, size_t byte)
{
    return (unsigned char)((from * 101 + to * 37 + byte) % 251);
}

static void run_alltoall(struct cail_group *group, const struct rank *rank, size_t cell)
{
    size_t bytes = cell * rank->count;
    void *memory;

    /* Memory from cail_mem_alloc() is used in place. Any other works too. */
    check(cail_mem_alloc(2 * bytes, &memory));
    unsigned char *send = memory;
    unsigned char *recv = send + bytes;
    for (size_t i = 0; i < bytes; i++) {
        send[i] = pattern(rank->index, i / cell, i % cell);
        recv[i] = 255;
    }

    check(cail_alltoall(group, send, recv, cell));
    for (size_t i = 0; i < bytes; i++)
        require(recv[i] == pattern(i / cell, rank->index, i % cell), "the alltoall is wrong");
    check(cail_mem_free(memory));
}

static void run_rank(struct rank *rank, const char *socket, const struct options *options)
{
    struct cail_tuning tuning = CAIL_TUNING_DEFAULTS;
    tuning.alltoall_algorithm = options->algorithm;
    struct cail_group_spec spec = { .rank = (int)rank->index,
                                    .size = (int)rank->count,
                                    .allgather = allgather,
                                    .arg = rank,
                                    .tuning = &tuning };
    struct cail_client *client = NULL;
    struct cail_group *group;

    /* If this fails, the client stays NULL and forming the group tells every rank why. */
    cail_connect(socket, &client);
    check(cail_group_create(client, &spec, &group));

    if (options->allreduce)
        run_allreduce(group, rank);
    for (size_t i = 0; i < options->iterations; i++)
        run_alltoall(group, rank, options->entries * options->entry_bytes);

    pthread_barrier_wait(&rank->meeting->barrier);
    if (rank->index == 0)
        printf("ok: %zu ranks on %d node(s), %s alltoall of %zu x %zu bytes a cell\n", rank->count,
               cail_group_nodes(group), cail_algorithm_name(options->algorithm), options->entries,
               options->entry_bytes);
    cail_group_free(group);
    cail_disconnect(client);
}

static bool parse_count(const char *text, size_t *ret_count)
{
    char *end;
    *ret_count = strtoul(text, &end, 10);
    return *end == '\0' && *ret_count >= 1 && *ret_count <= 1U << 24;
}

static bool parse_algorithm(const char *text, enum cail_algorithm *ret_algorithm)
{
    static const enum cail_algorithm choices[] = { CAIL_AUTO, CAIL_PAIRWISE, CAIL_BRUCK };

    for (size_t i = 0; i < sizeof(choices) / sizeof(*choices); i++) {
        *ret_algorithm = choices[i];
        if (strcmp(text, cail_algorithm_name(choices[i])) == 0)
            return true;
    }
    return false;
}

static bool parse_options(int argc, char **argv, struct options *options)
{
    for (int option; (option = getopt(argc, argv, "a:e:b:i:n")) != -1;) {
        if (option == 'n')
            options->allreduce = false;
        else if (!((option == 'a' && parse_algorithm(optarg, &options->algorithm)) ||
                   (option == 'e' && parse_count(optarg, &options->entries)) ||
                   (option == 'b' && parse_count(optarg, &options->entry_bytes)) ||
                   (option == 'i' && parse_count(optarg, &options->iterations))))
            return false;
    }
    return optind < argc && argc - optind <= RANKS_MAX;
}

static struct meeting *make_meeting(size_t ranks)
{
    pthread_barrierattr_t shared;
    struct meeting *meeting =
        mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    require(meeting != MAP_FAILED, "out of memory");
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&meeting->barrier, &shared, (unsigned)ranks);
    return meeting;
}

/* Like a launcher: when one rank fails, end the others. */
static int await_ranks(pid_t *children, size_t count)
{
    int result = 0;
    int status;

    for (pid_t ended; (ended = wait(&status)) > 0;) {
        result |= status != 0;
        for (size_t i = 0; i < count; i++) {
            if (children[i] == ended)
                children[i] = 0;
            else if (status != 0 && children[i] > 0)
                kill(children[i], SIGTERM);
        }
    }
    return result;
}

int main(int argc, char **argv)
{
    struct options options = { CAIL_AUTO, 1024, 4, 1, true };
    pid_t children[RANKS_MAX];

    if (argc == 2 && (strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "--help") == 0))
        return fputs(usage, stdout) < 0;
    if (!parse_options(argc, argv, &options)) {
        fputs(usage, stderr);
        return 2;
    }

    struct rank rank = { .count = (size_t)(argc - optind) };
    rank.meeting = make_meeting(rank.count);
    for (; rank.index < rank.count; rank.index++) {
        children[rank.index] = fork();
        require(children[rank.index] >= 0, "cannot fork");
        if (children[rank.index] == 0) {
            run_rank(&rank, argv[(size_t)optind + rank.index], &options);
            return 0;
        }
    }
    return await_ranks(children, rank.count);
}

/*
 * For ThreadSanitizer: two linked daemons and four groups, all threads of this process. The groups
 * share connections, and make checked calls until the daemons, which are queried all along, drain.
 * With an argument, a rank reuses a buffer too early, which the sanitizer must report.
 * Runs in a folder that holds a cluster key named "key".
 */
#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cail.h"
#include "caild/control/daemon.h"
#include "proto/message.h"
#include "tests/faults/check.h"
#include "tests/oracle.h"

#define NODES 2
#define CHANNELS 3
#define RANKS 3
#define CLIENTS 4
#define TEAMS 4
#define ROUNDS (4 * CAIL_COLLECTIVE_COUNT)
#define COUNT_MAX 70002 /* over one chunk */

static const char *const sockets[NODES] = { "node0.sock", "node1.sock" };
static struct daemon daemons[NODES];
static struct cail_client *clients[CLIENTS]; /* the last is on the second node */
static atomic_uint ranks_through;
static bool careless;

static struct team {
    unsigned last_client;
    enum cail_algorithm algorithm;
    pthread_barrier_t barrier;
    const void *notes[RANKS];
} teams[TEAMS] = { { .last_client = 2 },
                   { .last_client = 2 },
                   { .last_client = 2, .algorithm = CAIL_RING },
                   { .last_client = 3 } };

struct player {
    struct team *team;
    uint32_t rank;
    struct cail_group *group;
    uint32_t *private, *shared; /* room for an input and a result */
    pthread_t thread;
};

static int allgather(const void *mine, void *all, size_t bytes, void *arg)
{
    struct player *player = arg;
    struct team *team = player->team;

    team->notes[player->rank] = mine;
    pthread_barrier_wait(&team->barrier);
    for (size_t rank = 0; rank < RANKS; rank++)
        memcpy((char *)all + rank * bytes, team->notes[rank], bytes);
    pthread_barrier_wait(&team->barrier);
    return 0;
}

static int run(const struct player *player, const struct cail_call *call, bool blocking,
               uint32_t *output, size_t outputs)
{
    struct cail_request *request;

    if (blocking)
        return cail_run(player->group, call);
    int r = cail_start(player->group, call, &request);
    if (careless)
        memset(output, 0, outputs * sizeof(*output));
    return r < 0 ? r : cail_wait(request);
}

/*
 * In ROUNDS, each collective meets each size, and each mix of memory and blocking. The teams pair
 * them differently.
 */
static int play_round(const struct player *player, uint32_t round)
{
    static const size_t counts[] = { 6, 300, 3000, COUNT_MAX };
    const enum cail_collective id = round % CAIL_COLLECTIVE_COUNT;
    const uint32_t turn = round / CAIL_COLLECTIVE_COUNT, rank = player->rank;
    const size_t count = counts[(id + turn + (size_t)(player->team - teams)) % 4];
    const struct oracle oracle = { id,
                                   RANKS,
                                   round % oracle_roots(id, RANKS),
                                   count / oracle_most_blocks(id, RANKS),
                                   round,
                                   round % 5 == 0,
                                   round % 3 > 0 };
    const struct overlay overlay = oracle_overlay(&oracle, rank);
    uint32_t *memory = turn & 2 ? player->shared : player->private;
    uint32_t *input = memory + overlay.input;
    uint32_t *output = memory + (overlay.applies ? overlay.output : COUNT_MAX);
    struct cail_block tables[2 * RANKS];
    const struct cail_call call = oracle_call(&oracle, rank, sizeof(*input), input, output, tables);

    oracle_clear(&oracle, rank, ORACLE_OUTPUT, output);
    oracle_write_input(&oracle, rank, input);
    int r = run(player, &call, turn & 1, output, oracle_extent(&oracle, rank, ORACLE_OUTPUT));
    check(r < 0 || careless || oracle_find_wrong(&oracle, rank, output) == SIZE_MAX,
          "round %u is wrong on rank %u", round, rank);
    return r;
}

static void *play(void *arg)
{
    struct player *player = arg;
    struct cail_tuning tuning = CAIL_TUNING_DEFAULTS;
    struct cail_group_spec spec = { (int)player->rank, RANKS, allgather, NULL, player, &tuning };
    unsigned client = player->rank == RANKS - 1 ? player->team->last_client : player->rank;
    size_t bytes = 2 * COUNT_MAX * sizeof(uint32_t);
    uint32_t round = 0;
    int r;

    if (cail_algorithm_built(player->team->algorithm))
        tuning.allreduce_algorithm = player->team->algorithm;
    player->private = malloc(bytes);
    check(player->private && cail_mem_alloc(bytes, (void **)&player->shared) == 0 &&
              cail_group_create(clients[client], &spec, &player->group) == 0,
          "%s", cail_last_failure()->message);
    while ((r = play_round(player, round)) == 0)
        if (++round == ROUNDS)
            atomic_fetch_add_explicit(&ranks_through, 1, memory_order_relaxed);
    check(r == -ECANCELED && round >= ROUNDS && cail_last_failure()->cause == CAIL_CAUSE_DRAINED,
          "round %u: %s", round, cail_last_failure()->message);
    cail_group_free(player->group);
    cail_mem_free(player->shared);
    free(player->private);
    return NULL;
}

static void *serve(void *daemon)
{
    daemon_run(daemon);
    return NULL;
}

/* Returns a connection for commands; the daemon leaves a second after the last has closed. */
static int start_daemon(size_t node, pthread_t *thread)
{
    struct invocation invocation = { .socket = sockets[node], .idle_exit_s = 1 };
    struct config config;
    struct error err;

    check(config_load(NULL, stderr, &config) == 0, "see above");
    config.workers = 2;
    config.channels = CHANNELS;
    config.timeout_s = 100;
    config.transport = TRANSPORT_TCP;
    snprintf(config.listen, sizeof(config.listen), "127.0.0.1:0");
    snprintf(config.key_file, sizeof(config.key_file), "key");
    check(daemon_init(&daemons[node], &invocation, &config, &err) == 0, "%s", err.text);

    int socket = socket_connect(sockets[node], &err);
    check(socket >= 0 && pthread_create(thread, NULL, serve, &daemons[node]) == 0, "%s", err.text);
    return socket;
}

static void command(int socket, const char *name)
{
    struct message message;
    struct message_fds fds;
    struct error err;

    message_init(&message, MESSAGE_COMMAND);
    snprintf(message.text, sizeof(message.text), "%s", name);
    check(message_call(socket, &message, NULL, &fds, 100 * NS_PER_S, &err) == 0, "%s", err.text);
    check(message.status == 0, "%s", message.text);
    message_fds_close(&fds);
}

static void run_teams(const int *controls)
{
    static const char *const queries[] = { "status", "stats", "jobs", "stalls", "peers" };
    static struct player players[TEAMS * RANKS];

    for (uint32_t i = 0; i < TEAMS * RANKS; i++) {
        players[i] = (struct player){ .team = &teams[i / RANKS], .rank = i % RANKS };
        if (players[i].rank == 0)
            pthread_barrier_init(&players[i].team->barrier, NULL, RANKS);
        check(pthread_create(&players[i].thread, NULL, play, &players[i]) == 0, "no thread");
    }
    for (size_t i = 0; atomic_load_explicit(&ranks_through, memory_order_relaxed) < TEAMS * RANKS;
         i++) {
        command(controls[i % NODES], queries[i % (sizeof(queries) / sizeof(*queries))]);
        usleep(10000);
    }
    command(controls[0], "drain");
    for (size_t i = 0; i < TEAMS * RANKS; i++)
        pthread_join(players[i].thread, NULL);
}

int main(int argc, char **argv)
{
    pthread_t threads[NODES];
    int controls[NODES];

    (void)argv;
    careless = argc > 1;
    unsetenv("NOTIFY_SOCKET");
    /* The library then makes small memfds, whose shadow memory is cheap. */
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ SEGMENT_BYTES_MIN, SEGMENT_BYTES_MIN });
    for (size_t node = 0; node < NODES; node++)
        controls[node] = start_daemon(node, &threads[node]);
    for (size_t i = 0; i < CLIENTS; i++)
        check(cail_connect(sockets[i == CLIENTS - 1], &clients[i]) == 0, "%s",
              cail_last_failure()->message);

    run_teams(controls);

    for (size_t i = 0; i < CLIENTS; i++)
        cail_disconnect(clients[i]);
    for (size_t node = 0; node < NODES; node++)
        close(controls[node]);
    for (size_t node = 0; node < NODES; node++)
        pthread_join(threads[node], NULL);
    for (size_t node = 0; node < NODES; node++) {
        const struct engine_counters *counters = &daemons[node].workers[0].engine.counters;
        check(counters->host_chunks > 0, "node %zu was idle", node);
        for (size_t i = 0; i < 2; i++)
            check(daemons[node].workers[i].engine.counters.messages_sent > 0,
                  "channel %zu of node %zu was idle", i, node);
        daemon_done(&daemons[node]);
    }
    puts("every call was right");
    return 0;
}

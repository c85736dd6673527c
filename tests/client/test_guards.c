/* A client that breaks the rules, beside another user's job that must stay right. */
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "proto/shm/progress.h"
#include "tests/client/rogue.h"
#include "tests/client/suite.h"

#define SEALED (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

static struct node nodes[2];
static struct job *bystander;
static long descriptors, mappings;

/* One worker, so that the two users share it, and the link. */
static void start_bystander(void)
{
    nodes[0] = node_start("workers = 1\nassist = off\n" NODE_LISTENS);
    nodes[1] = node_start(NODE_LISTENS);
    bystander = START_JOB(rank_work, 3, nodes, .node_count = 2, .uid = geteuid() ? 0 : ALICE);
    job_require_progress(bystander);
    descriptors = node_descriptors(nodes);
    mappings = node_client_mappings(nodes);
}

static void require_no_harm(void)
{
    require_soon(node_descriptors(nodes) <= descriptors && node_client_mappings(nodes) == mappings);
    require_soon(node_count(nodes, "groups.active") == 1);
    job_require_progress(bystander);
    job_quit(bystander);
    node_stop(&nodes[0]);
    node_stop(&nodes[1]);
}

static void require_turned_away(struct rogue *rogue, int status, int expected, const char *part)
{
    require_equal(status, expected);
    require_text(rogue->reply.text, part);
    require_soon(rogue_is_cut_off(rogue));
    rogue_hang_up(rogue);
}

static void offer_memory(int segment, int heap, const char *part)
{
    struct rogue rogue = rogue_dial(nodes, BOB);

    rogue.memfds = (struct message_fds){ { segment, heap }, heap < 0 ? 1 : 2 };
    require_turned_away(&rogue, rogue_hello(&rogue, SEGMENT_VERSION), -EINVAL, part);
}

TEST(memory_that_could_fault_is_refused)
{
    start_bystander();
    offer_memory(memfd_with(SEGMENT_BYTES_MIN, 0), memfd_with(MIB, SEALED), "sealed");
    offer_memory(memfd_with(SEGMENT_BYTES_MIN, SEALED), memfd_with(MIB, F_SEAL_GROW | F_SEAL_SEAL),
                 "sealed");
    offer_memory(open(nodes->config, O_RDONLY | O_CLOEXEC), memfd_with(MIB, SEALED), "sealed");
    offer_memory(memfd_with(SEGMENT_BYTES_MIN - 1, SEALED), memfd_with(MIB, SEALED), "expected");
    offer_memory(memfd_with(SEGMENT_BYTES_MIN, SEALED), memfd_with(HEAP_BYTES_MAX + 1, SEALED),
                 "expected");
    offer_memory(memfd_with(SEGMENT_BYTES_MIN, SEALED), -1, "two memfds");
    require_no_harm();
}

TEST(other_versions_and_stray_requests_are_turned_away)
{
    struct message request;

    start_bystander();
    struct rogue rogue = rogue_dial(nodes, BOB);
    rogue_make_memory(&rogue);
    require_turned_away(&rogue, rogue_hello(&rogue, 99), -EPROTO, "this program 99");

    rogue = rogue_dial(nodes, BOB);
    message_init(&request, MESSAGE_HELLO);
    request.version = 99;
    require_turned_away(&rogue, rogue_call(&rogue, &request, NULL), -EPROTO, "protocol 99");

    rogue = rogue_dial(nodes, BOB);
    request.magic = 0;
    require_turned_away(&rogue, rogue_call(&rogue, &request, NULL), -EBADMSG, "not a CAIL message");

    rogue = rogue_dial(nodes, BOB);
    require_turned_away(&rogue, rogue_ask(&rogue, MESSAGE_JOIN, 0), -EBADMSG, "before HELLO");
    for (enum message_kind kind = MESSAGE_OPEN; kind <= MESSAGE_LEAVE; kind++) {
        rogue = rogue_connect(nodes, BOB);
        require_turned_away(&rogue, rogue_ask(&rogue, kind, UINT32_MAX), -EBADMSG, "in no group");
    }
    rogue = rogue_connect(nodes, BOB);
    require_turned_away(&rogue, rogue_ask(&rogue, MESSAGE_HELLO, 0), -EBADMSG, "unknown request");
    require_no_harm();
}

TEST(false_rank_maps_control_blocks_and_slots_are_refused)
{
    start_bystander();
    struct rogue rogue = rogue_connect(nodes, BOB);
    const struct message good = rogue_prepare_join(&rogue, 7, 0, "00", &rogue.addr);
    struct message bad[] = { good, good, good, good, good, good, good, good };

    bad[0].control = CONTROL_BLOCKS_MAX;
    bad[1].join.rank = 2;
    bad[2].join.nodes = 0;
    bad[3].join.size = UINT32_MAX;
    bad[4].join.rank_map = SEGMENT_BYTES_MIN - 1;
    bad[5].join.rank_map = UINT64_MAX - 8;
    bad[6].join.rank_map += 8; /* which names no daemon */
    message_init(&bad[7], MESSAGE_EXPORT);
    bad[7].export.slot = DEVICE_SLOTS;
    for (size_t i = 0; i < LENGTH(bad); i++)
        require(rogue_call(&rogue, &bad[i], NULL) < 0);

    require_ok(rogue_call(&rogue, &good, NULL));
    require_equal(rogue_join(&rogue, 7, 1, 2, 0), -EINVAL); /* its control block is taken */
    require_equal(rogue_join(&rogue, 7, 0, 2, 1), -EINVAL); /* its rank is */
    require_equal(rogue_join(&rogue, 7, 1, 3, 1), -EINVAL);
    require_equal(rogue_ask(&rogue, MESSAGE_OPEN, 0), -EINVAL);
    rogue_hang_up(&rogue);
    require_no_harm();
}

static int ask_for_memory_of(struct rogue *rogue, uint64_t client)
{
    struct message request;

    message_init(&request, MESSAGE_LOCAL_PEER);
    request.local_peer.client = client;
    return rogue_call(rogue, &request, NULL);
}

TEST(a_client_may_hold_two_ranks_and_die)
{
    start_bystander();
    struct rogue twice = rogue_connect(nodes, BOB);
    struct rogue third = rogue_connect(nodes, BOB);

    require_ok(rogue_join(&twice, 7, 0, 3, 0));
    require_ok(rogue_join(&twice, 7, 1, 3, 1));
    require_ok(rogue_join(&third, 7, 2, 3, 0));
    rogue_hang_up(&twice);
    require_equal(node_count(nodes, "clients.connected"), 3);
    require_equal(ask_for_memory_of(&third, twice.id), -ECONNABORTED);
    rogue_hang_up(&third);
    require_no_harm();
}

TEST(a_group_id_means_nothing_to_another_user)
{
    need_other_users();
    start_bystander();
    struct rogue owner = rogue_connect(nodes, ALICE);
    struct rogue partner = rogue_connect(nodes, ALICE);
    struct rogue intruder = rogue_connect(nodes, BOB);

    require_ok(rogue_join(&owner, 7, 0, 2, 0));
    require_ok(rogue_join(&intruder, 7, 1, 2, 0));
    for (uint64_t client = 1; client < intruder.id; client++)
        require_equal(ask_for_memory_of(&intruder, client), -ECONNABORTED);
    require_equal(rogue_ask(&intruder, MESSAGE_OPEN, 0), -EINVAL);

    require_ok(rogue_join(&partner, 7, 1, 2, 0));
    require_ok(rogue_ask(&partner, MESSAGE_OPEN, 0));
    require_ok(ask_for_memory_of(&partner, owner.id));
    rogue_hang_up(&owner);
    rogue_hang_up(&partner);
    rogue_hang_up(&intruder);
    require_no_harm();
}

static const struct descriptor honest = {
    .call = { 4096, CAIL_ALLREDUCE, CAIL_UINT32, CAIL_SUM, CAIL_DIRECT, 0 },
    .length = 4096,
    .send = { SEGMENT_STAGING, .space = SPACE_STAGING },
    .recv = { 0, .space = SPACE_HEAP },
};

static void require_refusal(struct rogue *rogue, const struct descriptor *lie)
{
    rogue_post(rogue, lie);
    require_soon(rogue_progress(rogue) != 1 << PROGRESS_SHIFT);
    require_equal(rogue_progress(rogue), 1 << PROGRESS_SHIFT | CAIL_CAUSE_PROTOCOL);
    rogue_hang_up(rogue);
}

TEST(a_false_descriptor_stops_its_own_group)
{
    struct descriptor lies[15];

    for (size_t i = 0; i < LENGTH(lies); i++)
        lies[i] = honest;
    lies[0].length = 0;
    lies[1].length = 8192;
    lies[2].offset = 4;
    lies[3].call.bytes = lies[3].length = UINT64_MAX - 3;
    lies[4].call.bytes = lies[4].length = 4095;
    lies[5].call.type = CAIL_TYPE_COUNT;
    lies[6].call.algorithm = CAIL_BRUCK;
    lies[7].send.offset = 0; /* the header and the control blocks */
    lies[8].recv.offset = ROGUE_HEAP_BYTES - 4095;
    lies[9].recv.offset = UINT64_MAX - 100;
    lies[10].recv.space = 77;
    lies[11].recv = (struct reference){ 0, .space = SPACE_DEVICE };
    lies[12].recv = (struct reference){ 0, SPACE_DEVICE, .slot = UINT16_MAX };
    lies[13].window.offset = SEGMENT_STAGING; /* on one node */
    lies[13].window.bytes = 4096;
    lies[14].call = (struct call){ 4096, CAIL_BARRIER, CAIL_UINT8, CAIL_SUM, CAIL_DIRECT, 0 };

    start_bystander();
    for (size_t i = 0; i < LENGTH(lies); i++) {
        struct rogue rogue = rogue_connect(nodes, BOB);
        rogue_sit_alone(&rogue);
        rogue_post(&rogue, &honest);
        require_soon(rogue_progress(&rogue) == 1 << PROGRESS_SHIFT);
        require_refusal(&rogue, &lies[i]);
    }
    require_no_harm();
}

#define TABLES (SEGMENT_STAGING + MIB) /* the input's, and then the output's */
#define RECV_TABLE (TABLES + sizeof(struct cail_block))

static const struct descriptor uneven = {
    .call = { 4096, CAIL_ALLTOALLV, CAIL_UINT8, CAIL_SUM, CAIL_DIRECT, 0 },
    .length = 4096,
    .send = { 0, SPACE_HEAP, .table = TABLES },
    .recv = { MIB, SPACE_HEAP, .table = RECV_TABLE },
};

/* The first call is true to its tables, of which the shorter counts. */
static struct rogue rogue_with_tables(struct cail_block then_sent, struct cail_block then_received)
{
    struct rogue rogue = rogue_connect(nodes, BOB);
    struct cail_block *tables = (struct cail_block *)(rogue.segment.base + TABLES);
    const char *output = rogue.heap.base + MIB;

    rogue_sit_alone(&rogue);
    memset(rogue.heap.base, 's', 8192);
    tables[0] = (struct cail_block){ 100, 4096 };
    tables[1] = (struct cail_block){ 7, 33 };
    rogue_post(&rogue, &uneven);
    require_soon(rogue_progress(&rogue) == 1 << PROGRESS_SHIFT);
    require(output[6] == 0 && strspn(output + 7, "s") == 33);
    tables[0] = then_sent;
    tables[1] = then_received;
    return rogue;
}

TEST(a_false_table_of_blocks_stops_its_own_group)
{
    const struct cail_block fair = { 0, 4096 };
    const struct cail_block false_blocks[] = {
        { -1, 4096 },
        { PTRDIFF_MIN, 4096 },
        { PTRDIFF_MAX, 4096 },
        { ROGUE_HEAP_BYTES - 4095, 4096 },
        { 0, ROGUE_HEAP_BYTES + 1 },
        { 4096, SIZE_MAX - 4095 }, /* whose end is 0 */
    };
    struct descriptor lies[8];

    for (size_t i = 0; i < LENGTH(lies); i++)
        lies[i] = uneven;
    lies[0].send.table = 8; /* in the header */
    lies[1].recv.table = SEGMENT_BYTES_MIN - sizeof(fair) + 1;
    lies[2].recv.table = UINT32_MAX;
    lies[3].call.collective = CAIL_ALLTOALL;
    lies[4].call.algorithm = CAIL_PAIRWISE;
    lies[5].recv.offset = UINT64_MAX - 100;
    lies[6].recv.space = SPACE_DEVICE;
    lies[7].recv.space = SPACE_STAGING; /* at an offset among the control blocks */

    start_bystander();
    for (size_t i = 0; i < LENGTH(lies); i++) {
        struct rogue rogue = rogue_with_tables(fair, fair);
        require_refusal(&rogue, &lies[i]);
    }
    for (size_t i = 0; i < 2 * LENGTH(false_blocks); i++) {
        const struct cail_block block = false_blocks[i / 2];
        struct rogue rogue = rogue_with_tables(i % 2 ? block : fair, i % 2 ? fair : block);
        require_refusal(&rogue, &uneven);
    }
    require_no_harm();
}

/* Valid work keeps the daemon reading while bytes change under it. */
static void scribble(struct rogue *rogue, uint64_t seed)
{
    struct control_block *control = segment_control_block(&rogue->segment, 0);
    struct cail_block *tables = (struct cail_block *)(rogue->segment.base + TABLES);
    struct descriptor piece = seed % 4 == 1 ? uneven : honest;

    piece.call.bytes = piece.length = 2 * MIB;
    piece.call.algorithm = seed % 2 ? CAIL_DIRECT : CAIL_RING;
    tables[0] = tables[1] = (struct cail_block){ 0, piece.length };
    for (int i = 0; i < RING_SLOTS; i++)
        rogue_post(rogue, &piece);
    require_soon(rogue_progress(rogue) != 0);
    for (uint64_t i = 0; i < 2000; i++) {
        uint64_t bits = scramble(seed << 32 | i);
        volatile char *target = seed % 3 ? (char *)control->ring : (char *)control;
        target[bits % (seed % 3 ? sizeof(control->ring) : sizeof(*control))] = (char)(bits >> 56);
        ((uint64_t *)rogue->segment.base)[bits % (sizeof(struct segment_header) / 8)] = bits;
        ((volatile char *)tables)[bits % (2 * sizeof(*tables))] = (char)(i % 8 ? 0 : bits >> 48);
        if (i % 100 == 0)
            eventfd_write(rogue->doorbell, 1);
    }
    require_ok(fallocate(rogue->memfds.fd[1], FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                         ROGUE_HEAP_BYTES));
}

TEST(a_ring_rewritten_at_random_harms_nobody_else)
{
    start_bystander();
    for (uint64_t seed = 0; seed < 60; seed++) {
        struct rogue rogue = rogue_connect(nodes, BOB);
        rogue_sit_alone(&rogue);
        scribble(&rogue, seed);
        json_decref(node_ask(nodes, seed % 2 ? "jobs" : "stalls"));
        rogue_hang_up(&rogue);
    }
    require_no_harm();
}

/* The nodes disagree on how wide the group is, and so on the size of an alltoall's transfers. */
TEST(two_rank_maps_for_one_group_do_not_end_the_link)
{
    start_bystander();
    struct rogue ends[] = { rogue_connect(&nodes[0], BOB), rogue_connect(&nodes[1], BOB) };
    const struct signed_address addrs[] = { ends[0].addr, ends[1].addr };
    const struct message joins[] = { rogue_prepare_join(&ends[0], 7, 0, "011", addrs),
                                     rogue_prepare_join(&ends[1], 7, 1, "01", addrs) };
    const struct descriptor piece = {
        .call = { 600000, CAIL_ALLTOALL, CAIL_UINT8, CAIL_SUM, CAIL_PAIRWISE, 0 },
        .length = 600000,
        .send = { 0, .space = SPACE_HEAP },
        .recv = { 2 * MIB, .space = SPACE_HEAP },
    };

    for (size_t i = 0; i < 2; i++) {
        require_ok(rogue_call(&ends[i], &joins[i], NULL));
        require_ok(rogue_ask(&ends[i], MESSAGE_OPEN, 0));
    }
    for (size_t i = 0; i < 2; i++)
        rogue_post(&ends[i], &piece);
    for (size_t i = 0; i < 2; i++)
        require_soon(rogue_progress(&ends[i]) == CAIL_CAUSE_PROTOCOL);
    for (size_t i = 0; i < 2; i++)
        rogue_hang_up(&ends[i]);
    require_no_harm();
}

TEST(a_client_that_reads_no_replies_is_cut_off)
{
    struct message request;

    start_bystander();
    struct rogue rogue = rogue_dial(nodes, BOB);
    message_init(&request, MESSAGE_COMMAND);
    strcpy(request.text, "stats");
    for (int i = 0; i < 3; i++)
        message_send(rogue.socket, &request, NULL);
    require_soon(rogue_is_cut_off(&rogue));
    job_require_progress(bystander);
    rogue_hang_up(&rogue);
    require_no_harm();
}

TEST(a_flood_of_bad_connections_does_not_fill_the_log)
{
    struct node node = node_start("");
    uint64_t start = clock_now();

    for (int i = 0; i < 200; i++) {
        struct rogue rogue = rogue_dial(&node, BOB);
        require_turned_away(&rogue, rogue_ask(&rogue, MESSAGE_OPEN, 0), -EBADMSG, "");
    }
    long lines = node_logged(&node, "refused a client");
    require(lines >= 1 && (uint64_t)lines <= 1 + (clock_now() - start) / NS_PER_S);
    node_stop(&node);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(memory_that_could_fault_is_refused),
        ENTRY(other_versions_and_stray_requests_are_turned_away),
        ENTRY(false_rank_maps_control_blocks_and_slots_are_refused),
        ENTRY(a_client_may_hold_two_ranks_and_die),
        ENTRY(a_group_id_means_nothing_to_another_user),
        ENTRY(a_false_descriptor_stops_its_own_group),
        ENTRY(a_false_table_of_blocks_stops_its_own_group),
        ENTRY(a_ring_rewritten_at_random_harms_nobody_else),
        ENTRY(two_rank_maps_for_one_group_do_not_end_the_link),
        ENTRY(a_client_that_reads_no_replies_is_cut_off),
        ENTRY(a_flood_of_bad_connections_does_not_fill_the_log),
    };

    suite_init(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}

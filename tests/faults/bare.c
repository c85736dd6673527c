#include "tests/faults/bare.h"

#include "caild/log.h"
#include "proto/shm/progress.h"
#include "proto/types.h"

/* Over two chunks of any call. */
#define MEMORY_BYTES ((size_t)600 << 10)
#define TURNS_MAX 100000

static void ignore(void *arg)
{
    (void)arg;
}

void bare_init(struct bare *bare)
{
    *bare = (struct bare){ .account = { .bytes_max = 64 * MIB }, .now = NS_PER_S };
    log_set_level(LOG_ERR);
    check(gpus_new(&(struct gpus_settings){ .notify = ignore }, &bare->gpus) == 0, "no memory");
    engine_init(&bare->engine, bare->gpus, ignore, NULL);
}

static struct member make_member(struct bare *bare, uint32_t index)
{
    struct bare_rank *rank = &bare->ranks[index];
    char *heap = malloc(MEMORY_BYTES);

    rank->staging = malloc(MEMORY_BYTES);
    rank->control = aligned_alloc(alignof(struct control_block), sizeof(struct control_block));
    rank->memory.gpu = gpu_client_new(bare->gpus, 0, 0);
    check(heap && rank->staging && rank->control && rank->memory.gpu, "no memory");
    memset(rank->control, 0, sizeof(struct control_block));
    rank->memory.account = &bare->account;
    rank->memory.shared = (struct shared_memory){
        .segment = { (char *)((uintptr_t)rank->staging - SEGMENT_STAGING),
                     SEGMENT_STAGING + MEMORY_BYTES },
        .heap = { heap, MEMORY_BYTES },
    };
    return (struct member){ .control = rank->control, .memory = &rank->memory, .rank = index };
}

void bare_start(struct bare *bare, const struct signed_address *addrs, uint32_t nodes,
                uint32_t width)
{
    char source[BARE_NODES_MAX * (sizeof(*addrs) + BARE_WIDTH_MAX * sizeof(uint16_t))];
    char *at = mempcpy(source, addrs, nodes * sizeof(*addrs));
    struct error err;

    for (uint32_t rank = 0; rank < nodes * width; rank++)
        at = mempcpy(at, &(uint16_t){ (uint16_t)(rank / width) }, sizeof(uint16_t));
    check(rank_map_init(&bare->rank_map, source, nodes * width, nodes, addrs[0].node, &err) == 0,
          "%s", err.text);
    bare->pipeline = pipeline_new(BARE_GROUP, &bare->account, &bare->rank_map);
    check(bare->pipeline, "no memory");
    for (uint32_t i = 0; i < width; i++)
        bare->pipeline->members[i] = make_member(bare, i);
    check(pipeline_start(bare->pipeline, &bare->engine, &err) == 0, "%s", err.text);
}

void bare_run(struct bare *bare)
{
    engine_activate(bare->pipeline);
    for (unsigned turns = 0; engine_poll(&bare->engine, bare->now); turns++)
        check(turns < TURNS_MAX, "the engine never rests");
}

void bare_done(struct bare *bare)
{
    const struct pool *pool = &bare->engine.pool;
    uint32_t width = bare->pipeline->member_count;

    check(bare->pipeline->state == PIPELINE_RETIRED, "its state is %d", bare->pipeline->state);
    check(progress_cause(bare->ranks[0].control->progress) != CAIL_CAUSE_NONE, "no rank was told");
    pipeline_free(bare->pipeline);
    for (struct bare_rank *rank = bare->ranks; rank < bare->ranks + width; rank++) {
        free(rank->memory.shared.heap.base);
        free(rank->staging);
        free(rank->control);
        rank->memory.shared = (struct shared_memory){ 0 };
        client_memory_done(&rank->memory);
    }
    check(bare->account.bytes == 0, "a charge was not refunded");
    check(pool->idle_bytes == pool->total_bytes, "an area was not given back");
    for (uint32_t id = 0; id < bare->engine.cts_table.capacity; id++)
        check(!bare->engine.cts_table.entries[id].transfer, "clear-to-send %u is open", id);
    rank_map_done(&bare->rank_map);
    engine_done(&bare->engine);
    gpus_free(bare->gpus);
}

static struct reference take_reference(struct input *input, size_t span)
{
    struct reference reference = { .space = (uint16_t)take_below(input, 2) };

    reference.offset = reference.space == SPACE_STAGING ? SEGMENT_STAGING : 0;
    if (take_below(input, 2) && span <= MEMORY_BYTES)
        reference.offset += MEMORY_BYTES - span;
    return reference;
}

/* Each rank gets a table of its own in its staging, where a call may also overwrite it. */
static uint32_t take_table(struct bare *bare, struct input *input, size_t largest)
{
    const size_t ranks = bare->rank_map.layout.ranks, bytes = ranks * sizeof(struct cail_block);
    const size_t at = take_below(input, 2) ? MEMORY_BYTES - bytes : take_below(input, 4) * bytes;
    struct cail_block table[BARE_WIDTH_MAX];

    for (struct bare_rank *rank = bare->ranks; rank < bare->ranks + ranks; rank++) {
        for (size_t i = 0; i < ranks; i++)
            table[i] = (struct cail_block){ (ptrdiff_t)((ranks - 1 - i) * largest),
                                            largest - largest * take_below(input, 5) / 4 };
        take_damage(input, table, bytes);
        memcpy(rank->staging + at, table, bytes);
    }
    return (uint32_t)(SEGMENT_STAGING + at);
}

struct descriptor bare_take_piece(struct bare *bare, struct input *input)
{
    struct call call = { .collective = (uint8_t)take_below(input, CAIL_COLLECTIVE_COUNT),
                         .algorithm = (uint8_t)take_below(input, CAIL_ALGORITHM_COUNT),
                         .type = CAIL_UINT8 };
    const struct collective *row = call_row(&call);

    while (!algorithm_serves(call.algorithm, call.collective))
        call.algorithm = (call.algorithm + 1) % CAIL_ALGORITHM_COUNT;
    if (collective_reduces(row)) {
        call.type = (uint8_t)take_below(input, CAIL_TYPE_COUNT);
        call.op = (uint8_t)take_below(input, CAIL_OP_COUNT);
    }
    if (collective_has_root(row))
        call.root = take_below(input, bare->rank_map.layout.ranks);
    call.bytes = take_below(input, 256) * type_size(call.type);
    call.bytes <<= take_below(input, 4) * 3;
    if (row->sizing == SIZES_NONE)
        call.bytes = 0;

    struct descriptor piece = { .call = call, .length = call.bytes };
    piece.send = take_reference(input, call_size(&call, &bare->rank_map.layout));
    piece.recv = take_reference(input, call_size(&call, &bare->rank_map.layout));
    if (row->uneven && bare->rank_map.layout.nodes == 1 && take_below(input, 4) < 3) {
        piece.call.algorithm = CAIL_DIRECT;
        piece.send.table = take_below(input, 4) < 3 ? take_table(bare, input, call.bytes) : 0;
        piece.recv.table = take_below(input, 4) < 3 ? take_table(bare, input, call.bytes) : 0;
    }
    return piece;
}

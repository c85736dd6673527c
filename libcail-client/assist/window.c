#include "libcail-client/assist/window.h"

#include <errno.h>

#include "libcail-client/assist/barrier.h"
#include "libcail-client/submit/daemon.h"
#include "proto/shm/progress.h"

_Static_assert(CHUNKS_IN_FLIGHT + 1 <= RING_SLOTS, "the ring cannot hold a full window");

static size_t chunk_count(const struct rounds *rounds)
{
    return chunks_to_cover(rounds->operation->call.bytes, rounds->round);
}

static struct extent chunk_at(const struct rounds *rounds, size_t index)
{
    size_t offset = index * rounds->round;
    return (struct extent){ offset,
                            min_size(rounds->round, rounds->operation->call.bytes - offset) };
}

static struct cells plan_cells(const struct rounds *rounds, size_t index)
{
    const struct cail_group *group = rounds->group;
    return cells_plan(&rounds->operation->call, &group->layout, group->placement,
                      chunk_at(rounds, index).bytes);
}

bool window_plan(struct rounds *rounds)
{
    const struct cail_group *group = rounds->group;
    size_t wanted = min_size(chunk_count(rounds),
                             call_chunks_in_flight(&rounds->operation->call, &group->layout) + 1);

    rounds->slot_bytes = round_up(plan_cells(rounds, 0).bytes, CACHE_LINE);
    rounds->slots = min_size(wanted, WINDOW_BYTES_MAX / rounds->slot_bytes);
    rounds->scratch.window = group->local_rank == 0 ? rounds->slots * rounds->slot_bytes : 0;
    return rounds->slots >= min_size(wanted, 2);
}

static size_t slot_offset(const struct rounds *rounds, size_t index)
{
    return index % rounds->slots * rounds->slot_bytes;
}

static struct cells cells_at(const struct rounds *rounds, size_t index)
{
    struct cells cells = plan_cells(rounds, index);

    cells.area = rounds->group->members[0].exposed[0] + slot_offset(rounds, index);
    cells.local_rank = rounds->group->local_rank;
    return cells;
}

static struct blocks stretch_of(const struct rounds *rounds, const struct buffer *buffer,
                                size_t index)
{
    return blocks_after(buffer->layout, index * rounds->round);
}

/* A rank's block for itself needs no cell: both its moves find it in the send buffer. */
static void bypass_cell(const struct rounds *rounds, size_t index, uint32_t node,
                        struct blocks *buffers)
{
    const struct cail_group *group = rounds->group;
    const struct blocks send = stretch_of(rounds, &rounds->operation->send, index);

    if (rounds->row->sources == EACH_RANK && rounds->row->targets == EACH_RANK &&
        node == group->placement.own_node)
        buffers[group->local_rank].base = block_at(send, group->rank);
}

/* This rank's part in filling the chunk's input cells. */
static void fill(const struct rounds *rounds, size_t index)
{
    const struct cail_group *group = rounds->group;
    const struct buffer *buffer = &rounds->operation->send;
    const struct cells cells = cells_at(rounds, index);

    if (collective_reduces(rounds->row)) {
        rounds_reduce_into(rounds, index * rounds->round, cells.area);
        return;
    }
    const struct cell_range inputs = cells_inputs(&cells);
    for (uint32_t node = inputs.first; buffer->blocks > 0 && node < inputs.end; node++) {
        const struct blocks send = stretch_of(rounds, buffer, index);
        const struct moves moves = { { &send, 1, rounds->row->sources == EACH_RANK, NULL },
                                     cells_targets(&cells, node, group->targets),
                                     cells.length,
                                     .type = CAIL_UINT8 };
        bypass_cell(rounds, index, node, group->targets);
        host_run(&moves);
    }
}

static void copy_out(const struct rounds *rounds, size_t index)
{
    const struct cail_group *group = rounds->group;
    const struct buffer *buffer = &rounds->operation->recv;
    const struct cells cells = cells_at(rounds, index);
    const struct cell_range outputs = cells_outputs(&cells);

    for (uint32_t node = outputs.first; buffer->blocks > 0 && node < outputs.end; node++) {
        const struct blocks recv = stretch_of(rounds, buffer, index);
        const struct moves moves = { cells_sources(&cells, node, group->sources),
                                     { &recv, 1, rounds->row->targets == EACH_RANK, NULL },
                                     cells.length,
                                     .type = CAIL_UINT8,
                                     .streamed_targets = rounds->streaming };
        bypass_cell(rounds, index, node, group->sources);
        host_run(&moves);
    }
}

static void post(const struct rounds *rounds, size_t index)
{
    struct cail_group *group = rounds->group;
    const struct block *window = &group->client->window;
    struct reference slot = { window->offset + slot_offset(rounds, index), .space = SPACE_STAGING };
    struct extent chunk = chunk_at(rounds, index);

    daemon_post(group, &(struct descriptor){
                           rounds->operation->call, chunk.offset, chunk.bytes, slot, slot,
                           .window = { (uint32_t)window->offset,
                                       (uint32_t)min_size(window->bytes, WINDOW_BYTES_MAX) } });
    group->head = group->tail; /* No request remembers this piece. */
}

/* All ranks read one word, so all deliver the same chunks. */
static int deliver(const struct rounds *rounds, size_t index)
{
    struct cail_group *group = rounds->group;
    struct waiter waiter = { .gives_way = rounds->slots > 1 || group->crowded };
    uint64_t word;

    group->next_ping = 0;
    while (progress_past(word = group_progress(group), group->position) <= 0) {
        if (daemon_has_stopped(group, word))
            return -ECANCELED;
        daemon_await(group, &waiter, word);
    }
    copy_out(rounds, index);
    group->position++;
    rounds->operation->finished = extent_end(chunk_at(rounds, index));
    return 0;
}

static int run_chunks(const struct rounds *rounds)
{
    struct cail_group *group = rounds->group;
    const size_t chunks = chunk_count(rounds);
    size_t delivered = 0;
    int r = 0;

    for (size_t index = 0; r == 0 && index < chunks; index++) {
        /* A slot is free once all ranks have passed a barrier after copying it out. So the chunk
         * after the next needs its slot's last one delivered now. */
        size_t due = index + 1 == chunks                               ? chunks
                     : index + 2 < chunks && index + 3 > rounds->slots ? index + 3 - rounds->slots
                                                                       : 0;

        fill(rounds, index);
        if (index + 1 < chunks)
            rounds_stage(rounds, (index + 1) * rounds->round);
        if ((chunks > 1 ? barrier_giving_way(group) : barrier_after_writes(group)) < 0)
            return -ECANCELED;
        if (group->local_rank == 0)
            post(rounds, index);
        while (r == 0 && delivered < due)
            r = deliver(rounds, delivered++);
    }
    return r;
}

int window_run(const struct rounds *rounds)
{
    struct cail_group *group = rounds->group;

    int r = run_chunks(rounds);
    if (r < 0 && group->local_rank == 0)
        group->client->window_holder = group->control;
    return r;
}

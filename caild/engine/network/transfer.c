#include "caild/engine/network/transfer.h"

#include <errno.h>
#include <stdlib.h>

#include "caild/engine/network/channels.h"
#include "caild/engine/network/early.h"

static int cts_table_grow(struct cts_table *table)
{
    uint32_t capacity = table->capacity ? 2 * table->capacity : 64;
    struct cts_entry *entries = reallocarray(table->entries, capacity, sizeof(*entries));

    if (!entries)
        return -ENOMEM;
    for (uint32_t id = table->capacity; id < capacity; id++)
        entries[id] = (struct cts_entry){ .next_free = id + 1 };
    table->entries = entries;
    table->capacity = capacity;
    return 0;
}

static int cts_open(struct cts_table *table, struct transfer *transfer)
{
    if (table->first_free == table->capacity && cts_table_grow(table) < 0)
        return -ENOMEM;
    transfer->cts = table->first_free;
    table->first_free = table->entries[transfer->cts].next_free;
    table->entries[transfer->cts].transfer = transfer;
    return 0;
}

static void cts_close(struct cts_table *table, uint32_t id)
{
    table->entries[id] = (struct cts_entry){ .next_free = table->first_free };
    table->first_free = id;
}

static struct remote *remote_of(const struct transfer *transfer)
{
    return &transfer->chunk->exchange->remotes[transfer->node];
}

static void send_frame(const struct transfer *transfer, struct frame *frame, const void *payload,
                       size_t bytes)
{
    struct remote *remote = remote_of(transfer);

    remote->told = max_size(remote->told, frame->position);
    exchange_send(transfer->chunk->exchange, frame, payload, bytes);
}

static struct frame frame_for(const struct transfer *transfer, enum frame_kind kind)
{
    const struct chunk *chunk = transfer->chunk;
    struct frame frame = exchange_frame(chunk->exchange, kind, transfer->node);

    frame.round = transfer->round;
    frame.position = chunk->position;
    frame.call = chunk->call;
    return frame;
}

static void complete(struct transfer *transfer)
{
    transfer->state = TRANSFER_DONE;
    run_transferred(&transfer->chunk->runs[0]);
}

static void send_if_credited(struct transfer *transfer)
{
    const struct chunk *chunk = transfer->chunk;
    struct frame frame = frame_for(transfer, FRAME_DATA);

    transfer->state = TRANSFER_AWAITS_CREDIT;
    if (chunk->position >= remote_of(transfer)->heard + EAGER_CHUNKS)
        return;
    send_frame(transfer, &frame, transfer->data, transfer->bytes);
    chunk->exchange->engine->counters.messages_sent += chunk->length > 0;
    complete(transfer);
}

static void send_credit(const struct transfer *transfer)
{
    struct frame frame = frame_for(transfer, FRAME_CREDIT);
    send_frame(transfer, &frame, NULL, 0);
}

void transfers_credit(struct exchange *exchange, uint32_t node, uint64_t position)
{
    struct remote *remote = &exchange->remotes[node];

    remote->heard = max_size(remote->heard, position);
    for (unsigned c = 0; c < exchange->chunk_count; c++) {
        struct chunk *chunk = exchange->chunks[c];
        for (unsigned i = 0; i < chunk->transfer_count; i++)
            if (chunk->transfers[i].state == TRANSFER_AWAITS_CREDIT)
                send_if_credited(&chunk->transfers[i]);
    }
}

static int send_cts(struct transfer *transfer, struct error *err)
{
    struct chunk *chunk = transfer->chunk;
    struct peer *peer = remote_of(transfer)->peer;
    struct frame frame = frame_for(transfer, FRAME_CTS);

    if (peer_expose(peer, transfer->region, transfer->data, &frame.cts, err) < 0)
        return -ENOMEM;
    if (cts_open(&chunk->exchange->engine->cts_table, transfer) < 0)
        return error_set(err, -ENOMEM, "caild is out of memory");
    transfer->state = TRANSFER_SENT_CTS;
    frame.cts.id = transfer->cts;
    send_frame(transfer, &frame, &(uint64_t){ transfer->bytes }, sizeof(uint64_t));
    return 0;
}

static void use_cts(struct transfer *transfer, const struct cts *cts)
{
    struct chunk *chunk = transfer->chunk;
    struct error err;

    if (peer_write(remote_of(transfer)->peer, cts, transfer->region, transfer->data,
                   transfer->bytes, transfer, &err) < 0) {
        channel_fail(chunk->exchange, -ENOMEM, &err);
        return;
    }
    transfer->state = TRANSFER_WRITING;
    chunk->exchange->engine->counters.messages_sent++;
}

static uint64_t announced_bytes(const struct frame *frame, size_t payload_bytes)
{
    uint64_t bytes = UINT64_MAX;

    if (frame->kind == FRAME_DATA)
        return payload_bytes;
    if (payload_bytes == sizeof(bytes))
        memcpy(&bytes, frame + 1, sizeof(bytes));
    return bytes;
}

bool transfer_accept(struct chunk *chunk, const struct frame *frame, size_t payload_bytes)
{
    enum transfer_state wanted =
        frame->kind == FRAME_DATA ? TRANSFER_AWAITS_DATA : TRANSFER_AWAITS_CTS;

    for (unsigned i = 0; i < chunk->transfer_count; i++) {
        struct transfer *transfer = &chunk->transfers[i];
        if (transfer->state != wanted || transfer->node != frame->from ||
            transfer->round != frame->round)
            continue;

        /* A user can give two nodes different rank maps. A write of the wrong size would end the
         * link, which is everybody's. */
        if (announced_bytes(frame, payload_bytes) != transfer->bytes) {
            channel_stop(chunk->exchange, 0, false, CAIL_CAUSE_PROTOCOL,
                         "another node has a transfer of another size");
        } else if (frame->kind == FRAME_CTS) {
            use_cts(transfer, &frame->cts);
        } else {
            memcpy(transfer->data, frame + 1, payload_bytes);
            complete(transfer);
        }
        return true;
    }
    return false;
}

/* A schedule never has more in flight than there are entries. */
static struct transfer *unused_entry(struct chunk *chunk)
{
    for (unsigned i = 0; i < chunk->transfer_count; i++)
        if (chunk->transfers[i].state == TRANSFER_DONE)
            return &chunk->transfers[i];
    return &chunk->transfers[chunk->transfer_count++];
}

static void give_up_if_silenced(const struct transfer *transfer)
{
    struct exchange *exchange = transfer->chunk->exchange;

    if (remote_of(transfer)->silenced && transfer->state != TRANSFER_DONE &&
        transfer->state != TRANSFER_WRITING)
        channel_stop(exchange, transfer->chunk->position, false, exchange->silence_cause,
                     exchange->silence_reason.text);
}

static int start_on_link(struct transfer *transfer)
{
    const struct remote *remote = remote_of(transfer);
    struct chunk *chunk = transfer->chunk;
    bool small = sizeof(struct frame) + transfer->bytes <= remote->message_max;
    struct error err;

    if (transfer->sends && small) {
        send_if_credited(transfer);
    } else if (!transfer->sends && !small) {
        int r = send_cts(transfer, &err);
        if (r < 0) {
            transfer->state = TRANSFER_AWAITS_DATA;
            channel_fail(chunk->exchange, r, &err);
            return r;
        }
    } else {
        transfer->state = small ? TRANSFER_AWAITS_DATA : TRANSFER_AWAITS_CTS;
        if (small && chunk->position >= remote->told + EAGER_CHUNKS / 2)
            send_credit(transfer);
        early_replay(chunk, transfer->node);
    }
    /* Only a node that has heard from this one tells it of a halt. */
    if (!remote->greeted)
        send_credit(transfer);
    give_up_if_silenced(transfer);
    return 0;
}

int transfer_start(struct run *run, const struct step *step, struct region *region, void *data,
                   size_t bytes)
{
    struct chunk *chunk = run->carrier;
    struct transfer *transfer = unused_entry(chunk);

    *transfer = (struct transfer){ .chunk = chunk,
                                   .state = TRANSFER_AWAITS_LINK,
                                   .sends = step->kind == STEP_SEND,
                                   .node = step->peer,
                                   .round = step->round,
                                   .region = region,
                                   .data = data,
                                   .bytes = bytes };
    if (exchange_reaches(chunk->exchange, step->peer))
        return start_on_link(transfer);
    give_up_if_silenced(transfer);
    return 0;
}

int transfers_resume(struct chunk *chunk)
{
    int r = 0;

    for (unsigned i = 0; r == 0 && i < chunk->transfer_count; i++) {
        struct transfer *transfer = &chunk->transfers[i];
        if (transfer->state == TRANSFER_AWAITS_LINK &&
            exchange_reaches(chunk->exchange, transfer->node))
            r = start_on_link(transfer);
    }
    return r;
}

void transfers_give_up_on(struct exchange *exchange, uint32_t node)
{
    for (unsigned c = 0; c < exchange->chunk_count; c++) {
        struct chunk *chunk = exchange->chunks[c];
        for (unsigned i = 0; i < chunk->transfer_count; i++) {
            const struct transfer *transfer = &chunk->transfers[i];
            /* transfers_resume() has yet to see that link, over which its data may have come. */
            bool resumes =
                transfer->state == TRANSFER_AWAITS_LINK && exchange->remotes[node].message_max > 0;
            if (transfer->node == node && !resumes)
                give_up_if_silenced(transfer);
        }
    }
}

bool transfers_hold_memory(const struct chunk *chunk)
{
    for (unsigned i = 0; i < chunk->transfer_count; i++) {
        const struct transfer *transfer = &chunk->transfers[i];
        if (transfer->state == TRANSFER_WRITING ||
            (transfer->state == TRANSFER_SENT_CTS && !remote_of(transfer)->silenced))
            return true;
    }
    return false;
}

void transfers_forget(struct chunk *chunk)
{
    for (unsigned i = 0; i < chunk->transfer_count; i++)
        if (chunk->transfers[i].state == TRANSFER_SENT_CTS)
            cts_close(&chunk->exchange->engine->cts_table, chunk->transfers[i].cts);
    chunk->transfer_count = 0;
}

static struct transfer *cleared_for(struct engine *engine, const struct peer *peer, uint32_t id)
{
    struct transfer *transfer =
        id < engine->cts_table.capacity ? engine->cts_table.entries[id].transfer : NULL;
    if (!transfer)
        return NULL;

    /* Once a node has said that it has halted, the work area may be released at any moment. */
    const struct remote *remote = remote_of(transfer);
    return remote->peer == peer && !remote->silenced ? transfer : NULL;
}

void *transfer_claim(void *engine, struct peer *peer, uint32_t id, size_t bytes)
{
    struct transfer *transfer = cleared_for(engine, peer, id);
    return transfer && transfer->bytes == bytes ? transfer->data : NULL;
}

void transfer_filled(void *engine, struct peer *peer, uint32_t id)
{
    struct transfer *transfer = cleared_for(engine, peer, id);

    if (transfer) {
        cts_close(&((struct engine *)engine)->cts_table, id);
        complete(transfer);
    }
}

void transfer_written(void *engine, void *token)
{
    (void)engine;
    complete(token);
}

#include "libcail-client/group/members.h"

#include <errno.h>

#include "libcail-client/assist/relay.h"
#include "libcail-client/assist/scratch.h"

/* The most that a rank maps of a group's outboxes, and of those beside them. */
#define ALL_OUTBOXES_BYTES (32 * MIB)

static struct extent control_blocks_around(uint32_t index)
{
    return (
        struct extent){ control_block_offset(index / CONTROL_BLOCKS_IN_PIN * CONTROL_BLOCKS_IN_PIN),
                        CONTROL_BLOCKS_IN_PIN * sizeof(struct control_block) };
}

static struct control_block *own_control_block(const struct cail_client *client, uint32_t index)
{
    return pin_address(client->control_pins[index / CONTROL_BLOCKS_IN_PIN],
                       control_block_offset(index));
}

/* Other ranks may read a control block until they too have left, which only the daemon knows. */
static bool reuse_control_block(struct cail_client *client, uint32_t *ret_index)
{
    uint16_t *vacated = client->vacated_control_blocks, *lowest = NULL;

    /* Low ones have outboxes. */
    for (uint16_t *index = vacated; index < vacated + client->vacated_count; index++)
        if ((!lowest || *index < *lowest) && own_control_block(client, *index)->released)
            lowest = index;
    if (!lowest)
        return false;

    struct control_block *control = own_control_block(client, *lowest);
    atomic_compare_exchange_strong(&client->window_holder, &control, NULL);
    *ret_index = *lowest;
    *lowest = vacated[--client->vacated_count];
    return true;
}

static int make_control_block(struct cail_client *client, uint32_t *ret_index, struct error *err)
{
    if (client->control_blocks_made == CONTROL_BLOCKS_MAX)
        return error_set(err, -EDQUOT, "a process can be in %d groups at once; free some",
                         CONTROL_BLOCKS_MAX);

    uint32_t index = client->control_blocks_made;
    struct pin **pin = &client->control_pins[index / CONTROL_BLOCKS_IN_PIN];
    int r = *pin ? 0 : local_peer_pin(NULL, &client->self, control_blocks_around(index), pin, err);
    if (r == 0)
        r = arena_reserve(&client->segment, control_block_offset(index),
                          sizeof(struct control_block), err);
    if (r == 0)
        *ret_index = client->control_blocks_made++;
    return r;
}

int members_add_self(struct cail_group *group, struct error *err)
{
    struct cail_client *client = group->client;

    pthread_mutex_lock(&client->lock);
    int r = reuse_control_block(client, &group->control_index)
                ? 0
                : make_control_block(client, &group->control_index, err);
    pthread_mutex_unlock(&client->lock);
    if (r < 0)
        return r;

    group->control = own_control_block(client, group->control_index);
    memset(group->control, 0, sizeof(*group->control));
    if (group->layout.ranks > DOMAIN_RANKS_MAX)
        group->control->cache_domain = relay_cache_domain();
    return 0;
}

/* A rank maps all of a peer's at once, so that a further group with that peer maps nothing. */
uint32_t members_outbox_count(uint32_t ranks)
{
    return (uint32_t)min_size(OUTBOXES_MAX, ALL_OUTBOXES_BYTES / sizeof(struct outbox) / ranks);
}

static int reserve_outbox(struct cail_client *client, uint32_t index, struct error *err)
{
    if (client->outboxes_reserved >> index & 1)
        return 0;
    int r = arena_reserve(&client->segment, SEGMENT_OUTBOXES + index * sizeof(struct outbox),
                          sizeof(struct outbox), err);
    if (r == 0)
        client->outboxes_reserved |= 1U << index;
    return r;
}

static int pin_outbox(struct cail_group *group, struct local_member *member, uint32_t index,
                      uint32_t count, struct error *err)
{
    const struct extent all = { SEGMENT_OUTBOXES,
                                members_outbox_count(count) * sizeof(struct outbox) };
    const bool own = member->rank == group->rank;

    int r = own ? reserve_outbox(group->client, index, err) : 0;
    if (r == 0)
        r = local_peer_pin(group, member->peer, all, &member->outbox_pin, err);
    if (r != 0)
        return r;
    member->outbox = (struct outbox *)pin_address(member->outbox_pin, all.offset) + index;
    member->mailboxes = member->outbox->mailboxes;
    member->mailbox_count = OUTBOX_MAILBOXES;
    for (size_t i = 0; own && i < OUTBOX_MAILBOXES; i++)
        atomic_store_explicit(&member->mailboxes[i].sequence, 0, memory_order_relaxed);
    if (own)
        member->outbox->relays[0].sequence = member->outbox->relays[1].sequence = 0;
    return 0;
}

static int pin_member(struct cail_group *group, struct local_member *member, uint32_t control,
                      uint32_t count, struct error *err)
{
    int r = local_peer_pin(group, member->peer, control_blocks_around(control),
                           &member->control_pin, err);
    if (r != 0)
        return r;
    member->control = pin_address(member->control_pin, control_block_offset(control));
    member->mailboxes = member->control->mailboxes;
    member->mailbox_count = MAILBOXES;
    r = group->has_outboxes ? pin_outbox(group, member, control, count, err) : 0;
    return r == 0 && group->assist ? scratch_pin(group, member, count, err) : r;
}

int members_add_peer(struct cail_group *group, uint32_t rank, uint64_t client, uint32_t control,
                     uint32_t count, struct error *err)
{
    struct local_member *member = &group->members[group->local_size];

    *member = (struct local_member){ .rank = rank };
    pthread_mutex_lock(&group->client->lock);
    int r = local_peer_ref(group, client, &member->peer, err);
    if (r == 0) {
        group->local_size++;
        r = pin_member(group, member, control % CONTROL_BLOCKS_MAX, count, err);
        local_peer_close_descriptors(member->peer);
    }
    pthread_mutex_unlock(&group->client->lock);
    return r;
}

static void vacate_control_block(struct cail_group *group)
{
    struct cail_client *client = group->client;

    group->control->left = 1;
    if (group->joined) {
        struct message message;
        message_init(&message, MESSAGE_LEAVE);
        message.control = group->control_index;
        client_tell(client, &message);
    } else {
        group->control->released = 1;
    }
    client->vacated_control_blocks[client->vacated_count++] = (uint16_t)group->control_index;
}

void members_release(struct cail_group *group)
{
    pthread_mutex_lock(&group->client->lock);
    if (group->control)
        vacate_control_block(group);
    for (uint32_t i = 0; i < group->local_size; i++) {
        const struct local_member *member = &group->members[i];
        local_peer_unpin(member->control_pin);
        local_peer_unpin(member->scratch_pin);
        local_peer_unpin(member->pair_pin);
        local_peer_unpin(member->outbox_pin);
        local_peer_unref(member->peer);
    }
    pthread_mutex_unlock(&group->client->lock);
}

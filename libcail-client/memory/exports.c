#include "libcail-client/memory/exports.h"

#include <errno.h>
#include <unistd.h>

#include "libcail-client/client.h"
#include "libcail-client/memory/vmm.h"
#include "proto/clock.h"

/* Each refusal holds twice as long as the last, since an offer can cost the daemon a context. */
#define FIRST_REFUSAL_NS NS_PER_S

static _Atomic uint32_t *users_of(struct cail_client *client, const struct export_slot *slot)
{
    return &client->self.header->device_users[slot - client->exports.slots];
}

static bool is_same(const struct located *a, const struct located *b)
{
    return a->buffer_id == b->buffer_id && a->base == b->base && a->residence == b->residence;
}

/* Make @where describe what the daemon would map for this range. False if there is no such thing.
 */
static bool enclose(uintptr_t address, size_t bytes, struct located *where)
{
    if (where->residence == RESIDENCE_EXPORTABLE)
        return address - where->base + bytes <= where->bytes;
    return where->residence == RESIDENCE_OPAQUE && vmm_locate(address, bytes, where);
}

static struct export_slot *find_slot(struct exports *exports, const struct located *where)
{
    for (struct export_slot *slot = exports->slots; slot < exports->slots + DEVICE_SLOTS; slot++)
        if (slot->last_use != 0 && is_same(&slot->where, where))
            return slot;
    return NULL;
}

static bool was_freed(const struct export_slot *slot)
{
    struct located now;
    device_locate((const void *)slot->where.base, &now);
    return !enclose(slot->where.base, slot->where.bytes, &now) || !is_same(&now, &slot->where);
}

/*
 * An idle slot, or NULL. Freed memory goes first, because the daemon's mapping keeps it allocated;
 * then the slot that was used longest ago.
 */
static struct export_slot *choose_victim(struct cail_client *client)
{
    struct export_slot *slots = client->exports.slots, *oldest = NULL, *freed = NULL;

    for (struct export_slot *slot = slots; slot < slots + DEVICE_SLOTS; slot++) {
        if (*users_of(client, slot) & ~DEVICE_SLOT_EMPTIED)
            continue;
        if (slot->last_use > (freed ? freed->last_use : 0) && was_freed(slot))
            freed = slot;
        if (!oldest || slot->last_use < oldest->last_use)
            oldest = slot;
    }
    return freed ? freed : oldest;
}

static int send_export(struct cail_client *client, const struct device_export *export,
                       const struct message_fds *fds, struct error *err)
{
    struct message message;

    message_init(&message, MESSAGE_EXPORT);
    message.export = *export;
    pthread_mutex_lock(&client->lock);
    int r = client_call(client, &message, fds, NULL, err);
    pthread_mutex_unlock(&client->lock);
    return r;
}

static int offer_to_daemon(struct cail_client *client, const struct located *where, uint32_t slot)
{
    struct device_export export = { .slot = slot };
    struct error err;

    int r = device_describe(where, &export, &err);
    if (r == 0 && where->residence == RESIDENCE_EXPORTABLE)
        return send_export(client, &export, NULL, &err);

    for (; r == 0 && export.part_offset < export.bytes; export.part_offset += export.part_bytes) {
        int fd = vmm_export_part(where, where->base + export.part_offset, &export.part_bytes, &err);
        if (fd < 0)
            return fd;
        r = send_export(client, &export, &(struct message_fds){ { fd }, 1 }, &err);
        close(fd);
    }
    return r;
}

static uint64_t device_bit(const struct located *where)
{
    return UINT64_C(1) << (where->ordinal & 63);
}

static void fill_slot(struct cail_client *client, const struct located *where,
                      struct export_slot *slot, uint64_t refusal_ns)
{
    struct exports *exports = &client->exports;
    int r = offer_to_daemon(client, where, (uint32_t)(slot - exports->slots));

    *slot = (struct export_slot){ .where = *where };
    if (r < 0) {
        slot->refusal_ns = refusal_ns;
        slot->retry_at = clock_now() + refusal_ns;
    }
    if (r == -ENODEV)
        exports->refused_devices |= device_bit(where);
}

static int acquire_locked(struct cail_client *client, const struct located *where)
{
    struct exports *exports = &client->exports;

    if (exports->refused_devices & device_bit(where))
        return -1;

    struct export_slot *known = find_slot(exports, where), *slot = known ?: choose_victim(client);
    if (!slot)
        return -1;
    /* From here on the daemon leaves the slot as it is. */
    _Atomic uint32_t *users = users_of(client, slot);
    const bool emptied = (*users)++ & DEVICE_SLOT_EMPTIED;
    *users &= ~DEVICE_SLOT_EMPTIED;

    if (!known || (emptied && slot->refusal_ns == 0))
        fill_slot(client, where, slot, FIRST_REFUSAL_NS);
    else if (slot->refusal_ns > 0 && clock_now() >= slot->retry_at)
        fill_slot(client, where, slot, 2 * slot->refusal_ns);
    slot->last_use = ++exports->uses;
    if (slot->refusal_ns == 0)
        return (int)(slot - exports->slots);
    (*users)--;
    return -1;
}

struct exported export_acquire(struct cail_client *client, const struct located *where,
                               const void *address, size_t bytes)
{
    struct located whole = *where;

    if (!enclose((uintptr_t)address, bytes, &whole))
        return (struct exported){ .slot = -1 };
    pthread_mutex_lock(&client->exports.lock);
    int slot = acquire_locked(client, &whole);
    pthread_mutex_unlock(&client->exports.lock);
    return (struct exported){ slot, (uintptr_t)address - whole.base };
}

void export_retain(struct cail_client *client, int slot)
{
    client->self.header->device_users[slot]++;
}

void export_release(struct cail_client *client, int slot)
{
    client->self.header->device_users[slot]--;
}

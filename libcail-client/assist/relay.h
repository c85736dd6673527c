/*
 * The second level of a barrier, on a node with many ranks. They are divided into domains, by the
 * last-level cache that they are bound to. A domain's first rank, its head, waits for the others
 * and posts a relay: their offers and small payloads in a few cache lines. A rank that sees all
 * relays need not read each mailbox. It still can, and does so when it has to wait long.
 */
#pragma once

#include "libcail-client/group/group.h"

/* The same for threads that can only run on processors with one last-level cache. */
uint32_t relay_cache_domain(void);

/* Divide @group into domains, if it is large enough. All ranks get the same ones. */
void relay_plan(struct cail_group *group);

static inline struct relay *relay_of(const struct cail_group *group, uint32_t head)
{
    return &group->members[head].outbox->relays[group->barriers % 2];
}

static inline bool relay_is_posted(const struct cail_group *group, uint32_t head)
{
    /* Acquire, with the release in relay_post(), which follows its own of the mailboxes. */
    return atomic_load_explicit(&relay_of(group, head)->sequence, memory_order_acquire) ==
           group->sequence;
}

/* For a head whose domain has posted the step, with payloads of @bytes. */
void relay_post(struct cail_group *group, size_t bytes);

/* The union of all offers. False unless all ranks have made this one's call. */
bool relay_read_offers(const struct cail_group *group, uint32_t *ret_offers);

/* The payload of the rank at @local, if the relays of the last step have its @bytes; else NULL. */
static inline char *relay_payload(const struct cail_group *group, uint32_t local, size_t bytes)
{
    const struct local_member *member = &group->members[local];
    struct relay *relay = group->relayed ? relay_of(group, member->head) : NULL;

    return relay && relay->payload_bytes == bytes ? (char *)relay->payloads + member->place * bytes
                                                  : NULL;
}

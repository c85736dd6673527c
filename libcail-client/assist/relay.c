#include "libcail-client/assist/relay.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "libcail-client/assist/barrier.h"

#define NO_DOMAIN UINT32_MAX

/* The lowest processor that shares the last-level cache of @processor. */
static uint32_t domain_of(size_t processor)
{
    char path[96], list[16] = "";

    snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%zu/cache/index3/shared_cpu_list",
             processor);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NO_DOMAIN;
    const bool known = read(fd, list, sizeof(list) - 1) > 0;
    close(fd);
    return known ? (uint32_t)strtoul(list, NULL, 10) : NO_DOMAIN;
}

uint32_t relay_cache_domain(void)
{
    size_t first = CPU_SETSIZE, last = 0;
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
        return NO_DOMAIN;
    for (size_t processor = 0; processor < CPU_SETSIZE; processor++) {
        if (CPU_ISSET(processor, &allowed)) {
            first = min_size(first, processor);
            last = processor;
        }
    }
    const uint32_t domain = domain_of(first);
    return domain == domain_of(last) ? domain : NO_DOMAIN;
}

/* The last member so far of a domain that the rank at @local can join, or NULL. */
static struct local_member *find_tail(const struct cail_group *group, uint32_t local)
{
    const uint32_t cache = group->members[local].control->cache_domain;

    for (struct local_member *tail = group->members; tail < group->members + local; tail++)
        if (tail->next == 0 && tail->place + 1U < DOMAIN_RANKS_MAX &&
            tail->control->cache_domain == cache)
            return tail;
    return NULL;
}

void relay_plan(struct cail_group *group)
{
    uint32_t domains = 0;

    if (!group->has_outboxes || group->local_size <= DOMAIN_RANKS_MAX)
        return;
    for (uint32_t i = 0; i < group->local_size; i++) {
        const uint16_t local = (uint16_t)i;
        struct local_member *member = &group->members[local], *tail = find_tail(group, local);

        if (!tail && domains == DOMAINS_MAX)
            return;
        if (tail)
            tail->next = local;
        else
            group->heads[domains++] = local;
        member->head = tail ? tail->head : local;
        member->place = tail ? (uint16_t)(tail->place + 1) : 0;
    }
    group->domains = domains;
}

size_t cail_group_relayed_max(const struct cail_group *group)
{
    return group->domains > 0 ? RELAY_PAYLOAD : 0;
}

void relay_post(struct cail_group *group, size_t bytes)
{
    struct relay *relay = relay_of(group, group->local_rank);
    unsigned char payloads[sizeof(relay->payloads)];
    uint32_t local = group->local_rank, offers = 0;
    size_t filled = 0;
    bool agreed = true;

    bytes = bytes <= RELAY_PAYLOAD ? bytes : 0;
    do {
        const struct mailbox *mailbox = mailbox_at(&group->members[local], group->sequence);

        offers |= mailbox->offer;
        agreed &= call_equal(&mailbox->call, &group->draft.call);
        memcpy(payloads + filled, mailbox->payload, RELAY_PAYLOAD);
        filled += bytes;
    } while ((local = group->members[local].next) != 0);

    /* Only now, so that the stores come together. */
    memcpy(relay->payloads, payloads, filled);
    relay->offers = offers;
    relay->call = group->draft.call;
    relay->agreed = agreed;
    relay->payload_bytes = (uint32_t)bytes;
    atomic_store_explicit(&relay->sequence, group->sequence, memory_order_release);
}

bool relay_read_offers(const struct cail_group *group, uint32_t *ret_offers)
{
    for (uint32_t i = 0; i < group->domains; i++) {
        const struct relay *relay = relay_of(group, group->heads[i]);

        if (!relay->agreed || !call_equal(&relay->call, &group->draft.call))
            return false;
        *ret_offers |= relay->offers;
    }
    return true;
}

/* A group's hold on shared memory: this rank's control block, and the other ranks' segments. */
#pragma once

#include "libcail-client/group/group.h"

int members_add_self(struct cail_group *group, struct error *err);

/* Append @rank, with control block @control of @client, to the @count local members. */
int members_add_peer(struct cail_group *group, uint32_t rank, uint64_t client, uint32_t control,
                     uint32_t count, struct error *err);

/* Leave the group and release whatever of the above it holds. */
void members_release(struct cail_group *group);

/* A group of @ranks on one node has outboxes if all its control blocks have a lower index. */
uint32_t members_outbox_count(uint32_t ranks);

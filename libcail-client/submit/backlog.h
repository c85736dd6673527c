/*
 * Requests that do not fit in the ring yet, for the other ranks to run. A group needs that only if
 * a rank may start many and then block elsewhere: see CAIL_PROGRESS_NEVER.
 */
#pragma once

#include "libcail-client/submit/request.h"

/* List @request, which has its position and stages nothing. Without room it waits for the ring. */
void backlog_add(struct cail_request *request);

/* Set @member's piece to its oldest that ends after @position. */
bool backlog_seek(struct cail_group *group, struct local_member *member, uint64_t position);

/* Before @group is freed. */
void backlog_release(struct cail_group *group);

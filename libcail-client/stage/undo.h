/* Where a daemon that guards its writes saves the input of a chunk before it replaces it. */
#pragma once

#include "libcail-client/submit/request.h"

/* Make sure that @group has an undo area. False if there is no memory. */
bool undo_provide(struct cail_group *group);

/* After a stop at @position: put back the input of @request that the daemon has replaced there. */
void undo_restore(const struct cail_request *request, uint64_t position);

/* When no request is left. Without @reusable, the memory is left to a daemon that may write it. */
void undo_release(struct cail_group *group, bool reusable);

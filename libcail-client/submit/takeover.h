/*
 * When all ranks of a node wait for a request, they run what is left of it as an assisted call,
 * which copies ordinary buffers less than staging does.
 *
 * The caller holds the group's lock.
 */
#pragma once

#include "libcail-client/submit/request.h"

/* Whether @request could be taken over from @offset in every block on. */
bool takeover_is_possible(const struct cail_request *request, size_t offset);

/* Set request->lazy, from what the program did with its last requests. */
void takeover_predict(struct cail_request *request);

/* Tell the other ranks that this one waits for @request. */
void takeover_await(struct cail_request *request);

/*
 * Note a rank that has not come to @request, or NULL if all have. The last such rank is charged
 * with the whole wait. The daemon cannot do that, as it may never see a piece of the call.
 */
void takeover_await_rank(struct cail_request *request, struct control_block *absent);

/* When @request has finished. */
void takeover_forget(struct cail_request *request);

/*
 * Take @word or join the rank that has, and run @request from @offset on, without the lock. True if
 * it is then finished. If not, the word is free again.
 */
bool takeover_run(struct cail_request *request, uint64_t word, size_t offset);

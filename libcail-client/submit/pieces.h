/* A group's requests on their way into its ring and out again. The caller holds the group's lock.
 */
#pragma once

#include "libcail-client/submit/request.h"

/* Give @request its place in the group's progress. False until its size is known. */
bool pieces_place(struct cail_group *group, struct cail_request *request);

/* True if it posted any. With @held, the first request stages nothing more: a takeover may be near.
 */
bool pieces_post(struct cail_group *group, enum visit visit, bool held);

/* Those that @word has committed. True if there were any. */
bool pieces_collect(struct cail_group *group, uint64_t word);

/* The first request, whose rest from @word on the ranks have run as an assisted call. */
void pieces_finish_taken_over(struct cail_group *group, uint64_t word);

/* Fail every request of a stopped group. False while the daemon may be about to end a write. */
bool pieces_cancel_all(struct cail_group *group, uint64_t word);

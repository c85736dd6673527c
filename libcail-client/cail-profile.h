/*
 * Where a program's time in collectives goes, for libraries built on CAIL. See libcail-client(3).
 *
 * A rank notes when each call began and ended, whoever ran it. Now and then the ranks of a
 * communicator find out who came last to each, which splits a call into waiting and transfer.
 */
#ifndef CAIL_PROFILE_H
#define CAIL_PROFILE_H

#include "cail.h"

#ifdef __cplusplus
extern "C" {
#endif

struct cail_report;
struct cail_timeline;

enum cail_profiling {
    CAIL_PROFILING_SAMPLE,  /* totals for the daemon, from a sample where calls come quickly */
    CAIL_PROFILING_REPORT,  /* every call, by its size and site */
    CAIL_PROFILING_COMPARE, /* the same; calls are left native for CAIL_BYPASS_COMPARED */
};

/* Once in a process, with the same @profiling on all of the job. -E2BIG past 2^20 ranks. */
int cail_profile_start(enum cail_profiling profiling, int rank, int size);

/* The clock of the times below. */
uint64_t cail_profile_clock(void);

struct cail_timed_call {
    enum cail_collective collective;
    enum cail_bypass reason; /* if it is @native */
    bool native;
    bool synchronises; /* no rank could leave it before all had come; the same on all ranks */
    bool one_node;     /* the ranks share a clock; the same too */
    bool site_is_text;
    const void *site; /* a return address, or a string that lasts; may be NULL */
    size_t bytes;
    uint64_t began, ended; /* 0 for one that has just ended */
    /* Optional. The variable that would offload a native call, or NULL, and the limit that it met.
     */
    const char *(*explain)(const struct cail_timed_call *call, uint64_t *ret_limit);
    void *arg;
};

/* When the stream of @queued reached it, and went on. After cail_queued_wait(). */
void cail_queued_times(const struct cail_queued *queued, uint64_t *ret_began, uint64_t *ret_ended);

/* For maximum() below: an allreduce that the statistics leave out. It fails as cail_run() does. */
int cail_group_maximum(struct cail_group *group, int64_t *values, size_t count);

/* Count a call that the other ranks may not count. */
void cail_profile_count(const struct cail_timed_call *call);

/*
 * For a comparison: whether to run natively the @number'th call of one collective that the timeline
 * with @id could offload. It is one of each pair, in an order that no loop can be in step with.
 */
bool cail_profile_holds_back(uint64_t id, uint32_t number);

struct cail_timeline_spec {
    uint64_t id; /* the same on all its ranks, and on no other timeline of the job */
    int size;
    bool lasts; /* as long as the job, so that even its first calls are worth splitting */
    /* Leave the largest of all ranks' @values in place. Returns 0, or a negative errno value. */
    int (*maximum)(int64_t *values, size_t count, void *arg);
    void *arg;
};

/* The calls of one communicator. Its ranks have just met. It takes one thread at a time. */
int cail_timeline_new(const struct cail_timeline_spec *spec, struct cail_timeline **ret_timeline);

/* Not collective. Takes NULL. */
void cail_timeline_free(struct cail_timeline *timeline);

/*
 * All ranks add the same calls in the same order. After one that synchronises this may call
 * maximum(), and tell the daemon of @client, which may be NULL. It then returns how many of the
 * next such calls to leave out, with all between them. After any other it returns 1 if there is no
 * use in adding more until one synchronises. For a report it always returns 0.
 */
unsigned cail_timeline_add(struct cail_timeline *timeline, const struct cail_timed_call *call,
                           struct cail_client *client);

/* A non-blocking call, which any thread may go on with. Its fields are the library's. */
struct cail_timed_request {
    struct cail_timeline *timeline;
    uint64_t number;
    uint32_t row;
};

/* Add the start of one. Only for a report. */
void cail_timeline_start(struct cail_timeline *timeline, const struct cail_timed_call *call,
                         struct cail_timed_request *ret_request);

/* Add a test or wait that has just ended. */
void cail_timed_request_block(const struct cail_timed_request *request, uint64_t began);

/* It was started as an offloaded call, but ran natively. */
void cail_timed_request_bypass(struct cail_timed_request *request, enum cail_bypass reason);
void cail_timed_request_release(const struct cail_timed_request *request);

/* This rank's part of the report, to be given to free(). */
int cail_profile_take(void **ret_part, size_t *ret_bytes);

/*
 * One process adds the parts of all ranks. Closing prints the report on standard error, and writes
 * it as JSON to @json_path unless that is NULL. A child process does the work.
 */
int cail_report_open(const char *json_path, struct cail_report **ret_report);
void cail_report_add(struct cail_report *report, const void *part, size_t bytes);
int cail_report_close(struct cail_report *report);

#ifdef __cplusplus
}
#endif

#endif

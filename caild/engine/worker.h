/* A thread that drives one engine. Others take turns with it through its lock. */
#pragma once

#include <pthread.h>

#include "caild/engine/pipeline.h"

struct bell;

struct worker {
    struct engine engine; /* first, so that it leads to the whole */
    pthread_t thread;
    bool started;

    pthread_mutex_t lock;
    atomic_uint visitors; /* threads that want the lock */
    bool quit;
    uint64_t spin_ns; /* how long it polls after its last work, given a processor of its own */
    uint64_t rests_until, rests_in_call_until;
    int epoll, kick;
    struct bell **bells; /* by descriptor */
    size_t bell_capacity;
    _Atomic uint64_t busy_since; /* 0 between turns */
};

int worker_init(struct worker *worker, struct gpus *gpus, void (*notify)(void *arg), void *arg,
                struct error *err);
int worker_start(struct worker *worker, struct error *err);
/* Join the thread. */
void worker_stop(struct worker *worker);
/* All pipelines have been removed. */
void worker_done(struct worker *worker);

/* From any thread: have it take a turn. */
void worker_wake(struct worker *worker);

/* Wait until the worker's turn ends. Its engine, pipelines and network are then the caller's. */
void worker_enter(struct worker *worker);
/* With @changed, the worker takes a turn at once, even if it was asleep. */
void worker_leave(struct worker *worker, bool changed);

/* Both need worker_enter(). The second frees the pipeline, also after the first has failed. */
int worker_add(struct worker *worker, struct pipeline *pipeline, struct error *err);
void worker_remove(struct worker *worker, struct pipeline *pipeline);

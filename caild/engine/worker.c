#include "caild/engine/worker.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/sizes.h"

#define EVENTS_MAX 32
/* While it polls, how often the worker looks for doorbells and lets other threads run. */
#define GLANCE_NS (4 * NS_PER_US)
/* A yield this long has lost the processor to a thread that will not give it back by itself. */
#define DISPLACED_NS (200 * NS_PER_US)
/* While ranks sleep it takes a time slice: their copies and the other channels end sooner. */
#define DISPLACED_IN_CALL_NS NS_PER_MS
/* The worker then does not poll for this many times as long, up to a limit. */
#define REST_FACTOR 50
#define REST_MAX_NS (500 * NS_PER_MS)

/* A client's doorbell, and its members in this worker's pipelines. */
struct bell {
    LIST_HEAD(, member) members;
};

/* Edge-triggered and never read, so a client that shares the descriptor cannot block a worker. */
static int watch(struct worker *worker, int fd, uint32_t mode, struct error *err)
{
    struct epoll_event event = { .events = EPOLLIN | mode, .data.fd = fd };

    if (epoll_ctl(worker->epoll, EPOLL_CTL_ADD, fd, &event) < 0)
        return error_set(err, -errno, "caild cannot watch a descriptor: %m");
    return 0;
}

void worker_wake(struct worker *worker)
{
    eventfd_write(worker->kick, 1);
}

static void kick(void *worker)
{
    worker_wake(worker);
}

int worker_init(struct worker *worker, struct gpus *gpus, void (*notify)(void *arg), void *arg,
                struct error *err)
{
    *worker = (struct worker){ .epoll = epoll_create1(EPOLL_CLOEXEC),
                               .kick = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
    pthread_mutex_init(&worker->lock, NULL);
    engine_init(&worker->engine, gpus, notify, arg);
    inbox_init(&worker->engine.inbox, kick, worker);
    if (worker->epoll < 0 || worker->kick < 0)
        return error_set(err, -errno, "cannot set up a worker: %m");
    return watch(worker, worker->kick, EPOLLET, err);
}

void worker_done(struct worker *worker)
{
    engine_done(&worker->engine);
    free((void *)worker->bells);
    close(worker->epoll);
    close(worker->kick);
}

static struct bell *bell_at(const struct worker *worker, int fd)
{
    return (size_t)fd < worker->bell_capacity ? worker->bells[fd] : NULL;
}

static int add_bell(struct worker *worker, int fd, struct error *err)
{
    if ((size_t)fd >= worker->bell_capacity) {
        size_t capacity = 2 * (size_t)fd + 1;
        struct bell **bells = reallocarray((void *)worker->bells, capacity, sizeof(struct bell *));
        if (!bells)
            return error_set(err, -ENOMEM, "caild is out of memory");
        while (worker->bell_capacity < capacity)
            bells[worker->bell_capacity++] = NULL;
        worker->bells = bells;
    }

    struct bell *bell = calloc(1, sizeof(*bell));
    int r =
        bell ? watch(worker, fd, EPOLLET, err) : error_set(err, -ENOMEM, "caild is out of memory");
    if (r < 0)
        free(bell);
    else
        worker->bells[fd] = bell;
    return r;
}

int worker_add(struct worker *worker, struct pipeline *pipeline, struct error *err)
{
    for (uint32_t i = 0; i < pipeline->member_count; i++) {
        struct member *member = &pipeline->members[i];
        int r = bell_at(worker, member->doorbell) ? 0 : add_bell(worker, member->doorbell, err);
        if (r < 0)
            return r;
        LIST_INSERT_HEAD(&worker->bells[member->doorbell]->members, member, bell_link);
        member->pipeline = pipeline;
    }
    return pipeline_start(pipeline, &worker->engine, err);
}

void worker_remove(struct worker *worker, struct pipeline *pipeline)
{
    for (uint32_t i = 0; i < pipeline->member_count && pipeline->members[i].pipeline; i++) {
        int fd = pipeline->members[i].doorbell;
        LIST_REMOVE(&pipeline->members[i], bell_link);
        if (LIST_EMPTY(&worker->bells[fd]->members)) {
            epoll_ctl(worker->epoll, EPOLL_CTL_DEL, fd, NULL);
            free(worker->bells[fd]);
            worker->bells[fd] = NULL;
        }
    }
    pipeline_free(pipeline);
}

/* The event may be stale, or another worker's business: the control blocks say who has called. */
static void answer_bell(const struct bell *bell)
{
    const struct member *member;

    if (!bell)
        return;
    LIST_FOREACH(member, &bell->members, bell_link)
        if (member->control->tail != member->head || member->control->ping != member->control->pong)
            engine_activate(member->pipeline);
}

static int milliseconds_until(uint64_t due, uint64_t now)
{
    if (due == UINT64_MAX)
        return -1;
    return due <= now ? 0 : (int)min_size((due - now + NS_PER_MS - 1) / NS_PER_MS, INT32_MAX);
}

/* On a shared processor a thread that polls waits out time slices; one that is woken does not. */
static void yield(struct worker *worker, bool ranks_sleep)
{
    uint64_t *rests_until = ranks_sleep ? &worker->rests_in_call_until : &worker->rests_until;
    uint64_t before = clock_now();
    sched_yield();
    uint64_t after = clock_now();

    if (after - before > (ranks_sleep ? DISPLACED_IN_CALL_NS : DISPLACED_NS))
        *rests_until = after + min_size(REST_FACTOR * (after - before), REST_MAX_NS);
}

static void *work(void *arg)
{
    struct worker *worker = arg;
    struct epoll_event events[EVENTS_MAX];
    uint64_t last_glance = 0;

    for (int count = 0;;) {
        /* A mutex is not fair, and this thread would take it again at once. */
        while (atomic_load_explicit(&worker->visitors, memory_order_relaxed) > 0)
            sched_yield();
        pthread_mutex_lock(&worker->lock);
        if (worker->quit)
            break;

        uint64_t now = clock_now();
        atomic_store_explicit(&worker->busy_since, now, memory_order_relaxed);
        worker->engine.spin_ns = now < worker->rests_until ? 0 : worker->spin_ns;
        worker->engine.spin_in_call_ns = now < worker->rests_in_call_until ? 0 : worker->spin_ns;
        for (int i = 0; i < count; i++)
            answer_bell(bell_at(worker, events[i].data.fd));
        bool moved = engine_poll(&worker->engine, now);
        bool ranks_sleep = worker->engine.ranks_sleep;
        int timeout = moved ? 0 : milliseconds_until(engine_prepare_sleep(&worker->engine), now);
        atomic_store_explicit(&worker->busy_since, 0, memory_order_relaxed);
        pthread_mutex_unlock(&worker->lock);

        count = 0;
        if (timeout != 0 || now - last_glance >= GLANCE_NS) {
            if (timeout == 0 && !moved)
                yield(worker, ranks_sleep);
            count = epoll_wait(worker->epoll, events, EVENTS_MAX, timeout);
            last_glance = now;
        }
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

int worker_start(struct worker *worker, struct error *err)
{
    const struct network *network = worker->engine.network;

    int r = network ? watch(worker, network_fd(network), 0, err) : 0;
    if (r < 0)
        return r;

    r = pthread_create(&worker->thread, NULL, work, worker);
    if (r != 0)
        return error_set(err, -r, "cannot start a worker: %s", strerror(r));
    pthread_setname_np(worker->thread, "caild-worker");
    worker->started = true;
    return 0;
}

void worker_stop(struct worker *worker)
{
    if (!worker->started)
        return;
    worker_enter(worker);
    worker->quit = true;
    worker_leave(worker, true);
    pthread_join(worker->thread, NULL);
    worker->started = false;
}

void worker_enter(struct worker *worker)
{
    worker->visitors++;
    pthread_mutex_lock(&worker->lock);
    worker->visitors--;
    worker->engine.now = clock_now();
}

void worker_leave(struct worker *worker, bool changed)
{
    pthread_mutex_unlock(&worker->lock);
    if (changed)
        worker_wake(worker);
}

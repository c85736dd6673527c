#include "shim/close/deferred.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/clock.h"
#include "shim/close/closing.h"
#include "shim/execute/nonblocking.h"
#include "shim/log.h"
#include "shim/runtime.h"

/* The hook listens this seldom for each communicator, so its cost does not grow with them. */
#define LISTEN_NS (4 * NS_PER_MS)
/* A rank that has gone on may never answer, and looks like a late one. */
#define ANSWER_SECONDS 600
/* Other ranks may compute for hours yet, and want this one's core. Open MPI naps as long. */
#define FINALIZE_NAP_US 100

static TAILQ_HEAD(, comm) listed = TAILQ_HEAD_INITIALIZER(listed);
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER; /* never held in an MPI call */
static atomic_uint listed_count;
static _Atomic uint64_t next_listen;
static atomic_bool finalizing;

/* ---- A review. Each step returns an MPI error code, or NATIVE_PENDING to be called again. ---- */

static int exchange(struct deferred *deferred, void *values, size_t bytes,
                    int (*next)(struct comm *))
{
    deferred->step = next;
    return native_maximum(values, (int)(bytes / sizeof(int64_t)), MPI_INT64_T,
                          deferred->alarm.handle, &deferred->request);
}

static int end_review(struct comm *comm)
{
    struct deferred *deferred = &comm->deferred;

    int r = alarm_test(&deferred->alarm);
    if (r != MPI_SUCCESS)
        return r;
    deferred->unchecked = deferred->positions.unchecked;
    deferred->last_check = deferred->positions.ended;
    deferred->reviews++;
    deferred->owed = deferred->listening = false;
    deferred->step = NULL;
    if (deferred->orphaned) {
        cail_group_free(comm->group);
        comm->group = NULL;
    }
    return r;
}

static bool can_replay(const struct needs *needs)
{
    return needs->source && !needs->unready;
}

static int replay_if_needed(struct comm *comm)
{
    struct deferred *deferred = &comm->deferred;
    const struct needs *needs = &deferred->needs;
    bool speaks = comm->rank == comm->size - needs->failed_rank && !needs->warned;

    deferred->step = end_review;
    if (!needs->failed_rank || !can_replay(needs))
        return MPI_SUCCESS;
    log_outage(speaks, "continuing on native MPI: %s", deferred->waiting->failure.message);
    return replay_start(&deferred->replay, comm->size - (int)needs->source, deferred->alarm.handle,
                        &deferred->request);
}

static void abort_job(const struct closing *closing, const char *event)
{
    log_error("aborting, because %s and recovery = abort (CAIL_RECOVERY=check survives this): %s",
              event, closing->failure.message);
    PMPI_Abort(MPI_COMM_WORLD, 1);
}

/* A rank that lags is in the call, since another has finished it, and may yet finish it too. */
static int state_needs(struct comm *comm)
{
    struct deferred *deferred = &comm->deferred;
    const struct closing *closing = deferred->waiting;
    bool lags = deferred->unchecked < deferred->positions.unchecked;

    if (lags && !closing)
        return NATIVE_PENDING;
    bool failed = lags && closing->failed;
    if (lags && comm->tuning.recovery != CAIL_RECOVERY_ABORT)
        replay_keep(&deferred->replay, closing->call, closing->offload, !failed);
    else if (failed)
        abort_job(closing, "a call that failed here has returned on another node");

    deferred->needs = (struct needs){
        .failed_rank = failed ? comm->size - comm->rank : 0,
        .source = deferred->replay.holds ? comm->size - comm->rank : 0,
        .unready = !deferred->replay.ready,
        .warned = log_outage_is_known(),
    };
    return exchange(deferred, &deferred->needs, sizeof(deferred->needs), replay_if_needed);
}

static int compare_positions(struct comm *comm)
{
    struct deferred *deferred = &comm->deferred;
    const struct positions *positions = &deferred->positions;

    deferred->step =
        positions->unchecked == -positions->negated_unchecked ? end_review : state_needs;
    return positions->alarm ? alarm_raise(&deferred->alarm) : MPI_SUCCESS;
}

static int state_position(struct comm *comm)
{
    struct deferred *deferred = &comm->deferred;

    deferred->positions = (struct positions){ deferred->unchecked, -deferred->unchecked,
                                              deferred->ended, deferred->alarm.raised };
    return exchange(deferred, &deferred->positions, sizeof(deferred->positions), compare_positions);
}

static int raise_alarm(struct comm *comm)
{
    comm->deferred.step = state_position;
    return alarm_raise(&comm->deferred.alarm);
}

static void begin_review(struct deferred *deferred, int (*first)(struct comm *))
{
    if (deferred->step)
        return;
    deferred->step = first;
    deferred->request = MPI_REQUEST_NULL;
}

/* True if no review is under way. One who has joined still listens, to pass the alarm on. */
static bool advance(struct comm *comm)
{
    struct deferred *deferred = &comm->deferred;
    int r = deferred->listening ? alarm_listen(&deferred->alarm) : MPI_SUCCESS;

    if (deferred->listening && deferred->alarm.raised)
        begin_review(deferred, state_position);
    while (deferred->step && (r = native_test(&deferred->request, r)) == MPI_SUCCESS)
        r = deferred->step(comm);
    if (r != MPI_SUCCESS && r != NATIVE_PENDING) { /* There may be no call to return it from. */
        log_error("aborting, because MPI failed with error %d in a completion check", r);
        PMPI_Abort(MPI_COMM_WORLD, 1);
    }
    return !deferred->step;
}

bool deferred_settle(struct comm *comm)
{
    struct deferred *deferred = &comm->deferred;

    if (deferred->owed)
        begin_review(deferred, state_position);
    if (!deferred->step)
        deferred->listening = false;
    return advance(comm);
}

/* ---- The end of a blocking call ---- */

static bool may_defer(const struct comm *comm, const struct mpi_call *call)
{
    const struct collective *row = mpi_call_row(call);
    bool all_need_all =
        row->sources == row->targets && (row->targets == ALL_RANKS || row->targets == EACH_RANK);

    return all_need_all && !call->uneven &&
           (call->size <= REPLAY_BYTES_MAX || comm->tuning.recovery == CAIL_RECOVERY_ABORT);
}

static void note_no_answer(const struct closing *closing)
{
    if (closing->comm->tuning.recovery == CAIL_RECOVERY_ABORT)
        abort_job(closing, "a rank has not come to a stopped call in ten minutes");
    log_warning(WARNING_NO_ANSWER, true,
                "rank %d has waited ten minutes for all ranks to call MPI after a fault; if they "
                "wait for each other outside MPI, run the job with CAIL_RECOVERY=check",
                closing->comm->rank);
}

static void await_review(const struct closing *closing)
{
    struct comm *comm = closing->comm;
    const double start = clock_seconds();

    comm->deferred.waiting = closing;
    while (!advance(comm)) {
        pthread_mutex_unlock(&comm->lock);
        nonblocking_idle(NULL);
        if (closing->failed && clock_seconds() - start > ANSWER_SECONDS)
            note_no_answer(closing);
        pthread_mutex_lock(&comm->lock);
    }
    comm->deferred.waiting = NULL;
}

/*
 * Also before a check, since ranks that disagree on a call's size may be holding a review instead.
 * The number keeps a rank from joining one that others hold after a non-blocking call.
 */
static void start_listening(struct comm *comm)
{
    struct deferred *deferred = &comm->deferred;

    if (!deferred->owed)
        alarm_init(&deferred->alarm, comm->private_comm, comm->rank, comm->size,
                   deferred->reviews + (unsigned)comm->started);
    deferred->listening = true;
}

static bool keep(const struct closing *closing)
{
    struct comm *comm = closing->comm;

    return comm->tuning.recovery == CAIL_RECOVERY_ABORT ||
           replay_keep(&comm->deferred.replay, closing->call, closing->offload, true);
}

/* Returns whether the call needs no check. */
static bool defer(const struct closing *closing, bool allowed)
{
    struct comm *comm = closing->comm;
    struct deferred *deferred = &comm->deferred;
    const int64_t number = ++deferred->ended;

    for (;;) {
        if (deferred->step)
            await_review(closing);
        if (number == deferred->unchecked)
            return true;
        start_listening(comm);
        if (!allowed || number <= deferred->last_check)
            return false;
        if (!closing->failed && !finalizing && keep(closing)) {
            deferred->unchecked = number;
            return deferred->owed = true;
        }
        begin_review(deferred, raise_alarm);
    }
}

static int deliver_replay(struct closing *closing)
{
    const struct deferred *deferred = &closing->comm->deferred;

    if (!can_replay(&deferred->needs))
        return runtime_error("a call that failed here has returned on another node, and a rank "
                             "lacks the memory or the CUDA context to repeat it");
    rescue_count(closing);
    return replay_deliver(&deferred->replay, closing->call);
}

static void add_to_list(struct comm *comm)
{
    pthread_mutex_lock(&list_lock);
    TAILQ_INSERT_TAIL(&listed, comm, deferred.link);
    listed_count++;
    comm->deferred.listed = true;
    pthread_mutex_unlock(&list_lock);
}

void deferred_close(struct closing *closing)
{
    struct comm *comm = closing->comm;

    if (comm->nodes == 1 || !comm->defers || comm->private_comm == MPI_COMM_NULL)
        return;
    const bool allowed = may_defer(comm, closing->call);
    const enum cail_cause cause = closing->failed ? closing->failure.cause : CAIL_CAUSE_NONE;
    if (cause == CAIL_CAUSE_MEMBER_DIED)
        return;
    /* A drain stops all nodes at the same call, but for a race that the review finds. */
    if (closing->failed && cause != CAIL_CAUSE_DRAINED && allowed &&
        comm->tuning.recovery == CAIL_RECOVERY_ABORT)
        abort_job(closing, "a call across nodes has failed");

    if (!comm->deferred.listed)
        add_to_list(comm);
    pthread_mutex_lock(&comm->lock);
    if (defer(closing, allowed))
        closing->step = closing->failed ? deliver_replay : closing_complete;
    pthread_mutex_unlock(&comm->lock);
}

/* ---- All communicators ---- */

/* The next in turn, locked; or NULL if it is in use, perhaps further up this thread's stack. */
static struct comm *lock_next(void)
{
    pthread_mutex_lock(&list_lock);
    struct comm *comm = TAILQ_FIRST(&listed);
    if (comm) {
        TAILQ_REMOVE(&listed, comm, deferred.link);
        TAILQ_INSERT_TAIL(&listed, comm, deferred.link);
        if (pthread_mutex_trylock(&comm->lock) != 0)
            comm = NULL;
    }
    pthread_mutex_unlock(&list_lock);
    return comm;
}

bool deferred_release(struct comm *comm)
{
    struct deferred *deferred = &comm->deferred;

    if (!deferred->listed)
        return true;
    pthread_mutex_lock(&comm->lock);
    const bool settled = deferred_settle(comm);
    if (settled) {
        pthread_mutex_lock(&list_lock);
        TAILQ_REMOVE(&listed, comm, deferred.link);
        listed_count--;
        pthread_mutex_unlock(&list_lock);
        free(deferred->replay.data);
    } else {
        deferred->orphaned = true;
        comm_ref(comm);
    }
    pthread_mutex_unlock(&comm->lock);
    return settled;
}

void deferred_progress(void)
{
    unsigned count = atomic_load_explicit(&listed_count, memory_order_relaxed);
    int finalized;

    if (count == 0)
        return;
    uint64_t now = clock_coarse();
    if (now < atomic_load_explicit(&next_listen, memory_order_relaxed))
        return;
    atomic_store_explicit(&next_listen, now + count * LISTEN_NS, memory_order_relaxed);

    /* Open MPI still runs the hook while it shuts down. */
    for (PMPI_Finalized(&finalized); count > 0 && !finalized; count--) {
        struct comm *comm = lock_next();
        if (comm) {
            advance(comm);
            pthread_mutex_unlock(&comm->lock);
        }
    }
}

/* Returns whether no review is left that it has to wait for. */
static bool reap(void)
{
    bool settled = true;

    for (unsigned count = listed_count; count > 0; count--) {
        struct comm *comm = lock_next();
        if (!comm) {
            settled = false;
            continue;
        }
        struct deferred *deferred = &comm->deferred;
        bool ended = finalizing ? deferred_settle(comm) : !deferred->step || advance(comm);
        bool drops = ended && deferred->orphaned;
        deferred->orphaned &= !drops;
        settled &= ended;
        pthread_mutex_unlock(&comm->lock);
        if (drops)
            comm_unref(comm);
    }
    return settled;
}

void deferred_reap(void)
{
    reap();
}

/* No alarm, which would keep a rank in its last call until all others are in MPI again. */
void deferred_finalize(void)
{
    finalizing = true;
    while (!reap()) {
        nonblocking_idle(NULL);
        usleep(FINALIZE_NAP_US);
    }
}

#include "shim/route/agreement.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "proto/clock.h"
#include "proto/hash.h"
#include "shim/close/other_libraries.h"
#include "shim/execute/native.h"
#include "shim/execute/nonblocking.h"
#include "shim/log.h"
#include "shim/mpi/family.h"
#include "shim/profile/profile.h"
#include "shim/route/ranges.h"
#include "shim/route/small_calls.h"
#include "shim/runtime.h"

/* The longest interval between two votes. A refusal lasts longer than an outage, and costs more. */
#define OUTAGE_SECONDS 1.0
#define OUTAGE_CALLS 64
#define REFUSAL_SECONDS 32.0
#define REFUSAL_CALLS 4096
#define SMALL_CALLS 65536
/* Ranks that defer agree again at these calls, doubling, and then at each multiple of the last. */
#define ASK_FIRST_CALL 32
#define ASK_EVERY_CALLS 1024

/* In calls, which all ranks count alike. It at most doubles, because calls come in bursts. */
static int next_interval(const struct comm *comm, int interval, int most_calls)
{
    double seconds = comm->refused ? REFUSAL_SECONDS : OUTAGE_SECONDS;
    double calls = interval * seconds / (clock_seconds() - comm->voted_at);
    double most = doubled(interval, 1, most_calls);
    return calls >= 1 ? (int)(calls < most ? calls : most) : 1;
}

static void fill_ballot(struct agreement *agreement)
{
    const struct comm *comm = agreement->comm;
    struct ballot *ballot = &agreement->ballot;
    struct settings settings;

    settings_get(&agreement->reachability.site, &settings);
    agreement->own = settings.tuning;
    int64_t mistake = settings_find_mistake();
    uint64_t digest = 0;
    *ballot = (struct ballot){
        .negated_interval =
            -next_interval(comm, comm->interval, comm->refused ? REFUSAL_CALLS : OUTAGE_CALLS),
        .negated_small_interval = -next_interval(comm, comm->small_interval, SMALL_CALLS),
        .without_daemon = agreement->connection ? 0 : comm->size - comm->rank,
        .mistake = mistake ? mistake << 32 | (comm->size - comm->rank) : 0,
        .resting = agreement->reachability.resting,
        .warned = log_outage_is_known(),
        .provisional = settings.provisional,
        .no_nonblocking = !settings.nonblocking || !family_enable_progress(),
        .no_private_comm = !comm_private_available(),
        .privates_unused = !comm_privates_are_used(),
        .waits_without_hook = other_libraries_communicate() || family_may_wait_without_hook(),
        .missed_init = !runtime_saw_init,
        .draining = !agreement->connection && agreement->reachability.draining,
        .without_timeline = !comm->timeline,
        .timeline_id = profile_propose_id(),
    };
    for (size_t i = 0; i < TUNING_FIELDS; i++) {
        uint64_t value = *setting_field(&agreement->own, i);
        ballot->of_first_rank[i] = comm->rank == 0 ? (int64_t)value : 0;
        if (setting_variable(i))
            digest = hash_extend(digest, value);
    }
    ballot->digest = (int64_t)(digest & INT64_MAX);
    ballot->negated_digest = -ballot->digest;
}

static void drop_group(struct comm *comm)
{
    cail_group_free(comm->group);
    comm->group = NULL;
    comm->state = COMM_NATIVE;
}

static bool can_defer(const struct comm *comm, const struct ballot *ballot)
{
    /* The review in MPI_Finalize waits for all ranks, so it must follow the program's callbacks. */
    if (ballot->missed_init)
        return false;
    /* CAIL_NONBLOCKING=0 is how a program forbids a duplicate where making one could deadlock. */
    if (FAMILY_QUEUES_CONSTRUCTORS && !comm->nonblocking)
        return false;
    if (comm->tuning.recovery != CAIL_RECOVERY_AUTO)
        return comm->tuning.recovery == CAIL_RECOVERY_ABORT;
    return comm->nonblocking && !ballot->waits_without_hook;
}

static void warn_of_differences(struct agreement *agreement)
{
    const struct comm *comm = agreement->comm;
    int differs[TUNING_FIELDS];

    for (size_t i = 0; i < TUNING_FIELDS; i++)
        differs[i] =
            (int64_t)*setting_field(&agreement->own, i) != agreement->ballot.of_first_rank[i];
    native_maximum(differs, TUNING_FIELDS, MPI_INT, comm->handle, NULL);
    for (size_t i = 0; i < TUNING_FIELDS; i++)
        if (differs[i] && setting_variable(i))
            log_warning(WARNING_SETTINGS, comm->rank == 0,
                        "%s differs between ranks, in their variables or their nodes' cail.conf; "
                        "using the settings of rank 0",
                        setting_variable(i));
}

/* Only a blocking agreement does this. */
static void take_settings(struct agreement *agreement)
{
    struct comm *comm = agreement->comm;
    const struct ballot *ballot = &agreement->ballot;
    struct cail_tuning tuning;

    for (size_t i = 0; i < TUNING_FIELDS; i++)
        *setting_field(&tuning, i) = (uint64_t)ballot->of_first_rank[i];
    /* A rank without a daemon cannot know the site's values. */
    if (ballot->digest != -ballot->negated_digest && !ballot->without_daemon)
        warn_of_differences(agreement);
    if (memcmp(&tuning, &comm->tuning, sizeof(tuning)) != 0) {
        drop_group(comm);
        comm->tuning = tuning;
    }
    comm->provisional = ballot->provisional;
    if (ballot->without_timeline)
        profile_renew(comm, ballot->timeline_id);
    comm->nonblocking = !ballot->no_nonblocking;
    comm->defers = can_defer(comm, ballot);
    ranges_set(comm);
}

/* Of the native collective whose start gave @result: 0, -EINPROGRESS or -EIO. */
static int test_exchange(struct agreement *agreement, int result)
{
    int r = native_test(&agreement->request, result);
    return r == NATIVE_PENDING ? -EINPROGRESS : r == MPI_SUCCESS ? 0 : -EIO;
}

static int exchange_ballots(struct agreement *agreement)
{
    const struct comm *comm = agreement->comm;
    bool blocking = agreement->blocking;
    int r = MPI_SUCCESS;

    if (agreement->request == MPI_REQUEST_NULL) {
        fill_ballot(agreement);
        r = native_maximum(&agreement->ballot, sizeof(struct ballot) / sizeof(int64_t), MPI_INT64_T,
                           blocking ? comm->handle : comm->private_comm,
                           blocking ? NULL : &agreement->request);
    }
    return test_exchange(agreement, r);
}

static int allgather(const void *mine, void *all, size_t bytes, void *arg)
{
    struct agreement *agreement = arg;
    const struct comm *comm = agreement->comm;
    int r = MPI_SUCCESS;

    if (bytes > INT_MAX)
        return -EMSGSIZE;
    if (agreement->blocking)
        r = PMPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, comm->handle);
    else if (agreement->request == MPI_REQUEST_NULL)
        r = PMPI_Iallgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE,
                            comm->private_comm, &agreement->request);
    return test_exchange(agreement, r);
}

static void begin(struct agreement *agreement, struct comm *comm, bool blocking)
{
    *agreement = (struct agreement){ comm, blocking, .request = MPI_REQUEST_NULL };
    connection_renew(&agreement->connection, &agreement->reachability);
}

/* 0 if the ranks are ready to form a group, -EAGAIN if not, or as test_exchange(). */
static int vote(struct agreement *agreement)
{
    struct comm *comm = agreement->comm;
    const struct ballot *ballot = &agreement->ballot;
    int r;

    while ((r = exchange_ballots(agreement)) == 0 && ballot->mistake)
        settings_report_mistake((uint32_t)(ballot->mistake >> 32),
                                (ballot->mistake & INT32_MAX) == comm->size - comm->rank);
    if (r < 0)
        return r;

    comm->state = comm->group ? COMM_OFFLOADING : COMM_NATIVE;
    comm->voted_at = clock_seconds();
    comm->countdown = comm->interval = (int)-ballot->negated_interval;
    if (agreement->blocking)
        take_settings(agreement);
    if (ballot->without_daemon) {
        comm->absence = ballot->draining ? CAIL_BYPASS_DRAINING : CAIL_BYPASS_NO_DAEMON;
        comm->refused = false;
        bool speaks = comm->rank == comm->size - ballot->without_daemon && !ballot->warned;
        log_outage(speaks, "running on native MPI: %s", agreement->reachability.problem);
    }
    if (ballot->without_daemon || ballot->resting)
        return -EAGAIN;
    comm->absence = CAIL_BYPASS_NO_AGREEMENT;
    return 0;
}

/* Leaves the state at COMM_FORMING while it is to be called again. */
static void form_group(struct agreement *agreement)
{
    struct comm *comm = agreement->comm;
    const struct cail_group_spec spec = {
        .rank = comm->rank,
        .size = comm->size,
        .allgather = allgather,
        .idle = nonblocking_idle,
        .arg = agreement,
        .tuning = &comm->tuning,
    };
    double start = clock_seconds();
    int r = 0;

    if (comm->state != COMM_FORMING)
        r = cail_group_start(agreement->connection->client, &spec, &agreement->formation);
    if (r == 0)
        r = cail_group_test(agreement->formation, &comm->group);
    comm->state = r == -EINPROGRESS ? COMM_FORMING : r == 0 ? COMM_OFFLOADING : COMM_NATIVE;
    agreement->seconds_forming += clock_seconds() - start;
    if (r == -EINPROGRESS)
        return;

    connection_note_formation(r == 0, agreement->seconds_forming);
    if (r == 0) {
        comm->nodes = cail_group_nodes(comm->group);
        cail_group_set_progress(comm->group, FAMILY_ALWAYS_PROGRESSES ? CAIL_PROGRESS_ALWAYS
                                                                      : CAIL_PROGRESS_NEVER);
        return;
    }
    log_outage(comm->rank == 0 && !agreement->ballot.warned, "running on native MPI: %s",
               cail_last_failure()->message);
    log_debug("no group: %s", cail_last_failure()->message);
    comm->absence = r == -ENOTCONN    ? CAIL_BYPASS_NO_DAEMON
                    : r == -ESHUTDOWN ? CAIL_BYPASS_DRAINING
                                      : CAIL_BYPASS_REFUSED;
    comm->refused = r != -ENOTCONN && r != -ESHUTDOWN;
}

bool agreement_advance(struct comm *comm, struct agreement *agreement)
{
    int r = 0;

    if (comm->state == COMM_NATIVE && comm->countdown == 0) {
        begin(agreement, comm, false);
        comm->state = COMM_VOTING;
    }
    if (comm->state != COMM_VOTING && comm->state != COMM_FORMING)
        return true;

    if (comm->state == COMM_VOTING)
        r = vote(agreement);
    if (r == 0)
        form_group(agreement);
    if (r == -EINPROGRESS || comm->state == COMM_FORMING)
        return false;
    if (r < 0)
        comm->state = COMM_NATIVE;
    connection_release(agreement->connection);
    return true;
}

/* Across nodes a call ends with a vote, which every MPI call of a rank has to advance. */
bool agreement_can_queue(const struct comm *comm)
{
    return comm->nonblocking && (FAMILY_ALWAYS_PROGRESSES || comm->nodes <= 1);
}

/* A queue without a group moves only while the shim runs, which not every MPI sees to. */
static void choose_whether_to_queue(struct comm *comm)
{
    comm->queues = comm->private_comm != MPI_COMM_NULL && agreement_can_queue(comm) &&
                   (comm->group || FAMILY_ALWAYS_PROGRESSES);
}

static void equip(struct agreement *agreement, bool for_blocking, bool for_nonblocking)
{
    struct comm *comm = agreement->comm;
    const struct ballot *ballot = &agreement->ballot;
    bool has_private = comm->private_comm != MPI_COMM_NULL;

    for_nonblocking &=
        !ballot->no_private_comm && agreement_can_queue(comm) && ranges_cover_any_size(comm);
    if (!comm->group && (for_blocking || for_nonblocking || has_private))
        form_group(agreement);
    else if (!comm->group)
        comm->countdown = 0; /* Nothing was tried, so the first call that needs a group may. */
    if (!comm->group)
        return;

    comm->max_local_size = cail_group_widest(comm->group);
    comm->assists = cail_group_assists(comm->group);
    ranges_set(comm);
    bool for_deferring = comm->defers && comm->nodes > 1 && !ballot->privates_unused;
    if (((for_nonblocking && agreement_can_queue(comm)) || for_deferring) && !has_private &&
        !ballot->no_private_comm && ranges_cover_any_size(comm)) {
        comm_open_private(comm);
        ranges_set(comm);
    }
}

/* Without a @call, the communicator is new. */
static void agree(struct comm *comm, const struct mpi_call *call, bool for_small_calls)
{
    struct agreement agreement;

    begin(&agreement, comm, true);
    if (vote(&agreement) == 0)
        equip(&agreement, for_small_calls || (call && agreement_covers(comm, call)),
              call ? comm->missed : !agreement.ballot.privates_unused);
    choose_whether_to_queue(comm);
    comm->missed = false;
    if (comm->small_interval == 0)
        comm->small_interval = SMALL_CALLS_FOR_A_GROUP;
    if (for_small_calls) {
        comm->small_calls = 0;
        comm->small_interval = (int)-agreement.ballot.negated_small_interval;
    }
    connection_release(comm->connection);
    comm->connection = agreement.connection;
}

struct comm *agreement_adopt(MPI_Comm handle)
{
    if (handle == MPI_COMM_NULL)
        return NULL;
    struct comm *comm = comm_get_new(handle);
    if (!comm)
        comm_raise(handle, MPI_ERR_NO_MEM);
    if (!comm || comm->state == COMM_FOREIGN)
        return NULL;
    deferred_reap();
    agree(comm, NULL, false);
    return comm;
}

void agreement_adopt_twin(struct comm *twin)
{
    agree(twin, NULL, false);
}

/*
 * A program may load NCCL or make a window at any time, and all ranks must stop deferring at once.
 * A call that stays native must not count: on some ranks it takes a shortcut past this.
 */
static bool should_ask_about_waits(struct comm *comm, const struct mpi_call *call)
{
    if (!comm->defers || !comm->group || comm->nodes == 1 ||
        comm->tuning.recovery != CAIL_RECOVERY_AUTO || !agreement_covers(comm, call))
        return false;
    unsigned calls = ++comm->deferring_calls;
    return calls % ASK_EVERY_CALLS == 0 || (calls >= ASK_FIRST_CALL && (calls & (calls - 1)) == 0);
}

/* Programs count on the senders of small messages not waiting for others, as a vote would. */
static bool sets_up_comm(const struct mpi_call *call)
{
    const struct collective *row = mpi_call_row(call);

    return row->always_agrees || row->sizing != SIZES_SHARED ||
           (call->size >= SMALL_CALL_BYTES &&
            !(collective_has_root(row) && collective_has_blocks(row)));
}

void agreement_review(struct comm *comm, const struct mpi_call *call, bool for_small_calls)
{
    agreement_leave_stopped_group(comm);
    if (comm->queued)
        ranges_set(comm);
    comm->queued = false;
    if (comm->state == COMM_NEW && !sets_up_comm(call))
        return;

    bool lacking = comm->missed || (!comm->group && agreement_covers(comm, call));
    if (comm->state != COMM_NEW && !comm->provisional && !(lacking && comm->countdown == 0) &&
        !for_small_calls && !should_ask_about_waits(comm, call))
        return;

    if (comm->group)
        cail_group_meet(comm->group, call->collective);
    agree(comm, call, for_small_calls);
}

void agreement_note_miss(struct comm *comm)
{
    if (comm->countdown > 0)
        comm->countdown--;
}

void agreement_note_stop(struct comm *comm, enum cail_cause cause, int64_t last_call)
{
    comm->state = COMM_STOPPED;
    comm->cause = cause;
    comm->last_call = last_call;
}

static void leave_group(struct comm *comm)
{
    bool outage = comm->cause == CAIL_CAUSE_DRAINED || comm->cause == CAIL_CAUSE_DAEMON_LOST ||
                  comm->cause == CAIL_CAUSE_LINK_LOST;

    drop_group(comm);
    comm->absence = comm->cause == CAIL_CAUSE_DRAINED ? CAIL_BYPASS_DRAINING
                    : outage                          ? CAIL_BYPASS_NO_DAEMON
                                                      : CAIL_BYPASS_REFUSED;
    comm->cause = CAIL_CAUSE_NONE;
    comm->refused = !outage;
    comm->countdown = comm->interval = outage ? 1 : comm->interval;
    /* If the ranks disagreed on the last call, only some may have counted it. */
    memset(comm->declines, 0, sizeof(comm->declines));
}

void agreement_leave_stopped_group(struct comm *comm)
{
    if (comm->state != COMM_STOPPED)
        return;
    if (comm_private_is_stuck(comm))
        comm->private_comm = MPI_COMM_NULL;
    leave_group(comm);
    ranges_set(comm);
    comm->small_calls = 0;
    comm->small_interval = comm->refused ? SMALL_CALLS_FOR_A_GROUP : 1;
    choose_whether_to_queue(comm);
}

void agreement_note_finished(struct comm *comm, int64_t number)
{
    if (comm->state == COMM_STOPPED && number >= comm->last_call)
        leave_group(comm);
}

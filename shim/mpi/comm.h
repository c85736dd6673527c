/* What the shim knows of a communicator. It lives in an attribute. */
#pragma once

#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "shim/close/deferred.h"
#include "shim/describe/call.h"

struct connection;
struct operation;

/*
 * agreement.c makes the transitions, at the same call on all ranks:
 *
 *   NEW -> NATIVE -> VOTING -> FORMING -> OFFLOADING -> STOPPED
 *            ^---------'----------'------------------------'
 *
 * A blocking call takes them on the program's communicator. A non-blocking one joins a queue and
 * takes them on the private communicator when its turn comes, so no rank has to know the state
 * when it starts the call.
 */
enum comm_state {
    COMM_FOREIGN,    /* an intercommunicator, or one of several jobs that may lack the shim */
    COMM_NEW,        /* the ranks have yet to agree on settings */
    COMM_NATIVE,     /* no group, for @absence; the ranks vote again after @countdown calls */
    COMM_VOTING,     /* on whether all have a daemon */
    COMM_FORMING,    /* a group */
    COMM_OFFLOADING, /* to @group */
    COMM_STOPPED,    /* @group has failed for @cause, and still gets the calls up to @last_call */
};

struct comm {
    MPI_Comm handle; /* invalid once @freed */
    int rank, size;  /* if it is @inter, the remote size */
    int inter;

    /* Only blocking calls change these, so they are equal on all ranks at the start of any call. */
    bool provisional;   /* a rank's variables may yet change: agree again */
    bool nonblocking;   /* all ranks want such calls offloaded, and can advance them */
    bool defers;        /* completion checks, if it has a private communicator */
    bool queues;        /* non-blocking calls of a size to offload */
    int max_local_size; /* 0 until a group has been formed */
    bool assists;       /* cail_group_assists(), of the last group that a blocking call formed */
    struct size_range offloaded[CAIL_COLLECTIVE_COUNT];
    uint64_t small_end[CAIL_COLLECTIVE_COUNT]; /* small calls are offloaded below this size */
    unsigned small_calls_want_group; /* a bit for each collective whose small calls it would take */
    unsigned small_calls;            /* since they last asked for one, */
    int small_interval;              /* which they do again after this many */
    MPI_Comm private_comm;           /* a duplicate for the first call in the queue, or a review */
    unsigned declines[2];            /* in a row, of alltoalls and of alltoallvs */
    unsigned deferring_calls;        /* see should_ask_about_waits() */
    struct cail_tuning tuning;

    bool queued; /* a non-blocking call was, and no blocking one has waited for it; equal too */

    /* Equal at the start of any call too; see profile.h. */
    struct cail_timeline *timeline; /* or NULL */
    uint64_t timeline_id;
    uint64_t untimed; /* it leaves out calls until so many more have synchronised */
    uint32_t comparable_calls[CAIL_COLLECTIVE_COUNT];

    /* Equal on all ranks when the same call has its turn. */
    _Atomic enum comm_state state;
    struct cail_group *group;
    int nodes; /* 0 until a group has been formed */
    enum cail_bypass absence;
    enum cail_cause cause;
    int64_t last_call;
    bool missed;  /* a non-blocking call went native because there is no queue */
    bool refused; /* the last failure was not an outage, and is likely to recur */
    int interval, countdown;

    /* The queue. While calls are @pending, @lock guards it and the fields above. */
    pthread_mutex_t lock;
    atomic_uint pending;
    int64_t started, offered;  /* the numbers of the latest call, and the latest that a group got */
    struct operation *waiting; /* the first that no group has got */
    struct operation *last;

    struct deferred deferred;

    /* This rank's own. */
    struct connection *connection; /* with which the program's thread counts native calls */
    struct mpi_call last_inspected;
    bool timeline_is_full; /* it takes only calls that synchronise */
    double voted_at;
    struct comm *owner; /* if it serves a persistent request: the program's, which gets errors */
    bool cacheable;
    atomic_bool freed;
    struct comm *freed_within; /* the free whose callback is freeing this one */
    atomic_uint references;
    LIST_ENTRY(comm) link;
};

void comm_init(void);

/* Before a communicator from MPI_Intercomm_merge is used: only then can one span jobs. */
void comm_note_merge(void);

/* The state of @handle, made on first use without communication. NULL if it is out of memory. */
struct comm *comm_get(MPI_Comm handle);

/* The same for a handle that the program has not seen yet. Later look-ups are then faster. */
struct comm *comm_get_new(MPI_Comm handle);

/*
 * Around the program's freeing of @handle, whose delete callbacks may make collective calls on it
 * before or after the shim's own has run. They take MPI_COMM_NULL and NULL.
 */
struct comm *comm_begin_free(MPI_Comm handle);
void comm_end_free(struct comm *comm);

struct comm *comm_ref(struct comm *comm);
void comm_unref(struct comm *comm);

/* After MPI_Finalize, which runs no callback for communicators that were never freed. */
void comm_release_all(void);

/* Like MPI_Comm_dup, but runs none of the program's callbacks. The new one returns its errors. */
int comm_duplicate(MPI_Comm handle, MPI_Comm *ret_duplicate);

/* Whether this process can make another private communicator now, and whether they get used. */
bool comm_private_available(void);
bool comm_privates_are_used(void);

/* Collective, straight after another collective. All ranks get a private communicator, or none. */
void comm_open_private(struct comm *comm);

/*
 * Collective. A communicator with the ranks of @owner that the program never sees, and that is its
 * own private one; comm_unref() frees it. All ranks get one, or NULL.
 */
struct comm *comm_open_twin(struct comm *owner);

/* Whether it may hold a vote that nobody waits for. It is then neither used nor freed. */
bool comm_private_is_stuck(const struct comm *comm);

/* Call the error handler of @handle, and return @error. */
int comm_raise(MPI_Comm handle, int error);

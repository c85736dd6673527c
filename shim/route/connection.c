#include "shim/route/connection.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/clock.h"

#define PAUSE_MIN 0.25
#define PAUSE_MAX 64.0
/* A quicker one may concern a single communicator, and costs the others nothing. */
#define SLOW_REFUSAL 0.5

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct connection *_Atomic current;
static struct reachability reachability = { .site = CAIL_TUNING_DEFAULTS };
static double pause_seconds, next_attempt;

void connection_release(struct connection *connection)
{
    if (connection && --connection->references == 0) {
        cail_disconnect(connection->client);
        free(connection);
    }
}

static struct connection *open_connection(void)
{
    struct connection *connection = malloc(sizeof(*connection));
    const int r = connection ? cail_connect(NULL, &connection->client) : -ENOMEM;

    reachability.draining = r == -ESHUTDOWN;
    if (r == 0) {
        atomic_init(&connection->references, 1);
        cail_site_tuning(connection->client, &reachability.site);
        return connection;
    }
    snprintf(reachability.problem, sizeof(reachability.problem), "%s",
             connection ? cail_last_failure()->message : "out of memory");
    free(connection);
    return NULL;
}

/* An attempt on a frozen daemon or a silent link costs the job seconds, so those become rarer. */
static void back_off(double lost)
{
    pause_seconds = lost < PAUSE_MIN ? PAUSE_MIN : doubled(pause_seconds, 2 * lost, PAUSE_MAX);
    next_attempt = clock_seconds() + pause_seconds;
}

static void hold_current(struct connection **held)
{
    connection_release(*held);
    *held = current;
    if (*held)
        (*held)->references++;
}

void connection_renew(struct connection **held, struct reachability *ret_reachability)
{
    pthread_mutex_lock(&lock);
    if (current && !cail_connected(current->client))
        connection_release(atomic_exchange(&current, NULL));
    double start = clock_seconds();
    reachability.resting = start < next_attempt;
    if (!current && !reachability.resting) {
        current = open_connection();
        if (!current)
            back_off(clock_seconds() - start);
    }
    hold_current(held);
    *ret_reachability = reachability;
    pthread_mutex_unlock(&lock);
}

void connection_note_formation(bool formed, double seconds)
{
    pthread_mutex_lock(&lock);
    if (formed)
        pause_seconds = 0;
    else if (seconds >= SLOW_REFUSAL)
        back_off(seconds);
    pthread_mutex_unlock(&lock);
}

/* Not inline, so that a call that is passed through saves no registers. */
__attribute__((noinline)) static void
hold_and_count(struct connection **held, enum cail_collective collective, enum cail_bypass reason)
{
    struct connection *brief = NULL;

    held = held ? held : &brief;
    if (*held != atomic_load_explicit(&current, memory_order_relaxed)) {
        pthread_mutex_lock(&lock);
        hold_current(held);
        pthread_mutex_unlock(&lock);
    }
    if (*held)
        cail_count_bypass((*held)->client, collective, reason);
    connection_release(brief);
}

void connection_count_bypass(struct connection **held, enum cail_collective collective,
                             enum cail_bypass reason)
{
    if (!held || *held != atomic_load_explicit(&current, memory_order_relaxed))
        hold_and_count(held, collective, reason);
    else if (*held)
        cail_count_bypass((*held)->client, collective, reason);
}

void connection_close(void)
{
    pthread_mutex_lock(&lock);
    connection_release(atomic_exchange(&current, NULL));
    pthread_mutex_unlock(&lock);
}

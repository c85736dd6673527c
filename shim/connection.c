#include "shim/connection.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "shim/clock.h"

#define PAUSE_MIN 0.25
#define PAUSE_MAX 64.0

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
    if (connection && cail_connect(NULL, &connection->client) == 0) {
        atomic_init(&connection->references, 1);
        cail_site_tuning(connection->client, &reachability.site);
        return connection;
    }
    snprintf(reachability.problem, sizeof(reachability.problem), "%s",
             connection ? cail_last_failure()->message : "out of memory");
    free(connection);
    return NULL;
}

/* An attempt on a frozen daemon costs the job seconds, so those become ever rarer. */
static void try_to_connect(void)
{
    double start = clock_seconds();
    if (start < next_attempt)
        return;

    current = open_connection();
    double end = clock_seconds();
    if (current)
        pause_seconds = 0;
    else if (end - start < PAUSE_MIN)
        pause_seconds = PAUSE_MIN;
    else
        pause_seconds = doubled(pause_seconds, 2 * (end - start), PAUSE_MAX);
    next_attempt = end + pause_seconds;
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
    if (!current)
        try_to_connect();
    hold_current(held);
    *ret_reachability = reachability;
    pthread_mutex_unlock(&lock);
}

void connection_count_bypass(struct connection **held, enum cail_collective collective,
                             enum cail_bypass reason)
{
    if (*held != atomic_load_explicit(&current, memory_order_relaxed)) {
        pthread_mutex_lock(&lock);
        hold_current(held);
        pthread_mutex_unlock(&lock);
    }
    if (*held)
        cail_count_bypass((*held)->client, collective, reason);
}

void connection_close(void)
{
    pthread_mutex_lock(&lock);
    connection_release(atomic_exchange(&current, NULL));
    pthread_mutex_unlock(&lock);
}

/* The summaries of the jobs that ended last, also kept in a file for the next daemon. */
#pragma once

#include "caild/control/daemon.h"

#define HISTORY_MAX 1000

/* Read what earlier daemons left. Fails only without memory. */
int history_load(struct daemon *daemon, struct error *err);

/* Takes a reference of its own. */
void history_add(struct daemon *daemon, json_t *summary);

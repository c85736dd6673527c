/* cail.conf and its drop-ins. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "cail-types.h"
#include "caild/link/network.h"
#include "proto/value.h"

#define CONFIG_TEXT_MAX VALUE_TEXT_MAX
#define WORKERS_MAX 64
#define CONFIG_AUTO UINT64_MAX

/* Plain data: copy it by assignment. */
struct config {
    /* [daemon] */
    char socket[CONFIG_TEXT_MAX];
    uint64_t workers;
    char worker_cpus[CONFIG_TEXT_MAX]; /* see placement_bind() */
    uint64_t assist;
    uint64_t gpu_peer_access;
    uint64_t user_daemons; /* for caild --allows-user-daemons */
    uint64_t timeout_s;
    uint64_t spin_us;   /* how long a worker polls after its last work */
    uint64_t log_level; /* a syslog priority */

    /* [network] */
    char listen[CONFIG_TEXT_MAX];
    char key_file[CONFIG_TEXT_MAX];
    uint64_t transport; /* enum transport_choice */
    uint64_t channels;  /* this one and the next two may be CONFIG_AUTO */
    uint64_t traffic_class;
    uint64_t service_level;
    uint64_t relaxed_ordering;

    /* [tuning] */
    struct cail_tuning tuning;
    uint64_t allreduce_min_spans_nodes; /* config_load() has applied it to the tuning */

    /* [limits], for each user */
    uint64_t max_connections;
    uint64_t max_groups;
    uint64_t max_shared_memory; /* clients' memory that the daemon touches, and its work areas */
    uint64_t max_device_memory;
};

/*
 * Read @path, then @path.d/ *.conf. A NULL @path means the default file, which may be absent.
 * Writes one line for every error to @problems and then returns -EINVAL.
 */
int config_load(const char *path, FILE *problems, struct config *ret_config);

/* The same, skipping errors in silence: a typing error must not hide the daemon's socket. */
void config_load_leniently(const char *path, struct config *ret_config);

/*
 * Check listen and worker_cpus against this node. Reports as config_load() does. The listen of
 * @running, which may be NULL, passes: that daemon waits for it if it has to.
 */
int config_check_node(const struct config *config, const struct config *running, FILE *problems);

/* What to ask of the network. Only @timeout_ns may change without a restart. */
struct network_settings config_network(const struct config *config);
unsigned config_channels(const struct config *config);

/* The merged settings, as a file that config_load() reads back with every limit set. */
void config_print(const struct config *config, FILE *out);

/* Take what can change at run time from @fresh, and name each other changed key to @on_held. */
void config_reload(struct config *running, const struct config *fresh,
                   void (*on_held)(void *arg, const char *key), void *arg);

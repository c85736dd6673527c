/* The commands of cailctl. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define SERVICE_USER "cail" /* as in caild.service */

enum exit_code {
    EXIT_OK,
    EXIT_FAILED,
    EXIT_USAGE,
    EXIT_NO_DAEMON,
    EXIT_NOT_PERMITTED,
};

struct arguments {
    const char *socket;           /* never NULL */
    const char *config;           /* NULL for the default file */
    const char *operand, *output; /* NULL if not given */
    const char *sysroot;
    const char *hosts, *launcher; /* NULL if not given */
    uint64_t timeout_ns;
    uint64_t watch_ns;                       /* 0 without --watch */
    uint64_t count, ranks, peers, max_bytes; /* 0 if not given */
    bool socket_given, json, all, wait, force, links_only;
};

/* Commands that are one request to the daemon need only print its reply. */
void print_status(json_t *status);
void print_peers(json_t *reply);
void print_config(json_t *reply);
void print_reloaded(json_t *reply);
void print_state(json_t *status);
void print_jobs(json_t *reply);

/* How a restart would undo a drain or a resume, or NULL. */
const char *drain_problem(const json_t *status);

/* The other commands return their exit code. */
int command_wait_ready(const struct arguments *arguments);
int command_stats(const struct arguments *arguments);
int command_jobs(const struct arguments *arguments);
int command_stalls(const struct arguments *arguments);
int command_metrics(const struct arguments *arguments);
int command_drain(const struct arguments *arguments);
int command_keygen(const struct arguments *arguments);
int command_doctor(const struct arguments *arguments);
int command_tune(const struct arguments *arguments);
int command_tune_network(const struct arguments *arguments);

/* Write one line to stderr and return @code. */
int fail(enum exit_code code, const char *format, ...) __attribute__((format(printf, 2, 3)));

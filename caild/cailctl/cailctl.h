/* The commands of cailctl. Each returns its exit code. */
#ifndef CAILCTL_H
#define CAILCTL_H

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
    const char *socket; /* never NULL */
    const char *config; /* NULL for the default file */
    const char *file;   /* the operand, or --output; NULL for none */
    const char *sysroot;
    uint64_t timeout_ns;
    uint64_t watch_ns;                /* 0 without --watch */
    uint64_t count, ranks, max_bytes; /* 0 if not given */
    bool json, wait, force;
};

int command_status(const struct arguments *arguments);
int command_wait_ready(const struct arguments *arguments);
int command_stats(const struct arguments *arguments);
int command_jobs(const struct arguments *arguments);
int command_peers(const struct arguments *arguments);
int command_stalls(const struct arguments *arguments);
int command_metrics(const struct arguments *arguments);
int command_reload(const struct arguments *arguments);
int command_drain(const struct arguments *arguments);
int command_resume(const struct arguments *arguments);
int command_keygen(const struct arguments *arguments);
int command_doctor(const struct arguments *arguments);
int command_tune(const struct arguments *arguments);

/* Write one line to stderr and return @code. */
int fail(enum exit_code code, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif

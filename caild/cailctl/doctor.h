/* What doctor.c gathers about this node, and the checks that judge it. */
#ifndef CAILCTL_DOCTOR_H
#define CAILCTL_DOCTOR_H

#include <sys/types.h>

#include "caild/cailctl/format.h"
#include "caild/cailctl/query.h"
#include "caild/config/config.h"

struct node {
    const struct arguments *arguments;
    json_t *status; /* NULL, with @no_status set, if no daemon answers */
    struct error no_status;
    const char *config_path; /* NULL for the default file */
    struct config config;    /* the valid part of it */
    uid_t daemon_uid;        /* what it is, or would be */
};

enum verdict {
    VERDICT_OK,
    VERDICT_SKIP,
    VERDICT_WARN,
    VERDICT_FAIL,
    VERDICT_COUNT
};

struct finding {
    enum verdict verdict;
    struct words detail;
    struct words fix; /* for a warning or a failure */
};

struct check {
    const char *name;
    struct finding (*run)(const struct node *node);
};

extern const struct check doctor_checks[]; /* ends with a NULL name */

#endif

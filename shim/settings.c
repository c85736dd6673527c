#include "shim/settings.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shim/family.h"
#include "shim/log.h"

#define UNSET UINT64_MAX
#define UNLIMITED ((uint64_t)INT64_MAX)
#define FIELD(name) .offset = offsetof(struct cail_tuning, name)

static const struct variable {
    const char *name;
    size_t offset;
    enum cail_algorithm first, last; /* its choices besides auto; else it is a number */
    uint64_t least;
    bool lifted; /* CAIL_MIN_MSG_SIZE=0 makes @lifted_to its default */
    uint64_t lifted_to;
} variables[SETTING_COUNT] = {
    { "CAIL_MIN_MSG_SIZE", FIELD(allreduce_min) },
    { "CAIL_MSG_SMALL_THRESHOLD", FIELD(small_threshold), .least = 1 },
    { "CAIL_NPROCS_THRESHOLD", FIELD(nprocs_threshold), .least = 1 },
    { "CAIL_ALGO", FIELD(allreduce_algorithm), CAIL_RECURSIVE_DOUBLING, CAIL_RABENSEIFNER },
    { "CAIL_ALLTOALL_ALGO", FIELD(alltoall_algorithm), CAIL_PAIRWISE, CAIL_BRUCK },
    { "CAIL_BRUCK_MAX", FIELD(bruck_max) },
    { "CAIL_ALLTOALL_MIN", FIELD(alltoall_min), .lifted = true },
    { "CAIL_ALLTOALL_NETWORK_MIN", FIELD(alltoall_network_min), .lifted = true },
    { "CAIL_ALLTOALL_NETWORK_MAX", FIELD(alltoall_network_max), .lifted = true, UNLIMITED },
    { "CAIL_ALLTOALL_PRIVATE_MAX", FIELD(alltoall_private_max), .lifted = true, UNLIMITED },
    { "CAIL_ALLTOALL_BLOCK_MAX", FIELD(alltoall_block_max), .lifted = true, UNLIMITED },
    { "CAIL_DEVICE_COPY_MAX", FIELD(device_copy_max), .lifted = true },
    { "CAIL_IALLREDUCE_RANKS_MAX", FIELD(iallreduce_ranks_max), .lifted = true, UNLIMITED },
    { "CAIL_IALLTOALL_RANKS_MAX", FIELD(ialltoall_ranks_max), .lifted = true, UNLIMITED },
};

/* Each rank's own, and needed without a daemon, so it is no part of the tuning. */
static const struct variable alloc_mem_max = { .name = "CAIL_ALLOC_MEM_MAX" };
#define ALLOC_MEM_MAX_DEFAULT ((uint64_t)512 << 20)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct settings job = { .provisional = true }; /* a field without a variable is UNSET */

uint64_t *setting_field(struct cail_tuning *tuning, size_t index)
{
    return (uint64_t *)((char *)tuning + variables[index].offset);
}

const char *setting_variable(size_t index)
{
    return variables[index].name;
}

static uint64_t parse_algorithm(const struct variable *variable, const char *text, bool complain)
{
    for (enum cail_algorithm choice = variable->first; choice <= variable->last; choice++)
        if (strcmp(text, cail_algorithm_name(choice)) == 0)
            return choice;
    if (complain && strcmp(text, cail_algorithm_name(CAIL_AUTO)) != 0) {
        char choices[128] = "auto";
        for (enum cail_algorithm choice = variable->first; choice <= variable->last; choice++)
            snprintf(choices + strlen(choices), sizeof(choices) - strlen(choices), ", %s",
                     cail_algorithm_name(choice));
        log_error("unknown %s='%s', using auto", variable->name, text);
        log_info("%s takes one of: %s", variable->name, choices);
    }
    return CAIL_AUTO;
}

static uint64_t parse_number(const struct variable *variable, const char *text, bool complain)
{
    if (text[strspn(text, "0123456789")] == '\0') {
        uint64_t value = strtoull(text, NULL, 10);
        if (value >= variable->least && value <= UNLIMITED)
            return value;
    }
    if (complain) {
        log_error("invalid %s='%s', using default", variable->name, text);
        log_info("%s takes a whole number from %d, with no unit", variable->name,
                 (int)variable->least);
    }
    return UNSET;
}

static uint64_t read_variable(const struct variable *variable, bool complain)
{
    const char *text = getenv(variable->name);
    if (!text || !*text)
        return UNSET;
    return variable->first ? parse_algorithm(variable, text, complain)
                           : parse_number(variable, text, complain);
}

static bool read_switch(const char *name, bool preset)
{
    const char *text = getenv(name);
    return text && *text ? *text != '0' : preset;
}

static void read_environment(void)
{
    job.warn = read_switch("CAIL_WARN", true);
    log_configure(read_switch("CAIL_DEBUG", false), job.warn);
    job.report = read_switch("CAIL_REPORT", false);

    for (size_t i = 0; i < SETTING_COUNT; i++) {
        uint64_t value = read_variable(&variables[i], !job.provisional);
        if (value == UNSET && variables[i].lifted && job.tuning.allreduce_min == 0)
            value = variables[i].lifted_to;
        *setting_field(&job.tuning, i) = value;
    }
    job.alloc_mem_max = read_variable(&alloc_mem_max, !job.provisional);
    if (job.alloc_mem_max == UNSET)
        job.alloc_mem_max = ALLOC_MEM_MAX_DEFAULT;
    job.nonblocking =
        read_switch("CAIL_NONBLOCKING", FAMILY_ALWAYS_PROGRESSES || job.tuning.allreduce_min == 0);
}

void settings_fix(void)
{
    pthread_mutex_lock(&lock);
    job.provisional = false;
    read_environment();
    pthread_mutex_unlock(&lock);
}

static struct settings job_settings(void)
{
    pthread_mutex_lock(&lock);
    if (job.provisional)
        read_environment();
    struct settings settings = job;
    pthread_mutex_unlock(&lock);
    return settings;
}

uint64_t settings_alloc_mem_max(void)
{
    return job_settings().alloc_mem_max;
}

void settings_get(const struct cail_tuning *site, struct settings *ret_settings)
{
    struct cail_tuning beneath = *site;

    *ret_settings = job_settings();
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        uint64_t *field = setting_field(&ret_settings->tuning, i);
        uint64_t preset = *setting_field(&beneath, i);
        if (*field == UNSET)
            *field = preset < UNLIMITED ? preset : UNLIMITED;
    }
}

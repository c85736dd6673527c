#include "shim/route/settings.h"

#include <errno.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/collective.h"
#include "proto/spelling.h"
#include "proto/value.h"
#include "shim/log.h"
#include "shim/mpi/family.h"

#define PREFIX "CAIL_"
#define UNSET UINT64_MAX
#define UNLIMITED ((uint64_t)INT64_MAX)
#define ALLOC_MEM_MAX_DEFAULT ((uint64_t)512 << 20)
#define MISTAKES_MAX 32 /* that are reported */
#define NAME_BYTES_MAX 80

#define FIELD(field) (offsetof(struct cail_tuning, field) / sizeof(uint64_t))
#define NUMBER(of) .type = { .kind = VALUE_##of, .max = UINT64_MAX }
#define SWITCH .type = { .kind = VALUE_SWITCH }

_Static_assert(TUNING_FIELDS < 64, "set_limits has a bit for each field");

/* After the fields of the tuning. */
enum {
    ALLOC_MEM_MAX = TUNING_FIELDS,
    NONBLOCKING,
    DEBUG_LOG,
    WARN,
    DISABLE,
    REPORT,
    REPORT_FILE,
    COMPARE,
    TIMING,
    SHARED_HEAP,
    SOCKET,
    JOB,
    VARIABLE_COUNT
};

static struct variable {
    const char *name; /* NULL for a field that nobody sets */
    const char *key;  /* in cail.conf */
    struct value_type type;
    bool is_text;
    bool lifted; /* CAIL_MIN_MSG_SIZE=0 makes @lifted_to its default */
    uint64_t lifted_to;
    uint64_t limit_bit; /* see setting_limit_bit() */
} variables[VARIABLE_COUNT] = {
    [FIELD(nprocs_threshold)] = { "CAIL_NPROCS_THRESHOLD", "nprocs_threshold", NUMBER(COUNT) },
    [FIELD(device_copy_max)] = { "CAIL_DEVICE_COPY_MAX", "device_copy_max", NUMBER(BYTES),
                                 .lifted = true },
    [FIELD(recovery)] = { "CAIL_RECOVERY", "recovery",
                          .type = { .kind = VALUE_CHOICE, .choices = recovery_names } },
    [FIELD(collectives)] = { "CAIL_COLLECTIVES", "collectives",
                             .type = { .kind = VALUE_SET, .choices = collective_names } },
    [ALLOC_MEM_MAX] = { "CAIL_ALLOC_MEM_MAX", NUMBER(BYTES) },
    [NONBLOCKING] = { "CAIL_NONBLOCKING", SWITCH },
    [DEBUG_LOG] = { "CAIL_DEBUG", SWITCH },
    [WARN] = { "CAIL_WARN", SWITCH },
    /* The rest are read elsewhere. */
    [DISABLE] = { "CAIL_DISABLE", SWITCH },
    [REPORT] = { "CAIL_REPORT", SWITCH },
    [REPORT_FILE] = { "CAIL_REPORT_FILE", .is_text = true },
    [COMPARE] = { "CAIL_COMPARE", SWITCH },
    [TIMING] = { "CAIL_TIMING", SWITCH },
    [SHARED_HEAP] = { "CAIL_SHARED_HEAP", SWITCH },
    [SOCKET] = { "CAIL_SOCKET", .is_text = true },
    [JOB] = { "CAIL_JOB", .is_text = true },
};

/* Names that environment modules, builds and test scripts set. */
static const char other_names[] =
    "CAIL_@(TEST_*|*@(ROOT|HOME|BASE|PREFIX|DIR|PATH|BIN|LIB|LIBS|INC|INCLUDE|FLAGS|VERSION))";

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct settings job = { .provisional = true }; /* a field without a variable is UNSET */
static uint32_t reported[MISTAKES_MAX];
static size_t reported_count;

/* The other fields of the tuning belong to collectives. */
__attribute__((constructor)) static void list_variables(void)
{
    for (const struct collective *row = collectives; row < collectives + CAIL_COLLECTIVE_COUNT;
         row++) {
        for (enum setting_role role = 0; role < SETTING_ROLES; role++) {
            const struct setting *setting = &row->settings[role];
            bool is_min = role == SETTING_MIN || role == SETTING_NETWORK_MIN;
            if (setting->key)
                variables[setting->offset / sizeof(uint64_t)] =
                    (struct variable){ setting->variable,
                                       setting->key,
                                       setting_type(row, role),
                                       .lifted =
                                           role != SETTING_ALGORITHM && role != SETTING_CROSSOVER,
                                       .lifted_to = is_min ? 0 : UNLIMITED,
                                       .limit_bit = setting_limit_bit(row, role) };
        }
    }
}

const char *setting_variable(size_t index)
{
    return variables[index].name;
}

static uint64_t read_value(size_t index, uint64_t preset)
{
    const struct variable *variable = &variables[index];
    uint64_t value = 0;
    struct error ignored;

    if (!variable->name)
        return preset;
    int r = variable_read(variable->name, &variable->type, &value, &ignored);
    if (r == -EINVAL && variable->type.kind == VALUE_CHOICE)
        return CAIL_AUTO;
    if (r == -ENOENT || (r < 0 && variable->type.kind != VALUE_SWITCH))
        return preset;
    return value < UNLIMITED ? value : UNLIMITED;
}

static void read_environment(void)
{
    job.warn = read_value(WARN, true);
    log_configure(read_value(DEBUG_LOG, false), job.warn);

    job.tuning.allreduce_min = read_value(FIELD(allreduce_min), UNSET);
    for (size_t i = 0; i < TUNING_FIELDS; i++) {
        bool lifted = variables[i].lifted && settings_offload_all(&job.tuning);
        *setting_field(&job.tuning, i) = read_value(i, lifted ? variables[i].lifted_to : UNSET);
    }
    /* CAIL_MIN_MSG_SIZE is a job's minimum wherever its ranks run. */
    if (job.tuning.allreduce_network_min == UNSET)
        job.tuning.allreduce_network_min = job.tuning.allreduce_min;
    job.alloc_mem_max = read_value(ALLOC_MEM_MAX, ALLOC_MEM_MAX_DEFAULT);
    job.nonblocking = read_value(NONBLOCKING, true);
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
    uint64_t set_limits = site->set_limits;

    *ret_settings = job_settings();
    for (size_t i = 0; i < TUNING_FIELDS; i++) {
        uint64_t *field = setting_field(&ret_settings->tuning, i);
        uint64_t preset = *setting_field(&beneath, i);
        if (*field == UNSET)
            *field = preset < UNLIMITED ? preset : UNLIMITED;
        else
            set_limits |= variables[i].limit_bit;
    }
    ret_settings->tuning.set_limits = set_limits;
}

static bool has_bad_value(const struct variable *variable, bool speaks)
{
    const char *name = variable->name, *text = getenv(name);
    uint64_t value = 0;
    struct error err;

    if (variable->is_text || variable_read(name, &variable->type, &value, &err) != -EINVAL)
        return false;
    if (!speaks)
        return true;
    if (variable->type.kind == VALUE_CHOICE)
        log_error("unknown %s='%.80s', using auto: %s", name, text, err.text);
    else if (variable->type.kind == VALUE_SWITCH)
        log_error("invalid %s='%.80s', using %s: %s", name, text, value ? "on" : "off", err.text);
    else
        log_error("invalid %s='%.80s', using default: %s", name, text, err.text);
    return true;
}

void settings_check_disable(void)
{
    has_bad_value(&variables[DISABLE], true);
}

/* People also try the keys of cail.conf as variables. */
static void report_unknown(const char *name)
{
    struct suggestion suggestion = { .typed = name + strlen(PREFIX) };
    const char *meant = NULL;

    for (const struct variable *known = variables; known < variables + VARIABLE_COUNT; known++) {
        const char *before = suggestion.best;
        if (!known->name)
            continue;
        suggestion_offer(&suggestion, known->name + strlen(PREFIX));
        if (known->key)
            suggestion_offer(&suggestion, known->key);
        if (suggestion.best != before)
            meant = known->name;
    }
    if (meant)
        log_warning(WARNING_EVERY_TIME, true, "ignoring unknown variable %s; did you mean %s?",
                    name, meant);
    else
        log_warning(WARNING_EVERY_TIME, true, "ignoring unknown variable %s; see cail(7)", name);
}

static bool is_mistake(const char *name, bool speaks)
{
    for (size_t i = 0; i < VARIABLE_COUNT; i++)
        if (variables[i].name && strcmp(name, variables[i].name) == 0)
            return has_bad_value(&variables[i], speaks);
    if (fnmatch(other_names, name, FNM_EXTMATCH) == 0)
        return false;
    if (speaks)
        report_unknown(name);
    return true;
}

/* False unless @entry of the environment has a name like CAIL's. The id is its FNV-1a hash. */
static bool identify(const char *entry, char name[NAME_BYTES_MAX], uint32_t *ret_id)
{
    uint32_t hash = 2166136261;

    if (strncasecmp(entry, PREFIX, strlen(PREFIX)) != 0)
        return false;
    snprintf(name, NAME_BYTES_MAX, "%.*s", (int)strcspn(entry, "="), entry);
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * 16777619;
    *ret_id = hash >> 1 | 1;
    return true;
}

static bool is_reported(uint32_t id)
{
    for (size_t i = 0; i < reported_count; i++)
        if (reported[i] == id)
            return true;
    return reported_count == MISTAKES_MAX;
}

uint32_t settings_find_mistake(void)
{
    char name[NAME_BYTES_MAX];
    uint32_t id, highest = 0;

    pthread_mutex_lock(&lock);
    for (char **entry = environ; entry && *entry; entry++)
        if (identify(*entry, name, &id) && id > highest && !is_reported(id) &&
            is_mistake(name, false))
            highest = id;
    pthread_mutex_unlock(&lock);
    return highest;
}

void settings_report_mistake(uint32_t mistake, bool speaks)
{
    char name[NAME_BYTES_MAX];
    uint32_t id;

    pthread_mutex_lock(&lock);
    if (!is_reported(mistake)) {
        reported[reported_count++] = mistake;
        for (char **entry = environ; speaks && entry && *entry; entry++)
            if (identify(*entry, name, &id) && id == mistake)
                is_mistake(name, true);
    }
    pthread_mutex_unlock(&lock);
}

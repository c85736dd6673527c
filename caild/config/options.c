#include "caild/config/options.h"

#include <errno.h>
#include <string.h>
#include <syslog.h>

#include "caild/config/placement.h"
#include "caild/link/address.h"
#include "caild/link/network.h"
#include "proto/message.h"
#include "proto/sizes.h"
#include "proto/types.h"

#define TIB (UINT64_C(1) << 40)
#define DEFAULT_KEY_FILE SYSCONFDIR "/cail.key"

_Static_assert(sizeof(DEFAULT_KEY_FILE) <= CONFIG_TEXT_MAX,
               "the key's path is too long; configure with a shorter --sysconfdir");

const struct config config_defaults = {
    .socket = DEFAULT_SOCKET,
    .workers = 2,
    .worker_cpus = "any",
    .assist = true,
    .gpu_peer_access = true,
    .user_daemons = true,
    .timeout_s = 10,
    .spin_us = 2000,
    .log_level = LOG_INFO,
    .key_file = DEFAULT_KEY_FILE,
    .transport = TRANSPORT_AUTO,
    .channels = CONFIG_AUTO,
    .traffic_class = CONFIG_AUTO,
    .service_level = CONFIG_AUTO,
    .relaxed_ordering = true,
    .tuning = CAIL_TUNING_DEFAULTS,
    .allreduce_min_spans_nodes = true,
    .max_connections = 2048,
    .max_groups = 65536,
    .max_shared_memory = 64 * GIB,
    .max_device_memory = TIB,
};

/* The daemon, cailctl and jobs each have a working folder and a home of their own. */
static int check_path(const char *text, struct error *err)
{
    if (*text != '/')
        return error_set(err, -EINVAL, "expected a path that starts with /%s",
                         *text == '~' ? "; ~ is not expanded" : "");
    return 0;
}

static int check_socket(const char *text, struct error *err)
{
    struct sockaddr_un address;
    int r = check_path(text, err);
    return r < 0 ? r : socket_address(text, &address, err);
}

static int check_listen(const char *text, struct error *err)
{
    struct address_list unused;
    return *text ? address_list_parse(text, &unused, err) : 0;
}

static const struct named_value log_levels[] = {
    { "error", LOG_ERR }, { "warning", LOG_WARNING }, { "info", LOG_INFO }, { "debug", LOG_DEBUG },
    { NULL, 0 },
};

static const struct named_value transports[] = {
    { "auto", TRANSPORT_AUTO },
    { "rdma", TRANSPORT_RDMA },
    { "tcp", TRANSPORT_TCP },
    { NULL, 0 },
};

#define KEY(in, name, field)                                                                       \
    .section = (in), .key = (name), .offset = offsetof(struct config, field)
#define ROW(in, name, field, of) KEY(in, name, field), .type.kind = VALUE_##of

static const struct option_spec general_options[] = {
    { KEY("daemon", "socket", socket), .check_text = check_socket, .needs_restart = true },
    { ROW("daemon", "workers", workers, COUNT), .type.min = 1, .type.max = WORKERS_MAX,
      .needs_restart = true },
    { KEY("daemon", "worker_cpus", worker_cpus), .check_text = placement_check,
      .needs_restart = true },
    { ROW("daemon", "assist", assist, SWITCH) },
    { ROW("daemon", "gpu_peer_access", gpu_peer_access, SWITCH) },
    { ROW("daemon", "user_daemons", user_daemons, SWITCH) },
    { ROW("daemon", "timeout", timeout_s, SECONDS), .type.min = 1, .type.max = 3600 },
    { ROW("daemon", "spin", spin_us, MICROSECONDS), .type.max = 1000000 },
    { ROW("daemon", "log_level", log_level, CHOICE), .type.choices = log_levels },

    { KEY("network", "listen", listen), .check_text = check_listen, .needs_restart = true },
    { KEY("network", "key_file", key_file), .check_text = check_path, .needs_restart = true },
    { ROW("network", "transport", transport, CHOICE), .type.choices = transports,
      .needs_restart = true },
    { ROW("network", "channels", channels, COUNT), .type.min = 1, .type.max = CHANNELS_MAX,
      .may_be_auto = true, .needs_restart = true },
    { ROW("network", "traffic_class", traffic_class, COUNT), .type.max = 255, .may_be_auto = true,
      .needs_restart = true },
    { ROW("network", "service_level", service_level, COUNT), .type.max = 15, .may_be_auto = true,
      .needs_restart = true },
    { ROW("network", "relaxed_ordering", relaxed_ordering, SWITCH), .needs_restart = true },

    { ROW("limits", "max_connections", max_connections, COUNT), .type.min = 1,
      .type.max = 1048576 },
    { ROW("limits", "max_groups", max_groups, COUNT), .type.min = 1, .type.max = 16777216 },
    { ROW("limits", "max_shared_memory", max_shared_memory, BYTES), .type.min = MIB,
      .type.max = UINT64_MAX },
    { ROW("limits", "max_device_memory", max_device_memory, BYTES), .type.max = UINT64_MAX },

    { ROW("tuning", "collectives", tuning.collectives, SET), .type.choices = collective_names },
    { ROW("tuning", "nprocs_threshold", tuning.nprocs_threshold, COUNT), .type.max = INT32_MAX },
    { ROW("tuning", "device_copy_max", tuning.device_copy_max, BYTES), .type.max = MIB },
    { ROW("tuning", "recovery", tuning.recovery, CHOICE), .type.choices = recovery_names },
    { ROW("tuning", "allreduce_min_spans_nodes", allreduce_min_spans_nodes, SWITCH) },
};

#define GENERAL_OPTIONS (sizeof(general_options) / sizeof(*general_options))

/* The collectives' settings continue [tuning]. */
const struct option_spec *config_options(void)
{
    static struct option_spec
        all[GENERAL_OPTIONS + (size_t)CAIL_COLLECTIVE_COUNT * SETTING_ROLES + 1];
    struct option_spec *next = all + GENERAL_OPTIONS;

    if (all->key)
        return all;
    memcpy(all, general_options, sizeof(general_options));
    for (const struct collective *row = collectives; row < collectives + CAIL_COLLECTIVE_COUNT;
         row++)
        for (enum setting_role role = 0; role < SETTING_ROLES; role++)
            if (row->settings[role].key)
                *next++ = (struct option_spec){
                    .section = "tuning",
                    .key = row->settings[role].key,
                    .offset = offsetof(struct config, tuning) + row->settings[role].offset,
                    .type = setting_type(row, role),
                    .is_algorithm = role == SETTING_ALGORITHM,
                    .limit_bit = setting_limit_bit(row, role),
                };
    return all;
}

static int parse_text(const struct option_spec *option, const char *text, char *field,
                      struct error *err)
{
    if (strlen(text) >= CONFIG_TEXT_MAX)
        return error_set(err, -EINVAL, "expected at most %d bytes", CONFIG_TEXT_MAX - 1);
    int r = option->check_text(text, err);
    if (r == 0)
        strncpy(field, text, CONFIG_TEXT_MAX);
    return r;
}

int option_parse(const struct option_spec *option, const char *text, struct config *config,
                 struct error *err)
{
    void *field = (char *)config + option->offset;
    uint64_t value = CONFIG_AUTO;

    if (option->check_text)
        return parse_text(option, text, field, err);
    int r = option->may_be_auto && strcasecmp(text, "auto") == 0
                ? 0
                : value_parse(&option->type, text, &value, err);
    if (r < 0 && option->may_be_auto)
        return error_set(err, r, "%s, or auto", err->text);
    if (r == 0 && option->is_algorithm && !algorithm_built((unsigned)value))
        return error_set(err, -EINVAL,
                         "this algorithm was disabled at compile time; choose another, or auto");
    if (r == 0)
        *(uint64_t *)field = value;
    return r;
}

void option_format(const struct option_spec *option, const struct config *config,
                   char text[CONFIG_TEXT_MAX])
{
    const void *field = (const char *)config + option->offset;

    if (option->check_text)
        memcpy(text, field, CONFIG_TEXT_MAX);
    else if (option->may_be_auto && *(const uint64_t *)field == CONFIG_AUTO)
        snprintf(text, CONFIG_TEXT_MAX, "auto");
    else
        value_format(&option->type, *(const uint64_t *)field, text);
}

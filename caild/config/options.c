#include "caild/config/options.h"

#include <errno.h>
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
    .timeout_s = 10,
    .spin_us = 2000,
    .log_level = LOG_INFO,
    .key_file = DEFAULT_KEY_FILE,
    .transport = TRANSPORT_AUTO,
    .tuning = CAIL_TUNING_DEFAULTS,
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
    return *text ? address_check_form(text, err) : 0;
}

static int check_algorithm(uint64_t algorithm, struct error *err)
{
    if (!algorithm_built((unsigned)algorithm))
        return error_set(err, -EINVAL,
                         "this algorithm was disabled at compile time; choose another, or auto");
    return 0;
}

static const struct named_value switches[] = {
    { "on", true },     { "off", false }, { "yes", true }, { "no", false }, { "true", true },
    { "false", false }, { "1", true },    { "0", false },  { NULL, 0 },
};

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

static const struct named_value allreduce_algorithms[] = {
    { "auto", CAIL_AUTO }, { "recursive_doubling", CAIL_RECURSIVE_DOUBLING },
    { "ring", CAIL_RING }, { "rabenseifner", CAIL_RABENSEIFNER },
    { NULL, 0 },
};

static const struct named_value alltoall_algorithms[] = {
    { "auto", CAIL_AUTO },
    { "pairwise", CAIL_PAIRWISE },
    { "bruck", CAIL_BRUCK },
    { NULL, 0 },
};

#define ROW(in, name, field, type)                                                                 \
    .section = (in), .key = (name), .offset = offsetof(struct config, field), .kind = OPTION_##type
#define TUNING(field, type) ROW("tuning", #field, tuning.field, type)

const struct option_spec config_options[] = {
    { ROW("daemon", "socket", socket, TEXT), .check_text = check_socket, .needs_restart = true },
    { ROW("daemon", "workers", workers, COUNT), .min = 1, .max = WORKERS_MAX,
      .needs_restart = true },
    { ROW("daemon", "worker_cpus", worker_cpus, TEXT), .check_text = placement_check,
      .needs_restart = true },
    { ROW("daemon", "assist", assist, SWITCH), .choices = switches },
    { ROW("daemon", "timeout", timeout_s, SECONDS), .min = 1, .max = 3600 },
    { ROW("daemon", "spin", spin_us, MICROSECONDS), .max = 1000000 },
    { ROW("daemon", "log_level", log_level, CHOICE), .choices = log_levels },

    { ROW("network", "listen", listen, TEXT), .check_text = check_listen, .needs_restart = true },
    { ROW("network", "key_file", key_file, TEXT), .check_text = check_path, .needs_restart = true },
    { ROW("network", "transport", transport, CHOICE), .choices = transports,
      .needs_restart = true },

    { TUNING(allreduce_algorithm, CHOICE), .choices = allreduce_algorithms,
      .check_choice = check_algorithm },
    { TUNING(allreduce_min, BYTES), .max = UINT64_MAX },
    { TUNING(small_threshold, BYTES), .max = UINT64_MAX },
    { TUNING(nprocs_threshold, COUNT), .max = INT32_MAX },
    { TUNING(alltoall_algorithm, CHOICE), .choices = alltoall_algorithms },
    { TUNING(alltoall_min, BYTES), .max = UINT64_MAX },
    { TUNING(alltoall_private_max, BYTES), .max = UINT64_MAX },
    { TUNING(alltoall_block_max, BYTES), .max = UINT64_MAX },
    { TUNING(alltoall_network_min, BYTES), .max = UINT64_MAX },
    { TUNING(alltoall_network_max, BYTES), .max = UINT64_MAX },
    { TUNING(bruck_max, BYTES), .max = UINT64_MAX },
    { TUNING(device_copy_max, BYTES), .max = MIB },
    { TUNING(iallreduce_ranks_max, COUNT), .max = INT32_MAX },
    { TUNING(ialltoall_ranks_max, COUNT), .max = INT32_MAX },

    { ROW("limits", "max_connections", max_connections, COUNT), .min = 1, .max = 1048576 },
    { ROW("limits", "max_groups", max_groups, COUNT), .min = 1, .max = 16777216 },
    { ROW("limits", "max_shared_memory", max_shared_memory, BYTES), .min = MIB, .max = UINT64_MAX },
    { ROW("limits", "max_device_memory", max_device_memory, BYTES), .max = UINT64_MAX },
    { .key = NULL },
};

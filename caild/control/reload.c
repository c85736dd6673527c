/* Reading the configuration again, and putting it into force. */
#include <errno.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "caild/control/user.h"
#include "caild/link/key.h"
#include "caild/log.h"

void daemon_apply_settings(struct daemon *daemon)
{
    const struct config *config = &daemon->config;

    log_set_level((int)config->log_level);
    gpus_set_user_limit(daemon->gpus, config->max_device_memory);
    gpus_allow_peer_access(daemon->gpus, config->gpu_peer_access);
    users_apply_limits(daemon);
    for (size_t i = 0; i < daemon->worker_count; i++) {
        worker_enter(&daemon->workers[i]);
        daemon->workers[i].spin_ns = config->spin_us * NS_PER_US;
        if (daemon->workers[i].engine.network)
            network_set_timeout(daemon->workers[i].engine.network, config->timeout_s * NS_PER_S);
        worker_leave(&daemon->workers[i], true);
    }
}

void invocation_override(const struct invocation *invocation, struct config *config)
{
    if (invocation->socket)
        snprintf(config->socket, sizeof(config->socket), "%s", invocation->socket);
}

int daemon_read_config(const struct daemon *daemon, FILE *problems, struct config *ret_config)
{
    int r = config_load(daemon->invocation.config_path, problems, ret_config);

    if (r == 0)
        invocation_override(&daemon->invocation, ret_config);
    return r;
}

int daemon_check_restart(const struct daemon *daemon, const struct config *config, FILE *problems)
{
    struct error err;

    int r = config_check_node(config, &daemon->config, problems);
    if (*config->listen && key_check_file(config->key_file, geteuid(), &err) < 0) {
        fprintf(problems, "%s\n", err.text);
        r = -EINVAL;
    }
    return r;
}

int daemon_reload(struct daemon *daemon, FILE *problems,
                  void (*on_held)(void *arg, const char *key), void *arg)
{
    struct config fresh;

    sd_notify(0, "RELOADING=1");
    int r = daemon_read_config(daemon, problems, &fresh);
    /* A reload advises a restart for some keys, so it refuses settings that would not start. */
    if (r == 0)
        r = daemon_check_restart(daemon, &fresh, problems);
    if (r == 0) {
        config_reload(&daemon->config, &fresh, on_held, arg);
        daemon_apply_settings(daemon);
        log_info("reloaded the configuration");
    } else {
        log_error("the configuration has errors, so the old settings stay; see "
                  "\"caild --check-config\"");
    }
    sd_notify(0, "READY=1");
    return r;
}

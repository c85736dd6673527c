#include "caild/config/config.h"

#include <errno.h>
#include <sched.h>
#include <string.h>

#include "caild/config/options.h"
#include "caild/config/placement.h"
#include "caild/link/address.h"
#include "proto/clock.h"
#include "proto/sizes.h"

#define AUTO_CHANNELS_MAX 4

static unsigned count_addresses(const struct config *config)
{
    struct address_list list = { 0 };

    address_list_parse(config->listen, &list, &(struct error){ "" });
    return list.count;
}

unsigned config_channels(const struct config *config)
{
    unsigned addresses = count_addresses(config);
    cpu_set_t allowed;

    if (addresses == 0)
        return 1;
    if (config->channels != CONFIG_AUTO)
        return (unsigned)config->channels;

    /* Listed processors are set aside for the daemon. Any others it borrows from sleeping ranks. */
    size_t wanted = placement_count(config->worker_cpus);
    if (wanted == SIZE_MAX && sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
        wanted = CPU_COUNT(&allowed) < AUTO_CHANNELS_MAX ? 1 : AUTO_CHANNELS_MAX;
    /* The same number for each address. */
    return addresses * (unsigned)max_size(1, min_size(wanted, AUTO_CHANNELS_MAX) / addresses);
}

struct network_settings config_network(const struct config *config)
{
    return (struct network_settings){
        .listen = config->listen,
        .key_file = config->key_file,
        .transport = (enum transport_choice)config->transport,
        .timeout_ns = config->timeout_s * NS_PER_S,
        .channels = config_channels(config),
        .rdma = { .has_traffic_class = config->traffic_class != CONFIG_AUTO,
                  .has_service_level = config->service_level != CONFIG_AUTO,
                  .traffic_class = (uint8_t)config->traffic_class,
                  .service_level = (uint8_t)config->service_level,
                  .relaxed_ordering = config->relaxed_ordering },
    };
}

void config_print(const struct config *config, FILE *out)
{
    const char *section = "";
    char text[CONFIG_TEXT_MAX];

    for (const struct option_spec *option = config_options(); option->key; option++) {
        if (strcmp(section, option->section) != 0)
            fprintf(out, "%s[%s]\n", *section ? "\n" : "", option->section);
        section = option->section;
        option_format(option, config, text);
        fprintf(out, "%s =%s%s\n", option->key, *text ? " " : "", text);
    }
}

void config_reload(struct config *running, const struct config *fresh,
                   void (*on_held)(void *arg, const char *key), void *arg)
{
    char before[CONFIG_TEXT_MAX], after[CONFIG_TEXT_MAX];

    for (const struct option_spec *option = config_options(); option->key; option++) {
        option_format(option, running, before);
        option_format(option, fresh, after);
        if (!option->needs_restart)
            option_parse(option, after, running, &(struct error){ "" });
        else if (strcmp(before, after) != 0)
            on_held(arg, option->key);
    }
    running->tuning.set_limits = fresh->tuning.set_limits;
}

int config_check_node(const struct config *config, const struct config *running, FILE *problems)
{
    struct error err;
    int r = 0;

    if (placement_bind(config->worker_cpus, NULL, 0, &err) < 0) {
        fprintf(problems, "%s\n", err.text);
        r = -EINVAL;
    }
    if (*config->listen && !(running && strcmp(running->listen, config->listen) == 0) &&
        address_check_local(config->listen, &err) < 0) {
        fprintf(problems, "%s\n", err.text);
        r = -EINVAL;
    }
    if (config_channels(config) < count_addresses(config)) {
        fprintf(problems, TOO_FEW_CHANNELS "\n", count_addresses(config));
        r = -EINVAL;
    }
    return r;
}

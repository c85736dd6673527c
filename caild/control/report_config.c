/* The settings in force, and how the files differ from them. */
#include <stdlib.h>

#include "caild/config/options.h"
#include "caild/control/report.h"

static json_t *describe_settings(const struct config *config)
{
    json_t *sections = json_object();
    char text[CONFIG_TEXT_MAX];

    for (const struct option_spec *option = config_options(); option->key; option++) {
        if (!json_object_get(sections, option->section))
            json_object_set_new(sections, option->section, json_object());
        option_format(option, config, text);
        json_object_set_new(json_object_get(sections, option->section), option->key,
                            json_text(text));
    }
    return sections;
}

/* Jobs adjust a limit that no file sets, so setting it to its default is a change. */
static bool is_unset(const struct option_spec *option, const struct config *config)
{
    return option->limit_bit & ~config->tuning.set_limits;
}

static json_t *list_unset(const struct config *config)
{
    json_t *keys = json_array();

    for (const struct option_spec *option = config_options(); option->key; option++)
        if (is_unset(option, config))
            json_array_append_new(keys, json_string(option->key));
    return keys;
}

static json_t *describe_value(const struct option_spec *option, const struct config *config)
{
    char text[CONFIG_TEXT_MAX];

    if (is_unset(option, config))
        return json_null();
    option_format(option, config, text);
    return json_text(text);
}

static json_t *describe_pending(const struct config *live, const struct config *files)
{
    json_t *pending = json_array();

    for (const struct option_spec *option = config_options(); option->key; option++) {
        json_auto_t *before = describe_value(option, live);
        json_auto_t *after = describe_value(option, files);
        if (!json_equal(before, after))
            json_array_append_new(pending,
                                  json_pack("{s:s, s:s, s:O, s:O, s:s}", "section", option->section,
                                            "key", option->key, "live", before, "file", after,
                                            "needs", option->needs_restart ? "restart" : "reload"));
    }
    return pending;
}

json_t *report_config(const struct request *request)
{
    const struct daemon *daemon = request->daemon;
    struct config files = daemon->config;
    char *text = NULL;
    size_t length;
    FILE *problems = open_memstream(&text, &length);

    if (!problems)
        return NULL;
    int r = daemon_read_config(daemon, problems, &files);
    /* This may load the machine's topology, which takes too long to do for anyone who asks. */
    if (r == 0 && user_is_administrator(request->asker))
        r = daemon_check_restart(daemon, &files, problems);
    fclose(problems);

    /* An error quotes its line, from a file that the asker may not be allowed to read. */
    json_t *errors = r == 0 || user_is_administrator(request->asker)
                         ? json_lines(text)
                         : json_pack("[s]", "only root sees the errors");
    free(text);
    return json_pack("{s:o, s:o, s:o, s:o}", "settings", describe_settings(&daemon->config),
                     "unset", list_unset(&daemon->config), "pending",
                     describe_pending(&daemon->config, &files), "errors", errors);
}

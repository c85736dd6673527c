#include "caild/config/config.h"

#include <string.h>

#include "caild/config/options.h"

void config_print(const struct config *config, FILE *out)
{
    const char *section = "";
    char text[CONFIG_TEXT_MAX];

    for (const struct option_spec *option = config_options; option->key; option++) {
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

    for (const struct option_spec *option = config_options; option->key; option++) {
        option_format(option, running, before);
        option_format(option, fresh, after);
        if (strcmp(before, after) == 0)
            continue;
        if (option->needs_restart)
            on_held(arg, option->key);
        else
            option_copy(option, running, fresh);
    }
}

/* The one table of settings. Parsing, printing, reloading and the manual's test all read it. */
#pragma once

#include <stddef.h>

#include "caild/config/config.h"

#define DEFAULT_CONFIG SYSCONFDIR "/cail.conf"

struct option_spec {
    const char *section, *key;
    size_t offset; /* of a uint64_t in struct config */
    struct value_type type;
    bool needs_restart;
    /* An option that has this is no value, but char[CONFIG_TEXT_MAX]. */
    int (*check_text)(const char *text, struct error *err);
    bool is_algorithm;
    uint64_t limit_bit; /* see setting_limit_bit() */
    bool may_be_auto;   /* a number, or CONFIG_AUTO */
};

/* By section; ends with a NULL key. The first call must not race with another. */
const struct option_spec *config_options(void);
extern const struct config config_defaults;

/* @err says what was expected. @config is unchanged on failure. */
int option_parse(const struct option_spec *option, const char *text, struct config *config,
                 struct error *err);

/* As option_parse() reads it. Equal values give equal text. */
void option_format(const struct option_spec *option, const struct config *config,
                   char text[CONFIG_TEXT_MAX]);

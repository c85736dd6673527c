/* The one table of settings. Parsing, printing, reloading and the manual's test all read it. */
#ifndef CAILD_OPTIONS_H
#define CAILD_OPTIONS_H

#include <stddef.h>

#include "caild/config/config.h"
#include "proto/error.h"

#define DEFAULT_CONFIG SYSCONFDIR "/cail.conf"

enum option_kind {
    OPTION_TEXT,   /* char[CONFIG_TEXT_MAX] */
    OPTION_SWITCH, /* bool */
    OPTION_CHOICE, /* the rest are uint64_t */
    OPTION_COUNT,
    OPTION_BYTES,
    OPTION_SECONDS,
    OPTION_MICROSECONDS,
};

/* A list of these ends with a NULL name. Of several names for a value, the first is printed. */
struct named_value {
    const char *name;
    uint64_t value;
};

struct option_spec {
    const char *section, *key;
    size_t offset; /* in struct config */
    enum option_kind kind;
    bool needs_restart;
    uint64_t min, max;
    const struct named_value *choices;
    int (*check_text)(const char *text, struct error *err);
    int (*check_choice)(uint64_t value, struct error *err);
};

extern const struct option_spec config_options[]; /* by section; ends with a NULL key */
extern const struct config config_defaults;

/* @err says what was expected. @config is unchanged on failure. */
int option_parse(const struct option_spec *option, const char *text, struct config *config,
                 struct error *err);

/* As option_parse() reads it. Equal values give equal text. */
void option_format(const struct option_spec *option, const struct config *config,
                   char text[CONFIG_TEXT_MAX]);

void option_copy(const struct option_spec *option, struct config *to, const struct config *from);

/* A size as cail.conf spells it. */
int parse_bytes(const char *text, uint64_t *ret_bytes);
void print_bytes(uint64_t bytes, char text[CONFIG_TEXT_MAX]);

#endif

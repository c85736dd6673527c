/* A setting's value as people type it, in cail.conf or in a CAIL_* variable. Needs only libc. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/error.h"

#define VALUE_TEXT_MAX 200

enum value_kind {
    VALUE_SWITCH,
    VALUE_CHOICE,
    VALUE_SET,   /* of choices, whose values number its bits; "all" is UINT64_MAX, and "none" 0 */
    VALUE_COUNT, /* for these two, "unlimited" is UINT64_MAX */
    VALUE_BYTES,
    VALUE_SECONDS,
    VALUE_MICROSECONDS,
};

/* A list of these ends with a NULL name. Of several names for a value, the first is printed. */
struct named_value {
    const char *name;
    uint64_t value;
};

struct value_type {
    enum value_kind kind;
    uint64_t min, max;                 /* of a number */
    const struct named_value *choices; /* of a VALUE_CHOICE or VALUE_SET */
};

/* These edit @text in place. The first drops a comment and the white space at both ends. */
char *text_tidy(char *text);
char *text_unquote(char *text); /* NULL if the closing quote is missing */

/* Takes tidy text. On failure returns -EINVAL, and @err says what was expected. */
int value_parse(const struct value_type *type, const char *text, uint64_t *ret_value,
                struct error *err);

/* As value_parse() reads it. Equal values give equal text. */
void value_format(const struct value_type *type, uint64_t value, char text[VALUE_TEXT_MAX]);

void print_bytes(uint64_t bytes, char text[VALUE_TEXT_MAX]);

/*
 * Read an environment variable. -ENOENT if it is unset or blank, -EINVAL as from value_parse().
 * Both leave *@value alone, except that a bad switch is on unless its text begins with 0.
 */
int variable_read(const char *name, const struct value_type *type, uint64_t *value,
                  struct error *err);

/* The same for a switch, in silence. */
bool variable_is_on(const char *name, bool preset);

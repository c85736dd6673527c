/* An option's value, from text and back. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "caild/config/options.h"
#include "caild/config/spelling.h"

#define UNLIMITED "unlimited"
#define POWER(bits) (UINT64_C(1) << (bits))

/* Units are listed largest first. The empty name is that of a bare number. */
static const struct named_value no_units[] = { { "", 1 }, { NULL, 0 } };

static const struct named_value byte_units[] = {
    { "TiB", POWER(40) },
    { "TB", POWER(40) },
    { "Ti", POWER(40) },
    { "T", POWER(40) },
    { "GiB", POWER(30) },
    { "GB", POWER(30) },
    { "Gi", POWER(30) },
    { "G", POWER(30) },
    { "MiB", POWER(20) },
    { "MB", POWER(20) },
    { "Mi", POWER(20) },
    { "M", POWER(20) },
    { "KiB", POWER(10) },
    { "KB", POWER(10) },
    { "Ki", POWER(10) },
    { "K", POWER(10) },
    { "", 1 },
    { "B", 1 },
    { "bytes", 1 },
    { NULL, 0 },
};

static const struct named_value second_units[] = {
    { "min", 60 }, { "", 1 }, { "s", 1 }, { "sec", 1 }, { "seconds", 1 }, { NULL, 0 },
};

/* No bare number: it could be meant in any of these. */
static const struct named_value microsecond_units[] = {
    { "s", 1000000 }, { "ms", 1000 }, { "us", 1 }, { "µs", 1 }, { NULL, 0 },
};

static const struct named_value *units_of(enum option_kind kind)
{
    switch (kind) {
    case OPTION_BYTES:
        return byte_units;
    case OPTION_SECONDS:
        return second_units;
    case OPTION_MICROSECONDS:
        return microsecond_units;
    default:
        return no_units;
    }
}

static const struct named_value *find_name(const struct named_value *list, const char *name)
{
    for (; list->name; list++)
        if (same_name(list->name, name))
            return list;
    return NULL;
}

static const struct named_value *find_value(const struct named_value *list, uint64_t value)
{
    while (list->name && list->value != value)
        list++;
    return list;
}

static int parse_number(enum option_kind kind, const char *text, uint64_t *ret_value)
{
    if (kind == OPTION_BYTES && same_name(text, UNLIMITED)) {
        *ret_value = UINT64_MAX;
        return 0;
    }
    if (!isdigit((unsigned char)*text))
        return -EINVAL;

    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    const struct named_value *unit = find_name(units_of(kind), end + strspn(end, " \t"));
    bool bare_zero = value == 0 && !*end;
    if (!bare_zero && (errno || !unit || __builtin_mul_overflow(value, unit->value, &value)))
        return -EINVAL;
    *ret_value = value;
    return 0;
}

int parse_bytes(const char *text, uint64_t *ret_bytes)
{
    return parse_number(OPTION_BYTES, text, ret_bytes);
}

static void format_number(enum option_kind kind, uint64_t value, char text[CONFIG_TEXT_MAX])
{
    const struct named_value *unit = value == 0 ? no_units : units_of(kind);
    while (value % unit->value != 0)
        unit++;
    if (value == UINT64_MAX)
        snprintf(text, CONFIG_TEXT_MAX, UNLIMITED);
    else
        snprintf(text, CONFIG_TEXT_MAX, "%" PRIu64 "%s%s", value / unit->value,
                 *unit->name ? " " : "", unit->name);
}

void print_bytes(uint64_t bytes, char text[CONFIG_TEXT_MAX])
{
    format_number(OPTION_BYTES, bytes, text);
}

static int expect_number(const struct option_spec *option, struct error *err)
{
    char min[CONFIG_TEXT_MAX], max[CONFIG_TEXT_MAX];
    format_number(option->kind, option->min, min);
    format_number(option->kind, option->max, max);

    switch (option->kind) {
    case OPTION_BYTES:
        return error_set(err, -EINVAL,
                         "expected a size of %s or more: a whole number of bytes, KiB, MiB, GiB "
                         "or TiB, or \"" UNLIMITED "\"",
                         min);
    case OPTION_SECONDS:
        return error_set(err, -EINVAL, "expected %" PRIu64 " to %" PRIu64 " seconds", option->min,
                         option->max);
    case OPTION_MICROSECONDS:
        return error_set(err, -EINVAL, "expected %s to %s, as a whole number with us, ms or s", min,
                         max);
    default:
        return error_set(err, -EINVAL, "expected a whole number from %s to %s", min, max);
    }
}

static int expect_choice(const struct option_spec *option, const char *text, struct error *err)
{
    struct suggestion suggestion = { .typed = text };
    const struct named_value *choices = option->choices;

    error_format(err, "expected one of");
    for (const struct named_value *choice = choices; choice->name; choice++) {
        if (find_value(choices, choice->value) != choice)
            continue;
        error_format(err, "%s%s %s", err->text, choice == choices ? "" : ",", choice->name);
        suggestion_offer(&suggestion, choice->name);
    }
    if (suggestion.best)
        error_format(err, "%s; did you mean \"%s\"?", err->text, suggestion.best);
    return -EINVAL;
}

static int parse_choice(const struct option_spec *option, const char *text, uint64_t *ret_value,
                        struct error *err)
{
    const struct named_value *choice = find_name(option->choices, text);
    if (!choice)
        return expect_choice(option, text, err);
    *ret_value = choice->value;
    return option->check_choice ? option->check_choice(choice->value, err) : 0;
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
    uint64_t value = 0;

    if (option->kind == OPTION_TEXT)
        return parse_text(option, text, field, err);
    if (option->choices) {
        int r = parse_choice(option, text, &value, err);
        if (r < 0)
            return r;
    } else if (parse_number(option->kind, text, &value) < 0 || value < option->min ||
               value > option->max) {
        return expect_number(option, err);
    }

    if (option->kind == OPTION_SWITCH)
        *(bool *)field = value;
    else
        *(uint64_t *)field = value;
    return 0;
}

void option_format(const struct option_spec *option, const struct config *config,
                   char text[CONFIG_TEXT_MAX])
{
    const void *field = (const char *)config + option->offset;

    if (option->kind == OPTION_TEXT) {
        memcpy(text, field, CONFIG_TEXT_MAX);
        return;
    }
    uint64_t value =
        option->kind == OPTION_SWITCH ? *(const bool *)field : *(const uint64_t *)field;
    if (option->choices)
        snprintf(text, CONFIG_TEXT_MAX, "%s", find_value(option->choices, value)->name);
    else
        format_number(option->kind, value, text);
}

void option_copy(const struct option_spec *option, struct config *to, const struct config *from)
{
    size_t bytes = sizeof(uint64_t);
    if (option->kind == OPTION_TEXT)
        bytes = CONFIG_TEXT_MAX;
    else if (option->kind == OPTION_SWITCH)
        bytes = sizeof(bool);
    memcpy((char *)to + option->offset, (const char *)from + option->offset, bytes);
}

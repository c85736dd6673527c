#include "proto/value.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/spelling.h"

#define UNLIMITED "unlimited"
#define POWER(bits) (UINT64_C(1) << (bits))
#define SEPARATORS ", \t"
#define NO_BREAK_SPACE "\xc2\xa0" /* in text that was pasted from a web page */

static const struct named_value switches[] = {
    { "on", true },      { "off", false },      { "yes", true }, { "no", false }, { "true", true },
    { "false", false },  { "1", true },         { "0", false },  { "y", true },   { "n", false },
    { "enabled", true }, { "disabled", false }, { NULL, 0 },
};

static const struct named_value whole_sets[] = { { "all", UINT64_MAX },
                                                 { "none", 0 },
                                                 { NULL, 0 } };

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

char *text_tidy(char *text)
{
    for (char *space = text; (space = strstr(space, NO_BREAK_SPACE));)
        space[0] = space[1] = ' ';

    char *end = text;
    while (*end && !(strchr("#;", *end) &&
                     (end == text || isspace((unsigned char)end[-1]) || end[-1] == ']')))
        end++;
    while (end > text && isspace((unsigned char)end[-1]))
        end--;
    *end = '\0';
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

char *text_unquote(char *text)
{
    size_t length = strlen(text);

    if (*text != '"' && *text != '\'')
        return text;
    if (length < 2 || text[length - 1] != *text)
        return NULL;
    text[length - 1] = '\0';
    return text + 1;
}

static const struct named_value *choices_of(const struct value_type *type)
{
    return type->kind == VALUE_SWITCH ? switches : type->choices;
}

static const struct named_value *units_of(enum value_kind kind)
{
    switch (kind) {
    case VALUE_BYTES:
        return byte_units;
    case VALUE_SECONDS:
        return second_units;
    case VALUE_MICROSECONDS:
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

static int parse_number(enum value_kind kind, const char *text, uint64_t *ret_value)
{
    if ((kind == VALUE_BYTES || kind == VALUE_COUNT) && same_name(text, UNLIMITED)) {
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

static void format_number(enum value_kind kind, uint64_t value, char text[VALUE_TEXT_MAX])
{
    const struct named_value *unit = value == 0 ? no_units : units_of(kind);
    while (value % unit->value != 0)
        unit++;
    if (value == UINT64_MAX)
        snprintf(text, VALUE_TEXT_MAX, UNLIMITED);
    else
        snprintf(text, VALUE_TEXT_MAX, "%" PRIu64 "%s%s", value / unit->value,
                 *unit->name ? " " : "", unit->name);
}

void print_bytes(uint64_t bytes, char text[VALUE_TEXT_MAX])
{
    format_number(VALUE_BYTES, bytes, text);
}

static int expect_number(const struct value_type *type, struct error *err)
{
    char min[VALUE_TEXT_MAX], max[VALUE_TEXT_MAX];
    format_number(type->kind, type->min, min);
    format_number(type->kind, type->max, max);

    switch (type->kind) {
    case VALUE_BYTES:
        if (type->max < UINT64_MAX)
            return error_set(err, -EINVAL, "expected a whole size from %s to %s", min, max);
        return error_set(err, -EINVAL,
                         "expected a size of %s or more: a whole number of bytes, KiB, MiB, GiB "
                         "or TiB, or \"" UNLIMITED "\"",
                         min);
    case VALUE_SECONDS:
        return error_set(err, -EINVAL, "expected %" PRIu64 " to %" PRIu64 " seconds", type->min,
                         type->max);
    case VALUE_MICROSECONDS:
        return error_set(err, -EINVAL, "expected %s to %s, as a whole number with us, ms or s", min,
                         max);
    default:
        return error_set(err, -EINVAL, "expected a whole number from %s to %s", min, max);
    }
}

static int expect_choice(const char *lead, const struct named_value *choices, const char *text,
                         struct error *err)
{
    struct suggestion suggestion = { .typed = text };

    error_format(err, "expected %s", lead);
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

static int parse_set(const struct named_value *choices, const char *text, uint64_t *ret_value,
                     struct error *err)
{
    const struct named_value *whole = find_name(whole_sets, text);
    uint64_t set = 0;

    for (size_t length; !whole && *(text += strspn(text, SEPARATORS)); text += length) {
        char name[VALUE_TEXT_MAX];
        length = strcspn(text, SEPARATORS);
        snprintf(name, sizeof(name), "%.*s", (int)length, text);

        const struct named_value *choice = find_name(choices, name);
        if (!choice)
            return expect_choice("all, none, or a list of", choices, name, err);
        set |= POWER(choice->value);
    }
    if (!whole && set == 0)
        return expect_choice("all, none, or a list of", choices, "", err);
    *ret_value = whole ? whole->value : set;
    return 0;
}

static void format_set(const struct named_value *choices, uint64_t set, char text[VALUE_TEXT_MAX])
{
    const char *whole = find_value(whole_sets, set)->name;
    size_t used = (size_t)snprintf(text, VALUE_TEXT_MAX, "%s", whole ?: "");

    for (; !whole && choices->name && used < VALUE_TEXT_MAX; choices++)
        if (set & POWER(choices->value))
            used += (size_t)snprintf(text + used, VALUE_TEXT_MAX - used, "%s%s", used ? ", " : "",
                                     choices->name);
}

int value_parse(const struct value_type *type, const char *text, uint64_t *ret_value,
                struct error *err)
{
    const struct named_value *choices = choices_of(type);
    uint64_t value;

    if (type->kind == VALUE_SET)
        return parse_set(choices, text, ret_value, err);
    if (choices) {
        const struct named_value *choice = find_name(choices, text);
        if (!choice)
            return expect_choice("one of", choices, text, err);
        value = choice->value;
    } else if (parse_number(type->kind, text, &value) < 0 || value < type->min ||
               value > type->max) {
        return expect_number(type, err);
    }
    *ret_value = value;
    return 0;
}

void value_format(const struct value_type *type, uint64_t value, char text[VALUE_TEXT_MAX])
{
    if (type->kind == VALUE_SET)
        format_set(type->choices, value, text);
    else if (choices_of(type))
        snprintf(text, VALUE_TEXT_MAX, "%s", find_value(choices_of(type), value)->name);
    else
        format_number(type->kind, value, text);
}

int variable_read(const char *name, const struct value_type *type, uint64_t *value,
                  struct error *err)
{
    const char *raw = getenv(name);
    char copy[VALUE_TEXT_MAX];

    if (!raw)
        return -ENOENT;
    if (snprintf(copy, sizeof(copy), "%s", raw) >= VALUE_TEXT_MAX)
        return error_set(err, -EINVAL, "expected at most %d bytes", VALUE_TEXT_MAX - 1);
    const char *text = text_unquote(text_tidy(copy));
    if (!text)
        return error_set(err, -EINVAL, "the closing quote is missing");

    int r = *text ? value_parse(type, text, value, err) : -ENOENT;
    if (r == -EINVAL && type->kind == VALUE_SWITCH) {
        *value = *text != '0';
        if (text[strspn(text, "0123456789")] == '\0') /* a level, as in CAIL_DEBUG=2 */
            r = 0;
    }
    return r;
}

bool variable_is_on(const char *name, bool preset)
{
    uint64_t value = preset;
    struct error ignored;

    variable_read(name, &(struct value_type){ .kind = VALUE_SWITCH }, &value, &ignored);
    return value;
}

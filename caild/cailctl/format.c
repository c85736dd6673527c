#include "caild/cailctl/format.h"

#include <pwd.h>
#include <string.h>
#include <sys/param.h>

#include "proto/error.h"

#define COLUMNS_MAX 16

struct words words(const char *format, ...)
{
    struct words result;
    va_list args;
    va_start(args, format);
    vsnprintf(result.text, sizeof(result.text), format, args);
    va_end(args);
    text_sanitize(result.text, sizeof(result.text));
    return result;
}

struct words format_count(long long count)
{
    struct words groups = { "" };
    for (; count >= 1000; count /= 1000)
        groups = words(",%03lld%s", count % 1000, groups.text);
    return words("%lld%s", count, groups.text);
}

struct words format_plural(long long count, const char *noun)
{
    return words("%s %s%s", format_count(count).text, noun, count == 1 ? "" : "s");
}

struct words format_bytes(double bytes)
{
    static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB" };
    size_t unit = 0;

    for (; bytes >= 1024 && unit + 1 < sizeof(units) / sizeof(*units); unit++)
        bytes /= 1024;
    return words("%.*f %s", unit > 0, bytes, units[unit]);
}

static struct words two_figures(double value, const char *unit)
{
    return words("%.*f %s", value < 9.95, value, unit);
}

struct words format_seconds(double seconds)
{
    long long minutes = (long long)(seconds / 60);

    if (seconds < 1e-3)
        return two_figures(seconds * 1e6, "us");
    if (seconds < 1)
        return two_figures(seconds * 1e3, "ms");
    if (minutes < 2)
        return two_figures(seconds, "s");
    if (minutes < 60)
        return words("%lld min", minutes);
    if (minutes < 24 * 60)
        return words("%lld h %lld min", minutes / 60, minutes % 60);
    return words("%lld d %lld h", minutes / (24 * 60), minutes / 60 % 24);
}

struct words format_time(time_t seconds)
{
    struct words result = { "-" };
    struct tm parts;

    if (localtime_r(&seconds, &parts))
        strftime(result.text, sizeof(result.text), "%FT%T", &parts);
    return result;
}

struct words format_user(long long uid)
{
    const struct passwd *user = getpwuid((uid_t)uid);
    return user ? words("%s", user->pw_name) : words("%lld", uid);
}

void table_add(json_t *table, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    json_array_append_new(table, json_vsprintf(format, args));
    va_end(args);
}

static int next_cell(const char **row, const char **ret_cell)
{
    size_t length = strcspn(*row, "\t");
    *ret_cell = *row;
    *row += length + ((*row)[length] == '\t');
    return (int)length;
}

static void print_row(const char *row, const char *alignment, const int *widths)
{
    for (size_t column = 0; alignment[column] && *row; column++) {
        const char *cell;
        int length = next_cell(&row, &cell);
        int width = widths[column];
        if (alignment[column] == 'l')
            width = *row ? -width : 0;
        printf("%s%*.*s", column > 0 ? "  " : "", width, length, cell);
    }
    putchar('\n');
}

void table_print(const json_t *table, const char *alignment)
{
    int widths[COLUMNS_MAX] = { 0 };
    size_t index;
    json_t *row;

    json_array_foreach(table, index, row) {
        const char *rest = json_string_value(row), *cell;
        for (size_t column = 0; column < COLUMNS_MAX; column++) {
            int length = next_cell(&rest, &cell);
            widths[column] = MAX(widths[column], length);
        }
    }
    json_array_foreach(table, index, row)
        print_row(json_string_value(row), alignment, widths);
}

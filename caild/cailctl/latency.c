#include "caild/cailctl/latency.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/param.h>

static const char bar[] = "########################################";

static double at(const json_t *array, size_t index)
{
    return json_number_value(json_array_get(array, index));
}

struct words latency_quantile(const json_t *buckets, const json_t *bounds, double quantile)
{
    double total = 0, lower = 0;

    for (size_t i = 0; i < json_array_size(buckets); i++)
        total += at(buckets, i);
    if (total == 0)
        return words("-");

    double remaining = total * quantile;
    for (size_t i = 0; i < json_array_size(bounds); i++) {
        if (remaining <= at(buckets, i))
            return format_seconds(lower + (at(bounds, i) - lower) * remaining / at(buckets, i));
        remaining -= at(buckets, i);
        lower = at(bounds, i);
    }
    return words(">%s", format_seconds(lower).text);
}

void latency_print(const json_t *buckets, const json_t *bounds)
{
    size_t first = SIZE_MAX, end = 0;
    double most = 0;

    for (size_t i = 0; i < json_array_size(buckets); i++) {
        if (at(buckets, i) > 0) {
            first = MIN(first, i);
            end = i + 1;
            most = MAX(most, at(buckets, i));
        }
    }

    json_t *table = json_array();
    for (size_t i = first; i < end; i++) {
        bool bounded = i < json_array_size(bounds);
        int length = (int)(at(buckets, i) / most * (sizeof(bar) - 2)) + (at(buckets, i) > 0);
        table_add(table, "  %s\t%s\t%s\t%.*s", bounded ? "up to" : "over",
                  format_seconds(at(bounds, bounded ? i : i - 1)).text,
                  format_count((long long)at(buckets, i)).text, length, bar);
    }
    table_print(table, "lrrl");
}

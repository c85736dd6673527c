#include "caild/cailctl/fields.h"

#include <string.h>

json_t *get(const json_t *object, const char *path)
{
    for (const char *dot; (dot = strchr(path, '.')); path = dot + 1)
        object = json_object_getn(object, path, (size_t)(dot - path));
    return json_object_get(object, path);
}

long long get_integer(const json_t *object, const char *path)
{
    return json_integer_value(get(object, path));
}

double get_number(const json_t *object, const char *path)
{
    return json_number_value(get(object, path));
}

const char *get_text(const json_t *object, const char *path)
{
    const char *text = json_string_value(get(object, path));
    return text ? text : "";
}

/* The values that all reports are made of. */
#include "caild/control/report.h"

json_t *json_text(const char *text)
{
    json_t *string = json_string(text);
    char plain[1024];

    if (string)
        return string;
    snprintf(plain, sizeof(plain), "%s", text);
    text_sanitize(plain, sizeof(plain));
    return json_string(plain);
}

json_t *json_text_or_null(const char *text)
{
    return text && *text ? json_text(text) : json_null();
}

json_t *json_lines(char *text)
{
    json_t *lines = json_array();

    for (char *rest, *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        json_array_append_new(lines, json_text(line));
    return lines;
}

json_t *json_fields(const struct field *fields, size_t count)
{
    json_t *object = json_object();

    for (size_t i = 0; i < count; i++)
        json_object_set_new(object, fields[i].key, fields[i].value);
    return object;
}

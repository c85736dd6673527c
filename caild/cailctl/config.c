/* config: the daemon's settings as a file that it would read, with comments on what waits. */
#include "caild/cailctl/format.h"
#include "caild/cailctl/query.h"

static struct words pending_value(const json_t *value)
{
    const char *text = json_string_value(value);
    return words("%s", !text ? "(not set)" : *text ? text : "(empty)");
}

static bool is_among(const char *key, const json_t *keys)
{
    json_auto_t *wanted = json_string(key);

    for (size_t i = 0; i < json_array_size(keys); i++)
        if (json_equal(json_array_get(keys, i), wanted))
            return true;
    return false;
}

static void print_settings(json_t *sections, const json_t *unset)
{
    const char *section, *key;
    json_t *settings, *value;

    json_object_foreach(sections, section, settings) {
        printf("[%s]\n", section);
        json_object_foreach(settings, key, value)
            printf("%s%s =%s%s\n", is_among(key, unset) ? "#" : "", key,
                   json_string_length(value) ? " " : "", json_string_value(value));
        putchar('\n');
    }
}

void print_config(json_t *reply)
{
    json_t *pending = get(reply, "pending"), *errors = get(reply, "errors"), *entry;
    size_t index;

    print_settings(get(reply, "settings"), get(reply, "unset"));
    json_array_foreach(pending, index, entry)
        printf("# Waits for a %s: %s from %s to %s\n", get_text(entry, "needs"),
               get_text(entry, "key"), pending_value(get(entry, "live")).text,
               pending_value(get(entry, "file")).text);
    if (json_array_size(errors) > 0)
        puts("# The files have errors, so a reload or a restart would fail:");
    else if (json_array_size(pending) == 0)
        puts("# The files hold no change.");
    json_array_foreach(errors, index, entry)
        printf("# %s\n", words("%s", json_string_value(entry)).text);
}

/* Reads cail.conf and its drop-ins, and reports every error in them. */
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <ini.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "caild/config/options.h"
#include "proto/collective.h"
#include "proto/spelling.h"

#define FILE_BYTES_MAX (1 << 20)
#define SETTING_BYTES_MAX 196 /* what fits inih's line buffer; comments do not count */
#define PATH_BYTES (PATH_MAX + NAME_MAX + 1)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct loader {
    struct config config;
    FILE *problems; /* or NULL */
    bool failed;

    char path[PATH_BYTES];
    unsigned line;       /* 0 for the file as a whole */
    const char *section; /* NULL before the first header, and after a bad one */
    bool seen_header;
};

__attribute__((format(printf, 2, 3))) static void complain(struct loader *loader,
                                                           const char *format, ...)
{
    char what[1024], place[16] = "", line[PATH_BYTES + sizeof(place) + sizeof(what) + 2];
    va_list args;

    va_start(args, format);
    vsnprintf(what, sizeof(what), format, args);
    va_end(args);
    if (loader->line > 0)
        snprintf(place, sizeof(place), ":%u", loader->line);
    snprintf(line, sizeof(line), "%s%s: %s", loader->path, place, what);
    text_sanitize(line, sizeof(line));
    if (loader->problems)
        fprintf(loader->problems, "%s\n", line);
    loader->failed = true;
}

static void enter_section(struct loader *loader, const char *header)
{
    char copy[SETTING_BYTES_MAX + 1];
    snprintf(copy, sizeof(copy), "%s", header);
    struct suggestion suggestion = { .typed = text_tidy(copy) };

    for (const struct option_spec *option = config_options(); option->key; option++)
        suggestion_offer(&suggestion, option->section);

    if (!suggestion.best)
        complain(loader, "unknown section [%s]; expected [daemon], [network], [tuning] or [limits]",
                 header);
    else if (suggestion.distance > 0)
        complain(loader, "unknown section [%s]; did you mean [%s]?", header, suggestion.best);
    loader->section = suggestion.best;
}

/* A key in the wrong section is reported and still returned, so that its value is checked too. */
static const struct option_spec *find_option(struct loader *loader, const char *key)
{
    struct suggestion suggestion = { .typed = key };
    const struct option_spec *meant = NULL;

    for (const struct option_spec *option = config_options(); option->key; option++) {
        suggestion_offer(&suggestion, option->key);
        if (suggestion.best == option->key)
            meant = option;
    }

    const char *section = loader->section ? loader->section : "";
    char where[32] = "";
    if (loader->section)
        snprintf(where, sizeof(where), " in [%s]", section);

    if (!meant)
        complain(loader, "unknown key \"%s\"%s; see cail.conf(5)", key, where);
    else if (suggestion.distance > 0 && same_name(meant->section, section))
        complain(loader, "unknown key \"%s\"%s; did you mean \"%s\"?", key, where, meant->key);
    else if (suggestion.distance > 0)
        complain(loader, "unknown key \"%s\"%s; did you mean \"%s\" in [%s]?", key, where,
                 meant->key, meant->section);
    else if (!same_name(meant->section, section) && (loader->section || !loader->seen_header))
        complain(loader, "\"%s\" belongs in [%s]; move it below that header", key, meant->section);
    return suggestion.distance == 0 ? meant : NULL;
}

static void set_option(struct loader *loader, const char *key, const char *value)
{
    const struct option_spec *option = find_option(loader, key);
    char copy[SETTING_BYTES_MAX + 1];
    struct error err;

    if (!option)
        return;
    snprintf(copy, sizeof(copy), "%s", value);
    const char *text = text_unquote(copy);
    if (!text)
        complain(loader, "%s = %s: the closing quote is missing", option->key, value);
    else if (option_parse(option, text, &loader->config, &err) < 0)
        complain(loader, "%s = \"%s\": %s", option->key, text, err.text);
    else
        loader->config.tuning.set_limits |= option->limit_bit;
}

static int on_entry(void *loader, const char *section, const char *key, const char *value)
{
    if (*section)
        enter_section(loader, section);
    else
        set_option(loader, key, value);
    return 1;
}

/*
 * inih gets one line at a time, as it reports only a file's first error. It names a section only
 * along with an entry, so a header is followed by an empty one.
 */
static void load_line(struct loader *loader, char *line)
{
    char snippet[SETTING_BYTES_MAX + sizeof("\n=")];

    line = text_tidy(line);
    size_t length = strlen(line);
    bool header = *line == '[';
    if (header) {
        loader->seen_header = true;
        loader->section = NULL;
    }

    if (length > SETTING_BYTES_MAX) {
        complain(loader, "this setting has %zu bytes and the limit is %d; shorten it", length,
                 SETTING_BYTES_MAX);
    } else if (header && (length < 3 || strchr(line, ']') != line + length - 1)) {
        complain(loader, "cannot read \"%s\"; expected [SECTION] on a line of its own", line);
    } else {
        snprintf(snippet, sizeof(snippet), "%.*s%s", SETTING_BYTES_MAX, line, header ? "\n=" : "");
        if (ini_parse_string(snippet, on_entry, loader) != 0)
            complain(loader, "cannot read \"%s\"; expected KEY = VALUE, [SECTION] or # COMMENT",
                     line);
    }
}

static void load_text(struct loader *loader, char *text)
{
    if (starts_with(text, BYTE_ORDER_MARK))
        text += strlen(BYTE_ORDER_MARK);

    while (*text) {
        char *line = text;
        char *end = line + strcspn(line, "\r\n");
        text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        loader->line++;
        load_line(loader, line);
    }
}

static void start_file(struct loader *loader, const char *path)
{
    snprintf(loader->path, sizeof(loader->path), "%s", path);
    loader->line = 0;
    loader->section = NULL;
    loader->seen_header = false;
}

static void load_file(struct loader *loader, const char *path)
{
    char *text = calloc(1, FILE_BYTES_MAX + 1);
    FILE *file = text ? fopen(path, "re") : NULL;
    size_t bytes = file ? fread(text, 1, FILE_BYTES_MAX + 1, file) : 0;

    start_file(loader, path);
    if (!file || ferror(file))
        complain(loader, "cannot read this file: %m; check its name and permissions");
    else if (bytes > FILE_BYTES_MAX)
        complain(loader, "this file is over the limit of 1 MiB; is it a configuration file?");
    else if (strlen(text) < bytes)
        complain(loader, "this file holds zero bytes, as UTF-16 does; save it as UTF-8");
    else
        load_text(loader, text);

    if (file)
        fclose(file);
    free(text);
}

static int is_drop_in(const struct dirent *entry)
{
    return fnmatch("*.conf", entry->d_name, FNM_PERIOD) == 0;
}

static void load_drop_ins(struct loader *loader, const char *path)
{
    char folder[PATH_MAX], file[PATH_BYTES];
    struct dirent **entries;

    snprintf(folder, sizeof(folder), "%s.d", path);
    int count = scandir(folder, &entries, is_drop_in, alphasort);
    if (count < 0) {
        start_file(loader, folder);
        if (errno != ENOENT)
            complain(loader, "cannot list this folder: %m; check its permissions");
        return;
    }
    for (int i = 0; i < count; i++) {
        snprintf(file, sizeof(file), "%s/%s", folder, entries[i]->d_name);
        load_file(loader, file);
        free(entries[i]);
    }
    free(entries);
}

/* In 0.1.0 allreduce_min was the only minimum, and a site may have raised it for its network. */
static void extend_allreduce_min(struct config *config)
{
    const uint64_t bit = setting_limit_bit(&collectives[CAIL_ALLREDUCE], SETTING_NETWORK_MIN);
    struct cail_tuning *tuning = &config->tuning;

    if (config->allreduce_min_spans_nodes && !(tuning->set_limits & bit) &&
        tuning->allreduce_min > config_defaults.tuning.allreduce_min) {
        tuning->allreduce_network_min = tuning->allreduce_min;
        tuning->set_limits |= bit;
    }
}

static struct loader load(const char *path, FILE *problems)
{
    struct loader loader = { .config = config_defaults, .problems = problems };
    const char *file = path ? path : DEFAULT_CONFIG;

    if (path || access(file, F_OK) == 0 || errno != ENOENT)
        load_file(&loader, file);
    load_drop_ins(&loader, file);
    extend_allreduce_min(&loader.config);
    return loader;
}

int config_load(const char *path, FILE *problems, struct config *ret_config)
{
    struct loader loader = load(path, problems);

    if (!loader.failed)
        *ret_config = loader.config;
    return loader.failed ? -EINVAL : 0;
}

void config_load_leniently(const char *path, struct config *ret_config)
{
    *ret_config = load(path, NULL).config;
}

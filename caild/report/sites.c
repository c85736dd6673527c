/* Names for call sites, from the symbols and line tables of the program's files. */
#include <elfutils/libdwfl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "caild/cailctl/format.h"
#include "caild/report/report.h"

char *__cxa_demangle(const char *name, char *buffer, size_t *length, int *status);

static void set_text(json_t *entry, const char *key, const char *text)
{
    json_object_set_new(entry, key, json_string(words("%s", text).text));
}

static void set_function(json_t *entry, const char *symbol)
{
    char *readable =
        strncmp(symbol, "_Z", 2) == 0 ? __cxa_demangle(symbol, NULL, NULL, NULL) : NULL;

    set_text(entry, "function", readable ?: symbol);
    free(readable);
}

static void look_up(Dwfl_Module *module, Dwarf_Addr address, json_t *entry)
{
    GElf_Off offset;
    GElf_Sym symbol;
    int number;

    const char *name = dwfl_module_addrinfo(module, address, &offset, &symbol, NULL, NULL, NULL);
    if (name && offset < symbol.st_size)
        set_function(entry, name);

    Dwfl_Line *line = dwfl_module_getsrc(module, address);
    const char *file = line ? dwfl_lineinfo(line, NULL, &number, NULL, NULL, NULL) : NULL;
    if (file) {
        set_text(entry, "file", file);
        json_object_set_new(entry, "line", json_integer(number));
    }
}

void site_describe(const struct profile_key *key, json_t *entry)
{
    static const Dwfl_Callbacks callbacks = { .find_debuginfo = dwfl_standard_find_debuginfo };

    if (!*key->site)
        return;
    if (key->site_is_text) {
        set_text(entry, "function", key->site);
        return;
    }
    set_text(entry, "object", words("%s+%#" PRIx64, basename(key->site), key->address).text);

    Dwfl *session = dwfl_begin(&callbacks);
    Dwfl_Module *module = session ? dwfl_report_elf(session, "", key->site, -1, 0, true) : NULL;
    /* A return address is that of the instruction after the call. */
    if (module && dwfl_report_end(session, NULL, NULL) == 0)
        look_up(module, key->address - 1, entry);
    dwfl_end(session);
}

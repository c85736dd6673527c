#include "caild/cailctl/format.h"
#include "caild/cailctl/query.h"

static struct words last_contact(const json_t *seconds)
{
    if (!json_is_number(seconds))
        return words("never");
    return words("%s ago", format_seconds(json_number_value(seconds)).text);
}

static void print_peers(json_t *reply)
{
    json_t *peers = get(reply, "peers"), *peer;
    size_t index;

    if (json_array_size(peers) == 0) {
        puts("No peers: a link is made when a job crosses nodes");
        return;
    }
    json_t *table = json_array();
    table_add(table, "HOST\tADDRESS\tTRANSPORT\tSTATE\tCONTACT\tSENT\tRECEIVED\tLAST ERROR");
    json_array_foreach(peers, index, peer) {
        const char *error = get_text(peer, "last_error");
        table_add(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s", words("%s", get_text(peer, "host")).text,
                  get_text(peer, "address"), get_text(peer, "transport"), get_text(peer, "state"),
                  last_contact(get(peer, "last_contact_seconds")).text,
                  format_bytes(get_number(peer, "bytes_sent")).text,
                  format_bytes(get_number(peer, "bytes_received")).text,
                  words("%s", *error ? error : "-").text);
    }
    table_print(table, "llllrrrl");
}

int command_peers(const struct arguments *arguments)
{
    return query_and_show(arguments, "peers", print_peers);
}

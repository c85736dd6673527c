/* Asking the daemon. */
#pragma once

#include "caild/cailctl/cailctl.h"
#include "caild/cailctl/fields.h"
#include "proto/error.h"

/* Send @command, and replace *@reply, with NULL if there is none. @err names the socket. */
int daemon_ask(const char *socket_path, const char *command, uint64_t timeout_ns, json_t **reply,
               struct error *err);

/* The same, but reports a failure, with the problems that its reply lists, and returns an exit
 * code. */
int query(const struct arguments *arguments, const char *command, json_t **reply);

/* Print @reply as JSON if that was asked for, else with @print. */
void show(const struct arguments *arguments, json_t *reply, void (*print)(json_t *reply));

int query_and_show(const struct arguments *arguments, const char *command,
                   void (*print)(json_t *reply));

/* The whole of the file behind @fd, or NULL. */
json_t *read_json(int fd);

void sleep_ns(uint64_t ns);

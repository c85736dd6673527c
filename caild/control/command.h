/* cailctl's requests. */
#ifndef CAILD_COMMAND_H
#define CAILD_COMMAND_H

#include "caild/control/client.h"

/* Always replies. */
void command_run(struct client *client, const char *name);

#endif

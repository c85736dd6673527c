/* The sizes that a communicator offloads. Only blocking calls change them. */
#pragma once

#include "shim/mpi/comm.h"

/* Work them out from the settings that the ranks have agreed on, and from the group. */
void ranges_set(struct comm *comm);

bool ranges_cover_any_size(const struct comm *comm);

/* What stands in for a function of MPI 4 where the program's MPI lacks it. */
#pragma once

#include "shim/intercepted.h"

/*
 * A program that probes for a function, by dlsym() or a weak reference, finds the front's whatever
 * its MPI. These need no module. Where an entry is NULL, the module's binding stands in.
 */
extern void *const substitutes[MPI_FUNCTION_COUNT];

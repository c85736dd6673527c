/* The functions that libcail.so exports. */
#pragma once

#include "shim/module.h"

/* A handle is an int in some MPIs and a pointer in others. A whole register carries either. */
typedef void *MPI_Comm, *MPI_Datatype, *MPI_Group, *MPI_Info, *MPI_Op, *MPI_Request;
typedef intptr_t MPI_Aint;
typedef int64_t MPI_Count;
typedef void MPI_Status;

/* Not MPI_SUCCESS, in any MPI. */
#define FAILURE 1

#define DECLARE_EXPORTS(form, name, suffix, handler, ...)                                          \
    EXPORT int MPI_##name##suffix(PARAMETERS(__VA_ARGS__));                                        \
    EXPORT int PMPI_##name##suffix(PARAMETERS(__VA_ARGS__));
INTERCEPTED(DECLARE_EXPORTS)

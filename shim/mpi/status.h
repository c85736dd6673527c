/* MPI_Request_get_status and its forms for arrays, which ask about requests and complete none. */
#pragma once

#include <mpi.h>

int status_get(MPI_Request request, int *ret_complete, MPI_Status *ret_status);

/*
 * These stand in for MPI's where it lacks them. They cannot tell an inactive persistent request of
 * MPI's own from a complete one.
 */
int status_get_any(int count, const MPI_Request *requests, int *ret_index, int *ret_complete,
                   MPI_Status *ret_status);
int status_get_all(int count, const MPI_Request *requests, int *ret_complete,
                   MPI_Status *ret_statuses);
int status_get_some(int count, const MPI_Request *requests, int *ret_count, int *ret_indices,
                    MPI_Status *ret_statuses);

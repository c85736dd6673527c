/* What the scenarios of the MPI program `job` share. Any failure aborts the job. */
#pragma once

#include <cuda.h>
#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tests/mpi_functions.h"

#define LENGTH(array) (sizeof(array) / sizeof(*(array)))
#define CU(call) check_cuda(call, #call)

extern int rank, ranks;

void check_cuda(CUresult result, const char *what);
void require(bool holds, const char *format, ...) __attribute__((format(printf, 2, 3)));
void *host_alloc(size_t bytes);

/* ---- job_memory.c ---- */

enum kind {
    KIND_HOST,
    KIND_SHARED, /* MPI_Alloc_mem */
    KIND_PINNED,
    KIND_DEVICE,
    KIND_MANAGED,
    KIND_POOL,
    KIND_VMM,
    KIND_COUNT
};

struct buffer {
    enum kind kind;
    char *data;
    size_t bytes;
};

struct buffer buffer_new(enum kind kind, size_t bytes);
void buffer_free(struct buffer *buffer);
/* Between any kinds of memory. The data has landed on return. */
void copy(void *to, const void *from, size_t bytes);
void require_bytes(const void *memory, const void *expected, size_t bytes, const char *what);

/* ---- job_calls.c: collectives on unsigned ints that vary by rank, index and call ---- */

struct gpu_case {
    enum cail_collective collective; /* unset: an allreduce */
    bool in_place;                   /* ignored if the collective has no such form */
    enum kind send_kind, recv_kind;
    size_t count; /* of the largest block */
    bool uneven;  /* as @in_place */
    MPI_Op op;    /* one that adds; unset means MPI_SUM */

    /* Set by call_prepare(). */
    struct oracle oracle;     /* the ranks take turns as its root */
    struct buffer send, recv; /* zero if this rank does not use it */
    struct mpi_tables tables;
};

/* The collectives that this rank has made through the functions below. */
extern unsigned calls_made;

void allreduce(const void *send, void *recv, size_t count, MPI_Datatype type, MPI_Op op);
void alltoall(const void *send, int send_count, MPI_Datatype send_type, void *recv, int recv_count,
              MPI_Datatype recv_type);

void call_prepare(struct gpu_case *call);
/* Blocks if @ret_request is NULL. */
void call_start(struct gpu_case *call, MPI_Comm comm, MPI_Request *ret_request);
/* Checks the result and that the input is intact, and frees the buffers. */
void call_finish(struct gpu_case *call);
/* All three, blocking. */
void call_run(struct gpu_case call);

/* ---- job_pitfalls.c: faults known from other libraries ---- */

void shorts_wrap(void);
void unsigned_minimum(void);
void same_bits(void);
void ordered_sum(void);
void odd_blocks_in_place(void);
void derived_types(void);
void broadcasts(void);
void interior_pointers(void);
void unsynchronised_writes(void);
void reallocation(void);
void after_declines(void);

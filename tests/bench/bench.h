/* cail-bench: what its files share. */
#pragma once

#include <jansson.h>
#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/collective.h"
#include "proto/error.h"

/* Up to here every sum of the test data is exact in a float. */
#define RANKS_MAX 4096
/* Processors confuse addresses that are a multiple of this apart, so offsets within it matter. */
#define OFFSET_SPAN 4096
#define OFFSETS_MAX 64
#define BUCKETS_MAX 256

/* A row of the table of collectives, or one of these. */
enum work {
    WORK_REDUCE_SCATTERV = CAIL_COLLECTIVE_COUNT, /* the reduce-scatter with uneven blocks */
    WORK_COPY,                                    /* within each rank */
    WORK_COUNT
};

enum buffers {
    BUFFERS_HOST,
    BUFFERS_SHARED,
    BUFFERS_DEVICE,
    BUFFERS_COUNT
};

enum side {
    SIDE_CAIL,
    SIDE_NATIVE,
    SIDE_COUNT
};

enum format {
    FORMAT_TABLE,
    FORMAT_CSV,
    FORMAT_JSON,
    FORMAT_COUNT
};

/* ---- works.c ---- */

const struct collective *work_row(enum work work); /* NULL for a copy */
const char *work_name(enum work work);
bool work_has_data(enum work work);
bool work_is_uneven(enum work work);

/* How many floats go from one rank to another, if blocks have @mean on average. */
size_t work_block(enum work work, size_t mean, int ranks, int from, int to);

/* ---- options.c ---- */

extern const char *const buffers_names[BUFFERS_COUNT];
extern const char *const side_names[SIDE_COUNT];

/* How far past a multiple of OFFSET_SPAN the buffers begin. */
struct offsets {
    size_t send, recv;
};

struct options {
    bool works[WORK_COUNT];
    bool any_collective;
    bool sides[SIDE_COUNT];
    enum buffers buffers;
    enum format format;
    bool overlap;
    bool one_clock;
    bool nccl; /* is the native side */
    size_t min_bytes, max_bytes, factor;
    size_t min_rounds, max_rounds;
    size_t link_rounds; /* 0 without --links */
    size_t buckets;     /* 0 without --train */
    double seconds;
    double compute_seconds; /* 0 for a multiple of the call's own time */
    struct offsets offsets[OFFSETS_MAX];
    size_t offsets_count; /* 0 leaves the buffers where they were allocated */
};

/* Exits after --help and --version. */
int options_parse(int argc, char **argv, struct options *ret_options, struct error *err);

/* ---- host.c and device.c ---- */

/* Element i is ((i * PATTERN_STEP + salt) >> shift) * scale + offset, in 32-bit arithmetic. */
#define PATTERN_STEP 2654435761U
struct pattern {
    uint32_t salt, shift, scale, offset;
};

/* The runs of floats that fill a buffer, one after another, each with a pattern of its own. */
struct block_list {
    size_t number;
    int *counts, *at;
    struct pattern *patterns;
};

/* All calls block. */
struct memory {
    float *(*alloc)(size_t bytes); /* NULL if there is none */
    void (*free)(float *data);
    void (*fill)(float *data, const struct block_list *blocks);
    bool (*matches)(const float *data, const struct block_list *blocks);
    void (*copy)(void *to, const void *from, size_t bytes);
};

extern const struct memory host_memory, shared_memory, device_memory, api_memory;

/* Before MPI_Init. */
int device_open(struct error *err);

/* ---- calls.c ---- */

struct operands {
    float *send, *recv; /* NULL if this rank has no use for it */
    int count, root;    /* floats in a mean block */
    struct block_list input, output;
};

struct mpi_call {
    /* @request is NULL for the blocking form. */
    int (*invoke)(void *function, const struct operands *operands, MPI_Request *request);
    void *function;
    __typeof__(MPI_Wait) *wait;
};

bool mpi_call_exists(enum work work);
struct mpi_call mpi_call_find(enum work work, enum side side, bool nonblocking);

/* ---- measure.c ---- */

struct bench {
    struct options options;
    MPI_Comm comm;
    int rank, ranks;          /* in it */
    struct cail_group *group; /* if set, CAIL's side calls the C API and not MPI */
    const struct memory *memory;
    float *send_area, *recv_area; /* as allocated */
    float *send, *recv;
    float *staging; /* twice the largest size, if native MPI cannot take the buffers */
    struct block_list input, output; /* with room for one a rank */
    double *samples;                 /* SAMPLE_SERIES * max_rounds */
    uint32_t calls;                  /* so far, which makes each call's data differ */
};

#define SAMPLE_SERIES ((size_t)2 * SIDE_COUNT + 1)

/* A value that was not measured is NAN. */
struct result {
    enum work work;
    size_t bytes;
    size_t rounds;
    double seconds[SIDE_COUNT];
    double hidden[SIDE_COUNT]; /* the share of a call that computation hid */
    double offloaded;          /* 1 or 0 */
    double daemon_cores;     /* the processor time of rank 0's daemon, over the time that passed */
    double blocking_seconds; /* with --overlap: CAIL's blocking form of the call */
};

/* Keep this thread's processor busy. */
void compute(double seconds);

/* Sorts @values. */
double median(double *values, size_t count);

/* Collective. All ranks take the outcome and the message of the lowest rank that failed. */
int agree(const struct bench *bench, int r, struct error *err);

/* The size nearest to @bytes a rank that @work can have. */
size_t measure_size(const struct bench *bench, enum work work, size_t bytes);

/* Collective. Fails on all ranks if any had a wrong result, or its group stopped. */
int measure(struct bench *bench, enum work work, size_t bytes, struct result *ret_result,
            struct error *err);

/* ---- training.c ---- */

/* As measure(), for whole steps of data-parallel training with buckets of @bytes. */
int training_measure(struct bench *bench, size_t bytes, struct result *ret_result,
                     struct error *err);

/* ---- nccl.c ---- */

int nccl_load(struct error *err);
void nccl_connect(const struct bench *bench); /* collective */
void nccl_disconnect(void);

/* Waits for the result. NCCL's errors abort the job. */
void nccl_call(const struct bench *bench, enum work work, const struct operands *operands);

/* ---- links.c ---- */

/* Collective. Prints each node, and each link's speed or error, as JSON. */
void links_test(struct bench *bench);

/* ---- offload.c ---- */

bool shim_is_loaded(void);

/* The reply to one of cailctl's queries. */
int daemon_report(const char *command, json_t **ret_report, struct error *err);

/* Of all its threads since it started, or NAN. */
double daemon_processor_seconds(void);

/* The daemon's count of offloaded @work calls. */
int offloaded_calls(enum work work, bool nonblocking, uint64_t *ret_calls, struct error *err);

/* ---- report.c, on rank 0 ---- */

void report_begin(const struct bench *bench);
void report_progress(enum work work, size_t bytes);
void report_result(const struct bench *bench, const struct result *result);
void report_end(const struct bench *bench);
void report_json(const json_t *report);

/* NCCL as the native side, loaded at run time. MPI only starts it and lines the ranks up. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "tests/bench/bench.h"
#include "tests/bench/driver.h"
#include "tests/native.h"

#define NCCL_FLOAT 7
#define NCCL_SUM 0

struct unique_id {
    char bytes[128];
};

typedef int move_function(const void *send, void *recv, size_t count, int type, void *comm,
                          void *stream);
/* @argument is a reduction's operation, or else the root. */
typedef int rooted_function(const void *send, void *recv, size_t count, int type, int argument,
                            void *comm, void *stream);
typedef int pair_function(void *data, size_t count, int type, int peer, void *comm, void *stream);

/* Each returns an ncclResult_t. */
static struct {
    const char *(*error_text)(int result);
    int (*get_unique_id)(struct unique_id *ret_id);
    int (*comm_init)(void **ret_comm, int ranks, struct unique_id id, int rank);
    int (*comm_destroy)(void *comm);
    int (*group_start)(void), (*group_end)(void);
    int (*reduce)(const void *send, void *recv, size_t count, int type, int op, int root,
                  void *comm, void *stream);
    move_function *alltoall, *allgather;
    rooted_function *allreduce, *reduce_scatter, *bcast, *gather, *scatter;
    pair_function *send, *recv;
} nccl;

static const struct {
    const char *name;
    void *slot;
} symbols[] = {
    { "ncclGetErrorString", &nccl.error_text },
    { "ncclGetUniqueId", &nccl.get_unique_id },
    { "ncclCommInitRank", &nccl.comm_init },
    { "ncclCommDestroy", &nccl.comm_destroy },
    { "ncclGroupStart", &nccl.group_start },
    { "ncclGroupEnd", &nccl.group_end },
    { "ncclReduce", &nccl.reduce },
    { "ncclAlltoAll", &nccl.alltoall },
    { "ncclAllGather", &nccl.allgather },
    { "ncclAllReduce", &nccl.allreduce },
    { "ncclReduceScatter", &nccl.reduce_scatter },
    { "ncclBroadcast", &nccl.bcast },
    { "ncclGather", &nccl.gather },
    { "ncclScatter", &nccl.scatter },
    { "ncclSend", &nccl.send },
    { "ncclRecv", &nccl.recv },
};

static void *comm;

/* The other ranks may be waiting inside NCCL, where only an abort reaches them. */
static void check(int result)
{
    if (result == 0)
        return;
    fprintf(stderr, "cail-bench: NCCL failed: %s; NCCL_DEBUG=WARN says more\n",
            nccl.error_text(result));
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

int nccl_load(struct error *err)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    if (!library)
        return error_set(err, -ENOENT, "--nccl needs NCCL: %s", dlerror());

    for (size_t i = 0; i < sizeof(symbols) / sizeof(symbols[0]); i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function)
            return error_set(err, -ENOSYS, "this NCCL is too old: it lacks %s", symbols[i].name);
        memcpy(symbols[i].slot, &function, sizeof(function));
    }
    return 0;
}

void nccl_connect(const struct bench *bench)
{
    struct unique_id id = { "" };

    if (bench->rank == 0)
        check(nccl.get_unique_id(&id));
    NATIVE(Bcast)(&id, sizeof(id), MPI_BYTE, 0, bench->comm);
    check(nccl.comm_init(&comm, bench->ranks, id, bench->rank));
}

void nccl_disconnect(void)
{
    if (comm)
        check(nccl.comm_destroy(comm));
}

/* NCCL has no calls for uneven blocks. A group of calls, one for each rank, runs as one. */
static void queue_uneven(enum work work, const struct operands *o, int ranks)
{
    check(nccl.group_start());
    for (int peer = 0; peer < ranks; peer++) {
        const struct block_list *in = &o->input, *out = &o->output;

        if (work == (enum work)CAIL_ALLGATHERV) {
            check(nccl.bcast(o->send, o->recv + out->at[peer], (size_t)out->counts[peer],
                             NCCL_FLOAT, peer, comm, NULL));
        } else if (work == WORK_REDUCE_SCATTERV) {
            check(nccl.reduce(o->send + in->at[peer], o->recv, (size_t)in->counts[peer], NCCL_FLOAT,
                              NCCL_SUM, peer, comm, NULL));
        } else {
            check(nccl.send(o->send + in->at[peer], (size_t)in->counts[peer], NCCL_FLOAT, peer,
                            comm, NULL));
            check(nccl.recv(o->recv + out->at[peer], (size_t)out->counts[peer], NCCL_FLOAT, peer,
                            comm, NULL));
        }
    }
    check(nccl.group_end());
}

static int queue(enum cail_collective collective, const struct operands *o)
{
    size_t count = (size_t)o->count;
    float *either = o->send ? o->send : o->recv;

    switch (collective) {
    case CAIL_ALLTOALL:
        return nccl.alltoall(o->send, o->recv, count, NCCL_FLOAT, comm, NULL);
    case CAIL_BCAST:
        return nccl.bcast(either, either, count, NCCL_FLOAT, o->root, comm, NULL);
    case CAIL_REDUCE:
        return nccl.reduce(o->send, o->recv, count, NCCL_FLOAT, NCCL_SUM, o->root, comm, NULL);
    case CAIL_ALLGATHER:
        return nccl.allgather(o->send, o->recv, count, NCCL_FLOAT, comm, NULL);
    case CAIL_REDUCE_SCATTER:
        return nccl.reduce_scatter(o->send, o->recv, count, NCCL_FLOAT, NCCL_SUM, comm, NULL);
    case CAIL_GATHER:
        return nccl.gather(o->send, o->recv, count, NCCL_FLOAT, o->root, comm, NULL);
    case CAIL_SCATTER:
        return nccl.scatter(o->send, o->recv, count, NCCL_FLOAT, o->root, comm, NULL);
    default:
        return nccl.allreduce(o->send, o->recv, count, NCCL_FLOAT, NCCL_SUM, comm, NULL);
    }
}

void nccl_call(const struct bench *bench, enum work work, const struct operands *operands)
{
    if (work_is_uneven(work))
        queue_uneven(work, operands, bench->ranks);
    else
        check(queue((enum cail_collective)work, operands));
    driver_check(driver.synchronize(), "run NCCL's kernel");
}

/*
 * The client API of CAIL, the collective offload service. See cail(7) and libcail-client(3).
 *
 * Functions return 0 or a negative errno value, leave their outputs alone on failure, and
 * describe the failure in cail_last_failure(). Any thread may use a client; a group and its
 * requests take one thread at a time. A forked child may use none of its parent's objects.
 */
#ifndef CAIL_H
#define CAIL_H

#include <stdbool.h>
#include <stddef.h>

#include "cail-types.h"

#ifdef __cplusplus
extern "C" {
#endif

struct cail_client;
struct cail_formation;
struct cail_group;
struct cail_queued;
struct cail_request;

struct cail_failure {
    char message[256]; /* the cause and, where there is one, the remedy */

    /* The rest describes a collective that returned -ECANCELED. */
    enum cail_cause cause;
    /* This many leading bytes of the result (of every block of it) are in the receive
     * buffer. Whole elements, and the same on all ranks of a node. */
    size_t finished_bytes;
    /* The call was in place, and input past @finished_bytes has been overwritten. */
    bool input_lost;
    /* A frozen daemon may still write the receive buffer: the process should abort. */
    bool buffer_unsafe;
};

/* The calling thread's latest failure. Never NULL. */
const struct cail_failure *cail_last_failure(void);

/*
 * Connect to the daemon at @socket_path; NULL means $CAIL_SOCKET, else /run/cail/cail.sock.
 * Waits at most two seconds for its answer.
 *   -ENOENT, -ECONNREFUSED, -ETIMEDOUT  no daemon answers
 *   -EPROTO     it speaks another version
 *   -ESHUTDOWN  it is draining
 *   -EDQUOT     a limit for this user is reached
 */
int cail_connect(const char *socket_path, struct cail_client **ret_client);

/*
 * The same for NULL; but if no daemon listens there, use the user's own and start it if need be, as
 * cailrun(1) does. It exits ten seconds after its last client. -EPERM if the site forbids that.
 */
int cail_connect_or_start(struct cail_client **ret_client);

/* Release @client. Its groups stay valid; the connection closes with the last. Takes NULL. */
void cail_disconnect(struct cail_client *client);

/* False once the daemon has died or frozen. That is final: connect again. */
bool cail_connected(struct cail_client *client);

/* Like cail_site_tuning(), for a struct of @size bytes: it grows between releases. */
void cail_site_tuning_sized(const struct cail_client *client, struct cail_tuning *ret_tuning,
                            size_t size);

/* The site's thresholds and algorithms, from the daemon's configuration. */
#define cail_site_tuning cail_site_tuning_as_compiled
static __inline__ void cail_site_tuning(const struct cail_client *client,
                                        struct cail_tuning *ret_tuning)
{
    cail_site_tuning_sized(client, ret_tuning, sizeof(*ret_tuning));
}

/*
 * Page-aligned host memory that collectives use in place. Needs no connection, outlives any,
 * is committed when touched, and is shared with forked children. -ENOMEM past 16 GiB a process.
 */
int cail_mem_alloc(size_t bytes, void **ret_memory);

/* -EINVAL if @memory did not come from cail_mem_alloc(). A parent's block stays allocated. */
int cail_mem_free(void *memory);

struct cail_group_spec {
    int rank, size;
    /* Gather @bytes from every rank into @all, in rank order. Returns 0, or a negative errno
     * value; after -EINPROGRESS it is called again with the same arguments. Used only while the
     * group is being formed. */
    int (*allgather)(const void *mine, void *all, size_t bytes, void *arg);
    /* Optional. Called every few microseconds, later every millisecond, while a call waits. */
    void (*idle)(void *arg);
    void *arg;
    /* The same on all ranks. NULL takes the site's values from rank 0's daemon. */
    const struct cail_tuning *tuning;
};

/*
 * Form a group. Collective and blocking. All ranks succeed, or all fail with the error and
 * message of the lowest rank that had one. A rank without a daemon takes part with a NULL
 * @client, straight after the cail_connect() that failed, whose message it passes on.
 *   -ENOTCONN      a rank has no daemon
 *   -EHOSTUNREACH  two daemons cannot reach or do not trust each other
 *   -ESHUTDOWN, -EDQUOT  as for cail_connect()
 *   -E2BIG         more than 262144 ranks, 4096 nodes or 1024 ranks on a node
 */
int cail_group_create(struct cail_client *client, const struct cail_group_spec *spec,
                      struct cail_group **ret_group);

/*
 * The same for ranks that have no allgather. They meet at @name, of up to 63 bytes, and take the
 * site's tuning. A plain name serves one user's processes on one machine. With NAME@HOST:PORT, rank
 * 0 listens on that address of its own, and admits whoever knows NAME.
 *   -ETIMEDOUT   a rank has not come within @timeout_ms
 *   -EADDRINUSE  on rank 0: another group is forming there
 *   -EINVAL      ranks disagree on @size, or two have the same @rank
 * Ranks that have already met rank 0 then get -ECONNRESET.
 */
int cail_group_join(struct cail_client *client, const char *name, int rank, int size,
                    unsigned timeout_ms, struct cail_group **ret_group);

/*
 * Stop @group, with CAIL_CAUSE_TIMEOUT, if this rank waits this long without progress. 0, the
 * default, is for ever. Any thread may call this at any time, as to end a wait. A late rank may
 * still write the buffers of the call if they are from cail_mem_alloc().
 */
void cail_group_set_timeout(struct cail_group *group, uint64_t milliseconds);

/* Not collective. The group's requests must have been released. Takes NULL. */
void cail_group_free(struct cail_group *group);

/* How many daemons serve @group, and the most ranks that one of them serves. */
int cail_group_nodes(const struct cail_group *group);
int cail_group_widest(const struct cail_group *group);

/* Any collective. Fields that it has no use for are ignored, as are buffers that a rank has none
 * for. */
struct cail_call {
    enum cail_collective collective;
    const void *send;
    void *recv;
    size_t count; /* in one block: elements of @type for a reduction, otherwise bytes */
    enum cail_type type;
    enum cail_op op;
    int root;
    /*
     * The block for each rank, in place of equal ones of @count: needed for both buffers of an
     * alltoallv, and optional for an allgatherv's @recv and a reduce-scatter's @send, whose other
     * buffer is as long as the rank's own block. The arrays must be left alone as long as the
     * buffers.
     */
    const struct cail_block *send_blocks, *recv_blocks;
};

/*
 * Collectives. All ranks make the same calls in the same order; a blocking call does not match
 * a non-blocking one. Buffers may be any host or CUDA memory, and differ in kind between ranks.
 * @send may equal @recv. Where one has a block for each rank and the other does not, the other may
 * instead be this rank's block of it; but in a reduce-scatter, the first block. They may not
 * otherwise overlap.
 *
 *   -EINVAL      @op is not defined for @type, or @root is no rank. Nothing happened.
 *   -EOPNOTSUPP  declined on all ranks; nothing happened and the group stays usable. See
 *                cail_group_plan(), and cail_alltoall().
 *   -ECANCELED   the group has stopped and can only be freed. On one node all ranks get this
 *                from the same call. Across nodes, other nodes may have completed it.
 *   -EIO         this rank has no result, but others may: CUDA failed to copy it into @recv, or
 *                a rank stopped the group in a call that runs ahead.
 */
int cail_run(struct cail_group *group, const struct cail_call *call);
int cail_allreduce(struct cail_group *group, const void *send, void *recv, size_t count,
                   enum cail_type type, enum cail_op op);

/*
 * Block i of @send goes to rank i. If the group was made with a tuning of its own, an
 * assisted call on one node with no algorithm forced is declined when it would stage ordinary host
 * buffers and is past alltoall_private_max, or has blocks past alltoall_block_max while the node
 * sends at most 24 MiB. An alltoallv, a scatter and cail_run()'s alltoall are declined whenever
 * they are past these limits as cail.conf(5) describes them.
 */
int cail_alltoall(struct cail_group *group, const void *send, void *recv, size_t block_bytes);

/* Copy @bytes at @buffer from @root to the other ranks. The root's buffer is only read. */
int cail_bcast(struct cail_group *group, void *buffer, size_t bytes, int root);

/* As in MPI. Only the root uses @recv of a reduce or gather, and @send of a scatter. */
int cail_reduce(struct cail_group *group, const void *send, void *recv, size_t count,
                enum cail_type type, enum cail_op op, int root);
int cail_reduce_scatter(struct cail_group *group, const void *send, void *recv, size_t block_count,
                        enum cail_type type, enum cail_op op);
int cail_allgather(struct cail_group *group, const void *send, void *recv, size_t block_bytes);
int cail_gather(struct cail_group *group, const void *send, void *recv, size_t block_bytes,
                int root);
int cail_scatter(struct cail_group *group, const void *send, void *recv, size_t block_bytes,
                 int root);
int cail_barrier(struct cail_group *group);

/*
 * The forms whose blocks differ; see struct cail_call. A block has the same length for its source
 * and its target. If one of an alltoallv does not, an assisted call on one node is declined.
 */
int cail_allgatherv(struct cail_group *group, const void *send, void *recv,
                    const struct cail_block *recv_blocks);
int cail_reduce_scatterv(struct cail_group *group, const void *send,
                         const struct cail_block *send_blocks, void *recv, enum cail_type type,
                         enum cail_op op);
int cail_alltoallv(struct cail_group *group, const void *send, const struct cail_block *send_blocks,
                   void *recv, const struct cail_block *recv_blocks);

/*
 * Start a collective without waiting for any other rank. The buffers must be left alone until
 * the request is released. A stopped group is reported by cail_test(), not here. -ENOMEM stops
 * the group, so that the other ranks do not wait for this call.
 */
int cail_start(struct cail_group *group, const struct cail_call *call,
               struct cail_request **ret_request);
int cail_iallreduce(struct cail_group *group, const void *send, void *recv, size_t count,
                    enum cail_type type, enum cail_op op, struct cail_request **ret_request);
int cail_ialltoall(struct cail_group *group, const void *send, void *recv, size_t block_bytes,
                   struct cail_request **ret_request);
int cail_ibcast(struct cail_group *group, void *buffer, size_t bytes, int root,
                struct cail_request **ret_request);

/*
 * Advance the requests of @request's group, and those of the other groups in turn. -EINPROGRESS if
 * @request is unfinished; any other value is the collective's result and releases the request.
 */
int cail_test(struct cail_request *request);

/*
 * Block until @request is finished, and release it. Like a blocking collective, this advances every
 * request of the process meanwhile, whichever thread started it, so ranks may wait in any order.
 */
int cail_wait(struct cail_request *request);

/*
 * For an event loop. *ret_fd becomes readable when a request of any of @client's groups may have
 * advanced since this call. Arm once before starting any, which leaves their work to the daemon.
 * Then arm, test the requests, wait for the descriptor, and repeat. Wait for a second at most: only
 * a test notices a frozen daemon or a time-out. The descriptor is the same each time, stays the
 * client's, and serves one thread. -ENOTCONN, -EDQUOT.
 */
int cail_arm(struct cail_client *client, int *ret_fd);

/* ---- CUDA streams. A stream is a CUstream or cudaStream_t of the buffers' context. ---- */

/*
 * Make @group's later calls wait for @stream, and stage on it, in place of the default streams.
 * NULL undoes that.
 */
void cail_group_set_stream(struct cail_group *group, void *stream);

/*
 * Run a collective in @stream's order, without blocking: after the work that is queued there, and
 * before the work that follows. It matches a non-blocking call. Until its queued calls have run, a
 * group takes only further ones, on the same stream. CUDA may run one at a time for all streams, so
 * all ranks must reach those of different groups in the same order, as on a single stream.
 * The first in a context loads a kernel, which may wait for the GPU.
 * On failure nothing has happened, and this rank can still make the call with cail_start():
 *   -EXDEV  the daemon cannot map a buffer; or the call has no data, uneven blocks or CAIL_AVG
 *   -EIO    CUDA refused, as while the stream is being captured
 */
int cail_enqueue(struct cail_group *group, const struct cail_call *call, void *stream,
                 struct cail_queued **ret_queued);

/*
 * Block until @queued has run, and return the collective's result. Any thread may call this. After
 * a failure the stream stands still, so that the caller can supply the result.
 */
int cail_queued_wait(struct cail_queued *queued);

/*
 * Have @handler called, in a stream callback, if a stream stands still for its group's timeout with
 * neither a copy nor the release. It must end the process. Once, before any call is queued.
 */
void cail_set_fatal_handler(void (*handler)(const char *message));

/*
 * After a failure, copy from a buffer of @queued to host memory, or from there to its receive
 * buffer. One thread at a time. It makes no call into CUDA, and nor should the caller until the
 * release: a thread that waits for the stream can keep others out of the driver. -EINVAL, -EIO.
 */
int cail_queued_copy(struct cail_queued *queued, void *to, const void *from, size_t bytes);

/* Release @queued, and let its stream go on whatever the result. */
void cail_queued_release(struct cail_queued *queued);

/* ---- For libraries built on CAIL ---- */

/*
 * One turn of cail_wait(), which returns as cail_test() does. The caller promises to take further
 * turns until @request is finished, and to wait for nothing else meanwhile. When all ranks of a
 * node wait in that way, they finish the call as quickly as a blocking one.
 */
int cail_wait_once(struct cail_request *request);

/* What a rank does for its requests while it waits for something else. */
enum cail_progress {
    CAIL_PROGRESS_UNKNOWN,
    /* It tests them. So a start may leave the copying of its input to the first test or wait. */
    CAIL_PROGRESS_ALWAYS,
    /* Nothing. So on one node, up to 4096 requests on shared memory that are not in place need no
     * more of a rank than their start, and go on after the daemon has stopped or died. */
    CAIL_PROGRESS_NEVER,
};

/* The same on all ranks, before the group's first request. */
void cail_group_set_progress(struct cail_group *group, enum cail_progress progress);

/* Whether all @bytes at @address are in shared memory that @group's calls need not copy. */
bool cail_group_shares(struct cail_group *group, const void *address, size_t bytes);

/*
 * cail_group_create() in steps, for an allgather that returns -EINPROGRESS instead of waiting.
 * Both wait for the local daemon, but for no other rank. cail_group_test() returns -EINPROGRESS
 * while the allgather does; any other value is the result and releases @formation.
 */
int cail_group_start(struct cail_client *client, const struct cail_group_spec *spec,
                     struct cail_formation **ret_formation);
int cail_group_test(struct cail_formation *formation, struct cail_group **ret_group);

struct cail_plan {
    enum cail_algorithm algorithm;
    const char *reason; /* static text for a debug log */
};

/*
 * What a call of @count elements (without a reduction: bytes, as CAIL_UINT8) would run. The same
 * on all ranks. Sets *ret_plan also when it fails:
 *   -ENOSYS  the algorithm was disabled at compile time
 *   -E2BIG   the call is over 1 TiB a rank, or the group is too wide for an alltoall
 */
int cail_group_plan(const struct cail_group *group, enum cail_collective collective, size_t count,
                    enum cail_type type, struct cail_plan *ret_plan);

/*
 * Whether the ranks of @group run its blocking calls on host memory wholly by themselves, so that
 * even the smallest are quick.
 */
bool cail_group_assists(const struct cail_group *group);

/*
 * Up to this many bytes a block, a blocking @collective with a root keeps a rank waiting only for
 * the ranks whose data it needs. 0 if none does. The same on all ranks.
 */
size_t cail_group_ahead_max(const struct cail_group *group, enum cail_collective collective);

/*
 * Up to this many bytes from each rank, a blocking call passes through a second level, so that no
 * rank has to hear from all others. 0 if @group has none. The same on all ranks.
 */
size_t cail_group_relayed_max(const struct cail_group *group);

/*
 * Stop @group for a local shortage. The caller then makes the collective call that it could not
 * prepare, with any buffers, even NULL; that call fails on all ranks with @message.
 */
void cail_group_stop(struct cail_group *group, const char *message);

/*
 * Collective. Wait for all ranks before waiting for them by other means, so that `cailctl stalls`
 * can name one that is late for the @next call. A failure shows in that call.
 */
void cail_group_meet(struct cail_group *group, enum cail_collective next);

/*
 * Finishing a call that gave -ECANCELED by other means. Each rank assesses its damage, the ranks
 * take the maximum of every word, and each gets the same plan from that. Across nodes they must do
 * so after every call, since it may have failed elsewhere.
 */
struct cail_damage {
    int64_t words[8];
};

enum cail_remedy {
    CAIL_REMEDY_NONE,              /* every rank has its result */
    CAIL_REMEDY_REPEAT,            /* run the whole call again */
    CAIL_REMEDY_SHARE_PREFIX,      /* broadcast the prefix from @source, and reduce the rest */
    CAIL_REMEDY_KEEP_PREFIX,       /* run it again, and put back this rank's own finished bytes */
    CAIL_REMEDY_EXCHANGE_SUFFIXES, /* exchange what follows the prefix of every block */
    CAIL_REMEDY_INPUT_LOST,
    /* Ranks disagree, or one has died or is late. Where a rank's own damage says so, the others may
     * never come to combine theirs. */
    CAIL_REMEDY_GIVE_UP
};

struct cail_rescue {
    enum cail_remedy remedy;
    enum cail_cause cause;
    int failed_rank; /* the lowest, or -1 */
    int source;
    size_t prefix_bytes; /* the most that any rank has finished */
};

/* @failure is NULL if the call succeeded here. @overwrites_input: its results replace its input. */
void cail_damage_assess(const struct cail_failure *failure, int rank, size_t block_bytes,
                        bool overwrites_input, struct cail_damage *ret_damage);
void cail_damage_plan(const struct cail_damage *damage, enum cail_collective collective,
                      size_t block_bytes, struct cail_rescue *ret_rescue);

/*
 * Make this rank's waits in blocking calls sleep almost at once, for a thread that shares its
 * processor with others that compute.
 */
void cail_group_give_way(struct cail_group *group, bool gives_way);

/* Count a call that was not offloaded in the daemon's statistics. No system call. */
void cail_count_bypass(struct cail_client *client, enum cail_collective collective,
                       enum cail_bypass reason);

/* Whether @address is CUDA device or managed memory. Never loads or initialises CUDA. */
bool cail_is_device_memory(const void *address);
/* The same for two addresses, at little more than the cost of one. */
bool cail_either_is_device_memory(const void *first, const void *second);

/* memcpy() for any mix of host and CUDA memory, ordered after the default streams. -EIO. */
int cail_copy(void *to, const void *from, size_t bytes);

/* Lower-case names as in cail.conf and the statistics; "unknown" for a value out of range. */
const char *cail_algorithm_name(enum cail_algorithm algorithm);
const char *cail_bypass_name(enum cail_bypass reason);

/* False if @algorithm was disabled at compile time. */
bool cail_algorithm_built(enum cail_algorithm algorithm);

#ifdef __cplusplus
}
#endif

#endif

#include "shim/profile/report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cail-profile.h"
#include "proto/sizes.h"
#include "shim/execute/nonblocking.h"
#include "shim/log.h"
#include "shim/mpi/comm.h"

#define PIECE_BYTES (64 * KIB)
#define TURNS_BEFORE_NAPS 100
#define NAP_US 100

static MPI_Comm everyone;
static char *json_file;

/* Other ranks may compute for long yet, and may need this one's core or its progress. */
static void transfer(bool sends, void *data, size_t bytes, int peer)
{
    MPI_Request request;

    const int r = sends ? PMPI_Isend(data, (int)bytes, MPI_BYTE, peer, 0, everyone, &request)
                        : PMPI_Irecv(data, (int)bytes, MPI_BYTE, peer, 0, everyone, &request);
    for (size_t turn = 0; r == MPI_SUCCESS && native_test(&request, r) == NATIVE_PENDING; turn++) {
        nonblocking_idle(NULL);
        if (turn > TURNS_BEFORE_NAPS)
            usleep(NAP_US);
    }
}

/* One rank at a time, so that rank 0 needs no memory for them. */
static void send_part(char *part, size_t bytes)
{
    transfer(false, NULL, 0, 0);
    transfer(true, &bytes, sizeof(bytes), 0);
    for (size_t sent = 0; sent < bytes; sent += PIECE_BYTES)
        transfer(true, part + sent, min_size(bytes - sent, PIECE_BYTES), 0);
}

static void fetch_part(struct cail_report *report, int rank)
{
    static char piece[PIECE_BYTES];
    size_t bytes = 0;

    transfer(true, NULL, 0, rank);
    transfer(false, &bytes, sizeof(bytes), rank);
    for (size_t length; (length = min_size(bytes, PIECE_BYTES)) > 0; bytes -= length) {
        transfer(false, piece, length, rank);
        if (report)
            cail_report_add(report, piece, length);
    }
}

static void collect_parts(const void *own, size_t bytes, int ranks)
{
    struct cail_report *report = NULL;

    int r = cail_report_open(json_file, &report);
    if (r < 0)
        log_error("no report: %s", cail_last_failure()->message);
    else
        cail_report_add(report, own, bytes);
    for (int rank = 1; rank < ranks; rank++)
        fetch_part(report, rank);
    if (r == 0 && cail_report_close(report) < 0)
        log_error("%s", cail_last_failure()->message);
}

static int make_report(MPI_Comm self, int keyval, void *attribute, void *extra)
{
    void *part = NULL;
    size_t bytes = 0;
    int rank, ranks;

    (void)self, (void)keyval, (void)attribute, (void)extra;
    PMPI_Comm_rank(everyone, &rank);
    PMPI_Comm_size(everyone, &ranks);
    if (cail_profile_take(&part, &bytes) < 0)
        log_error("rank %d: %s", rank, cail_last_failure()->message);
    if (rank == 0)
        collect_parts(part, bytes, ranks);
    else
        send_part(part, bytes);
    free(part);
    free(json_file);
    return PMPI_Comm_free(&everyone);
}

/* The program may change its working directory. */
static char *absolute(const char *path)
{
    char *folder = *path == '/' ? NULL : get_current_dir_name(), *whole;

    if (asprintf(&whole, "%s%s%s", folder ?: "", folder ? "/" : "", path) < 0)
        whole = NULL;
    free(folder);
    return whole;
}

/* The oldest attribute of MPI_COMM_SELF is deleted last, after the program's own callbacks. */
void report_at_finalize(const char *json_path)
{
    int keyval;

    json_file = json_path ? absolute(json_path) : NULL;
    if (comm_duplicate(MPI_COMM_WORLD, &everyone) != MPI_SUCCESS)
        return;
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, make_report, &keyval, NULL);
    PMPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
    PMPI_Comm_free_keyval(&keyval);
}

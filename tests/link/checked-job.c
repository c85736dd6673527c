/* Both collectives, checked, at sizes for messages and for bulk writes. Small enough for QEMU. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/collectives/support.h"

static bool check_round(void)
{
    static const size_t counts[] = { 7, 1001, 20011, 70001 };
    bool passed = true;

    for (size_t i = 0; i < 2 * sizeof(counts) / sizeof(counts[0]); i++) {
        struct call call = { .count = counts[i / 2], .in_place = i % 2, .type = type_of(MPI_INT) };
        passed &= check_allreduce(call);
        /* An alltoall in place cannot be rescued from a cut link. */
        if (!call.in_place)
            passed &= check_alltoall((struct call){ .count = call.count });
    }
    return passed;
}

int main(int argc, char **argv)
{
    if (argc > 2 || (argc == 2 && argv[1][0] == '-'))
        exit_with_usage("[FILE]: repeats until FILE exists", strcmp(argv[1], "-h") == 0);
    job_start(PLACE_ORDINARY);

    bool passed = true;
    for (int again = 1; again;) {
        passed &= check_round();
        again = argc == 2 && access(argv[1], F_OK) < 0;
        MPI_Bcast(&again, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    job_report(passed, "both collectives");
    if (job.rank == 0)
        printf("calls %lu %lu\n", job.allreduces, job.alltoalls);
    return job_finish();
}

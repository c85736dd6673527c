/* Every collective, checked, at sizes for messages and for bulk writes. Small enough for QEMU. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/collectives/support.h"
#include "tests/native.h"

static bool check_round(void)
{
    static const size_t counts[] = { 7, 1001, 20011, 70001 };
    bool passed = true;

    for (size_t i = 0; i < 2 * sizeof(counts) / sizeof(counts[0]); i++) {
        FOR_EACH_COLLECTIVE(id) {
            /* Only a reduction in place can be rescued from a cut link. */
            if (i % 2 && !collective_reduces(&collectives[id]))
                continue;
            /* The later ones add no way to use a link. */
            if (counts[i / 2] > 1001 && id > CAIL_BCAST && i != 4)
                continue;
            passed &= check_call(
                (struct mpi_case){ .collective = id,
                                   .count = counts[i / 2],
                                   .root = (int)(i / 2 % oracle_roots(id, (uint32_t)job.ranks)),
                                   .in_place = i % 2,
                                   .uneven = i % 3 > 0,
                                   .type = type_of(MPI_INT) });
        }
    }
    return passed;
}

int main(int argc, char **argv)
{
    if (argc > 2 || (argc == 2 && argv[1][0] == '-'))
        exit_with_usage("[FILE]: repeats until FILE exists", strcmp(argv[1], "-h") == 0);
    job_start(MEMORY_ORDINARY);

    bool passed = true;
    for (int again = 1; again;) {
        passed &= check_round();
        again = argc == 2 && access(argv[1], F_OK) < 0;
        NATIVE(Bcast)(&again, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    job_report(passed, "every collective");
    job_print_expectations();
    return job_finish();
}

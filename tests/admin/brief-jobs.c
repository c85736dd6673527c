/* brief-jobs FIRST LAST: jobs with those numbers, one after another, that connect and leave. */
#include <cail.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "give the first and the last job's number");

    for (long job = strtol(argv[1], NULL, 10); job <= strtol(argv[2], NULL, 10); job++) {
        struct cail_client *client;
        char id[24];

        snprintf(id, sizeof(id), "%ld", job);
        setenv("SLURM_JOB_ID", id, 1);
        if (cail_connect(NULL, &client) < 0)
            errx(1, "%s", cail_last_failure()->message);
        cail_disconnect(client);
    }
    return 0;
}

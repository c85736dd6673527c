/* cail-report [FILE.json] <PARTS: run by the first rank of a job, and not by people. */
#include <err.h>
#include <stdlib.h>
#include <unistd.h>

#include "caild/report/report.h"

void *allocate(void *old, size_t count, size_t size)
{
    void *memory = old ? reallocarray(old, count + 1, size) : calloc(count + 1, size);

    if (!memory)
        errx(EXIT_FAILURE, "out of memory");
    return memory;
}

static void write_json(const json_t *summary, const char *path)
{
    FILE *file = fopen(path, "we");

    if (!file || json_dumpf(summary, file, JSON_INDENT(2) | JSON_REAL_PRECISION(9)) < 0 ||
        fputc('\n', file) < 0 || fclose(file) != 0)
        err(EXIT_FAILURE, "name another file, as this one cannot be written: %s", path);
}

int main(int argc, char **argv)
{
    static char screen[1 << 16];
    static struct job job;

    /* In one write, so that no rank's output comes between the lines. */
    dup2(STDERR_FILENO, STDOUT_FILENO);
    setvbuf(stdout, screen, _IOFBF, sizeof(screen));
    job_read(stdin, &job);
    comparison_restore_declined(&job);

    json_auto_t *summary = summarise(&job);
    print_summary(summary);
    fflush(stdout);
    if (argc > 1)
        write_json(summary, argv[1]);
    return EXIT_SUCCESS;
}

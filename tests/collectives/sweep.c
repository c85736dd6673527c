/* Many checked calls of every collective in one job. It ends with the counters to expect. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/collectives/support.h"
#include "tests/native.h"
#include "tests/proc.h"

#define LARGEST ((size_t)4 << 20)
/* Up to this size the three counts round a power of two meet every variant, and above it three. */
#define EXHAUSTIVE_MAX ((size_t)32 << 10)
#define VARIANTS 6

static const char usage[] =
    "[ALGORITHM] types|sizes|roots|nonblocking|bits|memory..., or: algorithms\n"
    "  ALGORITHM   N, to force each collective's Nth; one with fewer is left out.\n"
    "              0 runs just the collectives that have no choice, and auto the others\n"
    "  algorithms  print the values of N";

static bool left_out[CAIL_COLLECTIVE_COUNT];

static struct mpi_case with_variant(struct mpi_case call, size_t variant)
{
    static uint64_t turn;

    call.memory = (enum memory)(variant % 3);
    call.in_place = variant % 2;
    /* Even blocks are the usual kind only for a reduce-scatter. */
    call.uneven =
        mix(turn++, 0, 0) % (collective_reduces(&collectives[call.collective]) ? 2 : 8) > 0;
    return call;
}

static int root_in_turn(enum cail_collective id, size_t turn)
{
    return (int)(turn % oracle_roots(id, (uint32_t)job.ranks));
}

static void sweep_types(enum cail_collective id)
{
    size_t variant = 0;
    bool passed = true;

    if (!collective_reduces(&collectives[id]))
        return;
    for (const struct type *type = types; type < types + type_count; type++) {
        for (enum op op = 0; op < OP_COUNT; op++) {
            struct mpi_case call = { id,           1031,     root_in_turn(id, variant),
                                     .type = type, .op = op, .full_range = true };
            if (op_is_defined(type, op))
                passed &= check_call(with_variant(call, variant++));
        }
    }
    job_report(passed, "%s, %zu pairs of type and op", collective_name(id), variant);
}

/* Of the largest buffer, for a count of one. */
static size_t unit_bytes(enum cail_collective id)
{
    return oracle_most_blocks(id, (uint32_t)job.ranks) *
           (collective_reduces(&collectives[id]) ? sizeof(unsigned) : 1);
}

/* Slots, chunks and thresholds are powers of two, so these counts lie around every boundary. */
static void sweep_sizes(enum cail_collective id)
{
    struct mpi_case call = { id, .type = type_of(MPI_UNSIGNED), .full_range = true };
    size_t turn = 0;
    bool passed = true;

    if (!oracle_has_data(id))
        return;
    for (size_t power = 2; power * unit_bytes(id) <= LARGEST; power *= 2) {
        size_t step = power * unit_bytes(id) <= EXHAUSTIVE_MAX ? 3 : VARIANTS;
        size_t shift = (size_t)job.ranks + (size_t)__builtin_ctzl(power);
        for (call.count = power - 1; call.count <= power + 1; call.count++) {
            for (size_t variant = 0; variant < VARIANTS; variant += step) {
                call.root = root_in_turn(id, turn++);
                passed &= check_call(with_variant(call, variant + call.count - power + shift));
            }
        }
    }
    job_report(passed, "%s sizes", collective_name(id));
}

/* Numbers this small are ones that every MPI reduces correctly. */
static void sweep_roots(enum cail_collective id)
{
    static const size_t counts[] = { 3, 1031, 20011 };
    struct mpi_case call = { id, .type = type_of(MPI_INT) };
    bool passed = true;

    for (; call.root < (int)oracle_roots(id, (uint32_t)job.ranks); call.root++) {
        for (size_t i = 0; i < sizeof(counts) / sizeof(counts[0]); i++) {
            call.count = counts[i];
            passed &= check_call(with_variant(call, i + (size_t)call.root));
        }
    }
    job_report(passed, "%s with every root", collective_name(id));
}

/* Values whose result depends on the order: mixed magnitudes, NaNs and both zeros. */
static float unruly_value(size_t index)
{
    uint64_t noise = mix(0, (uint64_t)job.rank, index);

    if (index % 7 == 0)
        return noise & 1 ? 0.0F : -0.0F;
    if (index % 7 == 1 && (int)(index / 7 % (size_t)job.ranks) == job.rank)
        return NAN;
    return ldexpf((float)(int32_t)noise, (int)(noise >> 60) - 38);
}

/* Ranks arrive in an order that changes from run to run. */
static uint64_t digest_of_result(uint64_t digest, size_t count, enum op op)
{
    float *data = malloc(count * sizeof(*data));
    if (!data)
        abort();

    for (size_t i = 0; i < count; i++)
        data[i] = unruly_value(i);
    usleep((useconds_t)(mix((uint64_t)getpid(), count, op) % 2000));
    MPI_Allreduce(MPI_IN_PLACE, data, (int)count, MPI_FLOAT, ops[op].handle, MPI_COMM_WORLD);
    job.calls[CAIL_ALLREDUCE]++;

    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &data[i], sizeof(bits));
        digest = mix(digest, bits, i);
    }
    free(data);
    return digest;
}

static void sweep_bits(enum cail_collective id)
{
    static const size_t counts[] = { 5, 3001, 150001 };
    uint64_t digest = 0;

    if (id != CAIL_ALLREDUCE)
        return;
    for (size_t i = 0; i < sizeof(counts) / sizeof(counts[0]); i++)
        for (enum op op = 0; op < BASIC_OPS; op++)
            digest = digest_of_result(digest, counts[i], op);

    uint64_t first = digest;
    NATIVE(Bcast)(&first, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    job_report(digest == first, "the same bits on all ranks: %016" PRIx64, first);
}

static long resident_shared_kib(void)
{
    return (long)proc_number("/proc/self/status", "RssShmem:");
}

static bool check_size(enum cail_collective id, size_t bytes, bool uneven)
{
    return check_call((struct mpi_case){ id, bytes / unit_bytes(id), .uneven = uneven,
                                         .type = type_of(MPI_UNSIGNED) });
}

static void sweep_memory(enum cail_collective id)
{
    if (!oracle_has_data(id))
        return;
    /* Short blocks would leave part of the staging untouched. */
    bool passed = check_size(id, (size_t)8 << 20, false);
    long before = resident_shared_kib();
    passed &= check_size(id, (size_t)80 << 20, !collective_reduces(&collectives[id]));
    long after = resident_shared_kib();

    job_report(passed && after <= before + 1024,
               "%s: shared memory is %ld KiB after 8 MiB and %ld KiB after 80 MiB",
               collective_name(id), before, after);
}

/* The daemon runs these, so it meets uneven blocks also where the ranks assist. */
static void sweep_nonblocking(enum cail_collective id)
{
    static const size_t counts[] = { 1, 59, 1031, 20011, 150001 };
    struct mpi_case call = { id, .nonblocking = true, .type = type_of(MPI_INT) };
    bool passed = true;

    for (size_t i = 0; i < 2 * sizeof(counts) / sizeof(counts[0]); i++) {
        call.count = counts[i / 2];
        call.root = root_in_turn(id, i);
        passed &= check_call(with_variant(call, i));
    }
    job_report(passed, "%s without blocking", collective_name(id));
}

static const struct part {
    const char *name;
    void (*run)(enum cail_collective id);
} parts[] = {
    { "types", sweep_types }, { "sizes", sweep_sizes },   { "roots", sweep_roots },
    { "bits", sweep_bits },   { "memory", sweep_memory }, { "nonblocking", sweep_nonblocking },
};

static const struct part *find_part(const char *name)
{
    for (size_t i = 0; i < sizeof(parts) / sizeof(parts[0]); i++)
        if (strcmp(name, parts[i].name) == 0)
            return &parts[i];
    exit_with_usage(usage, strcmp(name, "-h") == 0);
}

static size_t algorithm_count(enum cail_collective id)
{
    size_t count = 0;

    while (collectives[id].algorithms[count + 1].name)
        count++;
    return count;
}

static void force_algorithms(size_t number)
{
    FOR_EACH_COLLECTIVE(id) {
        const char *variable = collectives[id].settings[SETTING_ALGORITHM].variable;

        left_out[id] = variable ? number == 0 || number > algorithm_count(id) : number > 0;
        if (variable && !left_out[id])
            setenv(variable, collectives[id].algorithms[number].name, 1);
    }
}

static int print_algorithms(void)
{
    size_t printed = 0;

    FOR_EACH_COLLECTIVE(id)
        while (printed < algorithm_count(id))
            printf("%zu\n", ++printed);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        exit_with_usage(usage, false);
    if (strcmp(argv[1], "algorithms") == 0)
        return print_algorithms();
    if (isdigit(argv[1][0])) {
        force_algorithms(parse_count(*++argv, 0, usage));
    } else if (strcmp(argv[1], "auto") == 0) {
        argv++;
        FOR_EACH_COLLECTIVE(id)
            left_out[id] = !collectives[id].settings[SETTING_ALGORITHM].variable;
    }

    job_start(MEMORY_ORDINARY);
    while (*++argv)
        FOR_EACH_COLLECTIVE(id)
            if (!left_out[id])
                find_part(*argv)->run(id);
    job_print_expectations();
    return job_finish();
}

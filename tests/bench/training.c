/*
 * A step of data-parallel training. The backward pass computes and writes one bucket of gradients
 * after another, each is summed in place as soon as it is there, and the step ends when all are.
 */
#include <errno.h>
#include <math.h>

#include "proto/clock.h"
#include "tests/bench/bench.h"
#include "tests/native.h"

/* Of a step on native MPI. */
#define ALLREDUCE_SHARE 0.4
#define CALIBRATION_STEPS 3
#define WARM_UP_STEPS 2
#define GRADIENT_SHIFT 22

struct training {
    struct bench *bench;
    int count;
    float *buckets[BUCKETS_MAX];
    double compute_seconds; /* for each bucket, besides writing it */
    double writing_seconds; /* of all buckets, in the last step */
};

/* The sum of the gradients of ranks @first to @end - 1. */
static struct pattern gradient(const struct bench *bench, size_t bucket, int first, int end)
{
    struct pattern sum = { bench->calls * 0x85ebca6bU + (uint32_t)bucket, GRADIENT_SHIFT, 0, 0 };

    for (uint32_t rank = (uint32_t)first; rank < (uint32_t)end; rank++) {
        sum.scale += 1 + rank % 3;
        sum.offset += rank % 1021;
    }
    return sum;
}

static void run_step(struct training *training, enum side side)
{
    struct bench *bench = training->bench;
    const bool overlap = bench->options.overlap;
    const struct mpi_call call = mpi_call_find((enum work)CAIL_ALLREDUCE, side, overlap);
    MPI_Request requests[BUCKETS_MAX];

    training->writing_seconds = 0;
    for (size_t i = 0; i < bench->options.buckets; i++) {
        struct pattern own = gradient(bench, i, bench->rank, bench->rank + 1);

        compute(training->compute_seconds);
        const double start = clock_seconds();
        bench->memory->fill(training->buckets[i],
                            &(struct block_list){ 1, &training->count, &(int){ 0 }, &own });
        training->writing_seconds += clock_seconds() - start;
        call.invoke(
            call.function,
            &(struct operands){ MPI_IN_PLACE, training->buckets[i], .count = training->count },
            overlap ? &requests[i] : NULL);
    }
    for (size_t i = 0; overlap && i < bench->options.buckets; i++)
        call.wait(&requests[i], MPI_STATUS_IGNORE);
}

/* The slowest rank's time. */
static int time_step(struct training *training, enum side side, double *ret_seconds,
                     struct error *err)
{
    struct bench *bench = training->bench;
    int r = 0;

    bench->calls++;
    NATIVE(Barrier)(bench->comm);
    const double start = clock_seconds();
    run_step(training, side);
    double times[] = { clock_seconds() - start, training->writing_seconds };
    NATIVE(Allreduce)(MPI_IN_PLACE, times, 2, MPI_DOUBLE, MPI_MAX, bench->comm);
    *ret_seconds = times[0];
    training->writing_seconds = times[1];

    for (size_t i = 0; r == 0 && i < bench->options.buckets; i++) {
        struct pattern sum = gradient(bench, i, 0, bench->ranks);
        if (!bench->memory->matches(training->buckets[i],
                                    &(struct block_list){ 1, &training->count, &(int){ 0 }, &sum }))
            r = error_set(err, -EBADMSG, "wrong result on rank %d: %s, in bucket %zu", bench->rank,
                          side_names[side], i);
    }
    return agree(bench, r, err);
}

static int calibrate(struct training *training, struct error *err)
{
    double allreduce[CALIBRATION_STEPS];

    for (size_t i = 0; i < CALIBRATION_STEPS; i++) {
        int r = time_step(training, SIDE_NATIVE, &allreduce[i], err);
        if (r < 0)
            return r;
        allreduce[i] -= training->writing_seconds;
    }
    const double rest = median(allreduce, CALIBRATION_STEPS) * (1 / ALLREDUCE_SHARE - 1);
    training->compute_seconds =
        fmax(0, rest - training->writing_seconds) / (double)training->bench->options.buckets;
    return 0;
}

static int time_steps(struct training *training, struct result *result, struct error *err)
{
    const struct options *options = &training->bench->options;
    double *samples = training->bench->samples, elapsed = 0, unused;
    int r = calibrate(training, err);

    for (size_t i = 0; r == 0 && i < WARM_UP_STEPS && options->sides[SIDE_CAIL]; i++)
        r = time_step(training, SIDE_CAIL, &unused, err);
    for (; r == 0 && result->rounds < options->max_rounds; result->rounds++) {
        if (result->rounds >= options->min_rounds && elapsed >= options->seconds)
            break;
        for (enum side side = 0; r == 0 && side < SIDE_COUNT; side++) {
            double *sample = &samples[side * options->max_rounds + result->rounds];
            if (!options->sides[side])
                continue;
            r = time_step(training, side, sample, err);
            elapsed += *sample;
        }
    }
    for (enum side side = 0; r == 0 && side < SIDE_COUNT; side++)
        if (options->sides[side])
            result->seconds[side] = median(&samples[side * options->max_rounds], result->rounds);
    return r;
}

int training_measure(struct bench *bench, size_t bytes, struct result *ret_result,
                     struct error *err)
{
    struct training training = { bench, .count = (int)(bytes / sizeof(float)) };
    size_t made = 0;

    *ret_result = (struct result){
        (enum work)CAIL_ALLREDUCE, bytes, 0, { NAN, NAN }, { NAN, NAN }, NAN, NAN, NAN
    };
    while (made < bench->options.buckets && (training.buckets[made] = bench->memory->alloc(bytes)))
        made++;
    int r = made == bench->options.buckets
                ? 0
                : error_set(err, -ENOMEM, "no room for the buckets; lower --train or --max");
    r = agree(bench, r, err) ?: time_steps(&training, ret_result, err);
    while (made > 0)
        bench->memory->free(training.buckets[--made]);
    return r;
}

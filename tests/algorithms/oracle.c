#include "tests/algorithms/oracle.h"

#include <math.h>
#include <string.h>

#include "proto/types.h"
#include "tests/algorithms/unit.h"

/* An integer, or an IEEE float with @fraction_bits, within an element. */
struct field {
    enum {
        NONE,
        SIGNED,
        UNSIGNED,
        REAL
    } kind;
    size_t offset, bytes;
    int fraction_bits;
};

static const struct field layouts[CAIL_TYPE_COUNT][2] = {
    [CAIL_INT8] = { { SIGNED, 0, 1, 0 } },
    [CAIL_UINT8] = { { UNSIGNED, 0, 1, 0 } },
    [CAIL_INT16] = { { SIGNED, 0, 2, 0 } },
    [CAIL_UINT16] = { { UNSIGNED, 0, 2, 0 } },
    [CAIL_INT32] = { { SIGNED, 0, 4, 0 } },
    [CAIL_UINT32] = { { UNSIGNED, 0, 4, 0 } },
    [CAIL_INT64] = { { SIGNED, 0, 8, 0 } },
    [CAIL_UINT64] = { { UNSIGNED, 0, 8, 0 } },
    [CAIL_FLOAT] = { { REAL, 0, 4, 23 } },
    [CAIL_DOUBLE] = { { REAL, 0, 8, 52 } },
    [CAIL_HALF] = { { REAL, 0, 2, 10 } },
    [CAIL_BFLOAT16] = { { REAL, 0, 2, 7 } },
    [CAIL_COMPLEX_FLOAT] = { { REAL, 0, 4, 23 }, { REAL, 4, 4, 23 } },
    [CAIL_COMPLEX_DOUBLE] = { { REAL, 0, 8, 52 }, { REAL, 8, 8, 52 } },
    [CAIL_BOOL] = { { UNSIGNED, 0, 1, 0 } },
    [CAIL_INT16_INT32] = { { SIGNED, 0, 2, 0 }, { SIGNED, 4, 4, 0 } },
    [CAIL_INT32_INT32] = { { SIGNED, 0, 4, 0 }, { SIGNED, 4, 4, 0 } },
    [CAIL_INT64_INT32] = { { SIGNED, 0, 8, 0 }, { SIGNED, 8, 4, 0 } },
    [CAIL_FLOAT_INT32] = { { REAL, 0, 4, 23 }, { SIGNED, 4, 4, 0 } },
    [CAIL_DOUBLE_INT32] = { { REAL, 0, 8, 52 }, { SIGNED, 8, 4, 0 } },
    [CAIL_FLOAT_FLOAT] = { { REAL, 0, 4, 23 }, { REAL, 4, 4, 23 } },
    [CAIL_DOUBLE_DOUBLE] = { { REAL, 0, 8, 52 }, { REAL, 8, 8, 52 } },
};

static uint64_t get(const struct field *f, const unsigned char *element)
{
    uint64_t bits = 0;

    memcpy(&bits, element + f->offset, f->bytes);
    return bits;
}

static void put(const struct field *f, unsigned char *element, uint64_t bits)
{
    memcpy(element + f->offset, &bits, f->bytes);
}

static uint64_t sign_bit(const struct field *f)
{
    return f->bytes ? 1ULL << (8 * f->bytes - 1) : 0;
}

static uint64_t implicit_one(const struct field *f)
{
    return 1ULL << f->fraction_bits;
}

static uint64_t infinity_bits(const struct field *f)
{
    return sign_bit(f) - implicit_one(f);
}

static int bias(const struct field *f)
{
    return (int)(infinity_bits(f) >> f->fraction_bits) / 2;
}

static double decode(const struct field *f, uint64_t bits)
{
    uint64_t magnitude = bits & ~sign_bit(f);
    uint64_t fraction = magnitude % implicit_one(f);
    int exponent = (int)(magnitude >> f->fraction_bits);
    double value;

    if (magnitude >= infinity_bits(f))
        value = fraction ? NAN : INFINITY;
    else if (exponent == 0)
        value = ldexp((double)fraction, 1 - bias(f) - f->fraction_bits);
    else
        value = ldexp((double)(fraction + implicit_one(f)), exponent - bias(f) - f->fraction_bits);
    return bits & sign_bit(f) ? -value : value;
}

/* Rounds to nearest even. */
static uint64_t encode(const struct field *f, double value)
{
    uint64_t sign = signbit(value) ? sign_bit(f) : 0;

    if (isnan(value))
        return infinity_bits(f) | implicit_one(f) / 2;
    if (isinf(value))
        return sign | infinity_bits(f);

    int exponent = fabs(value) < ldexp(1, 1 - bias(f)) ? 1 - bias(f) : ilogb(value);
    uint64_t units = (uint64_t)nearbyint(ldexp(fabs(value), f->fraction_bits - exponent));
    uint64_t magnitude = (uint64_t)(exponent + bias(f) - 1) * implicit_one(f) + units;

    return sign | (magnitude < infinity_bits(f) ? magnitude : infinity_bits(f));
}

/* A long double holds every value of every field exactly. */
static long double number(const struct field *f, const unsigned char *element)
{
    uint64_t bits = get(f, element);

    if (f->kind == REAL)
        return decode(f, bits);
    if (f->kind == SIGNED && (bits & sign_bit(f)))
        return (long double)bits - 2.0L * (long double)sign_bit(f);
    return (long double)bits;
}

static const unsigned char *operand(const struct reduction *job, size_t source, size_t index)
{
    return (const unsigned char *)job->sources[source] + index * type_size(job->type);
}

static void pick_best(const struct reduction *job, size_t index, unsigned char *result)
{
    const struct field *f = layouts[job->type];
    const unsigned char *best = operand(job, 0, index);

    for (size_t s = 1; s < job->source_count; s++) {
        const unsigned char *next = operand(job, s, index);
        long double held = number(f, best);
        long double offered = number(f, next);
        bool better =
            job->op == CAIL_MIN || job->op == CAIL_MINLOC ? offered < held : offered > held;

        if (better || (offered == held && number(f + 1, next) < number(f + 1, best)))
            best = next;
    }
    put(f, result, get(f, best));
    put(f + 1, result, get(f + 1, best));
}

static uint64_t apply_to_integers(enum cail_op op, uint64_t a, uint64_t b)
{
    const uint64_t results[CAIL_OP_COUNT] = {
        [CAIL_SUM] = a + b,     [CAIL_PROD] = a * b, [CAIL_LAND] = a && b, [CAIL_LOR] = a || b,
        [CAIL_LXOR] = !a != !b, [CAIL_BAND] = a & b, [CAIL_BOR] = a | b,   [CAIL_BXOR] = a ^ b,
    };
    return results[op];
}

static void compute_integer(const struct reduction *job, size_t index, unsigned char *result)
{
    const struct field *f = layouts[job->type];
    uint64_t value = get(f, operand(job, 0, index));

    for (size_t s = 1; s < job->source_count; s++)
        value = apply_to_integers(job->op, value, get(f, operand(job, s, index)));
    put(f, result, value);
}

/* Everything but double is computed in float. */
static double add(const struct field *f, double a, double b)
{
    return f->bytes == 8 ? a + b : (double)((float)a + (float)b);
}

static double multiply(const struct field *f, double a, double b)
{
    return f->bytes == 8 ? a * b : (double)((float)a * (float)b);
}

static void compute_real(const struct reduction *job, size_t index, unsigned char *result)
{
    const struct field *f = layouts[job->type];
    double a = (double)number(f, operand(job, 0, index));
    double b = (double)number(f + 1, operand(job, 0, index));

    for (size_t s = 1; s < job->source_count; s++) {
        double c = (double)number(f, operand(job, s, index));
        double d = (double)number(f + 1, operand(job, s, index));

        if (job->op == CAIL_SUM) {
            a = add(f, a, c);
            b = add(f, b, d);
        } else if (f[1].kind == NONE) {
            a = multiply(f, a, c);
        } else {
            double real = add(f, multiply(f, a, c), -multiply(f, b, d));

            b = add(f, multiply(f, a, d), multiply(f, b, c));
            a = real;
        }
    }
    put(f, result, encode(f, a));
    if (f[1].kind == REAL)
        put(f + 1, result, encode(f + 1, b));
}

void oracle_reduce(const struct reduction *job, unsigned char *result)
{
    size_t size = type_size(job->type);
    bool picks = job->op == CAIL_MIN || job->op == CAIL_MAX || job->op == CAIL_MINLOC ||
                 job->op == CAIL_MAXLOC;

    memset(result, 0, job->count * size);
    for (size_t i = 0; i < job->count; i++, result += size) {
        if (job->source_count == 1)
            memcpy(result, operand(job, 0, i), size);
        else if (picks)
            pick_best(job, i, result);
        else if (layouts[job->type][0].kind == REAL)
            compute_real(job, i, result);
        else
            compute_integer(job, i, result);
    }
}

static uint64_t awkward_integer(const struct field *f, uint64_t dice, uint64_t noise)
{
    const uint64_t choices[] = {
        0, 0, 1, 2, UINT64_MAX, sign_bit(f), sign_bit(f) - 1, noise | 1, noise | 1, noise,
    };
    return choices[dice % LENGTH(choices)];
}

static uint64_t awkward_real(const struct field *f, uint64_t dice, uint64_t noise)
{
    uint64_t one = encode(f, 1);
    uint64_t fraction = noise % implicit_one(f);
    const uint64_t choices[] = {
        0,
        0,
        one,
        one,
        fraction,
        implicit_one(f),
        infinity_bits(f) - 1,
        infinity_bits(f),
        infinity_bits(f) | fraction,
        noise,
    };
    /* Mostly ordinary numbers, or every long sum would be NaN. */
    uint64_t pick = dice / 2 % (3 * LENGTH(choices));
    uint64_t ordinary = one - 2 * implicit_one(f) + noise % (4 * implicit_one(f));

    return (pick < LENGTH(choices) ? choices[pick] : ordinary) | (dice % 2 ? sign_bit(f) : 0);
}

void fill_awkwardly(enum cail_type type, unsigned char *data, size_t count, uint64_t seed)
{
    size_t size = type_size(type);

    seed = scramble(seed);
    for (size_t i = 0; i < count; i++, data += size) {
        memset(data, (int)(scramble(seed++) & 0xff), size);
        for (size_t part = 0; part < 2; part++, seed += 2) {
            const struct field *f = &layouts[type][part];

            put(f, data,
                (f->kind == REAL ? awkward_real : awkward_integer)(f, scramble(seed),
                                                                   scramble(seed + 1)));
        }
    }
}

/* The fused reduction: every source is read once and every target written once. */
#include "cuda/access.cuh"
#include "cuda/operations.cuh"

namespace
{

/* Sources that a thread requests before it uses any, so that their latencies overlap. */
constexpr unsigned BATCH = 4;

__device__ inline void load_batch(const kernel_arguments &arguments, const Slice &slice,
                                  unsigned first, Vector (&batch)[BATCH])
{
    if (slice.whole) {
#pragma unroll
        for (unsigned i = 0; i < BATCH; i++)
            if (first + i < arguments.sources)
                batch[i] = slice.load_whole(table_word(arguments, first + i));
    } else {
#pragma unroll
        for (unsigned i = 0; i < BATCH; i++)
            if (first + i < arguments.sources)
                batch[i] = slice.load_partial(table_word(arguments, first + i));
    }
}

template <class Operation> struct Accumulator {
    using Element = typename Operation::Element;
    static constexpr unsigned LANES = VECTOR_BYTES / sizeof(Element);

    typename Operation::Value values[LANES];

    __device__ void add(Vector vector, bool first)
    {
        Element elements[LANES];
        memcpy(elements, &vector, VECTOR_BYTES);
#pragma unroll
        for (unsigned i = 0; i < LANES; i++)
            values[i] =
                first ? Operation::begin(elements[i]) : Operation::combine(values[i], elements[i]);
    }

    __device__ Vector result() const
    {
        Element elements[LANES];
#pragma unroll
        for (unsigned i = 0; i < LANES; i++)
            elements[i] = Operation::end(values[i]);
        Vector vector;
        memcpy(&vector, elements, VECTOR_BYTES);
        return vector;
    }
};

/* A thread has read its slice of all sources before it writes, so a target may be a source. */
template <class Operation>
__global__ void __launch_bounds__(BLOCK_THREADS)
    reduce(const __grid_constant__ kernel_arguments arguments)
{
    const Slice slice(arguments);
    if (!slice.bytes)
        return;

    Accumulator<Operation> accumulator = {};
#pragma unroll 1
    for (unsigned first = 0; first < arguments.sources; first += BATCH) {
        Vector batch[BATCH];
        load_batch(arguments, slice, first, batch);
#pragma unroll
        for (unsigned i = 0; i < BATCH; i++)
            if (first + i < arguments.sources)
                accumulator.add(batch[i], i == 0 && first == 0);
    }

    const Vector result = accumulator.result();
#pragma unroll 1
    for (unsigned i = 0; i < arguments.targets; i++)
        slice.store(table_word(arguments, arguments.sources + i), result);
}

template <class Operation> const void *kernel()
{
    return reinterpret_cast<const void *>(reduce<Operation>);
}

template <class T> const void *arithmetic(cail_op op)
{
    return op == CAIL_SUM    ? kernel<Arithmetic<T, CAIL_SUM>>()
           : op == CAIL_PROD ? kernel<Arithmetic<T, CAIL_PROD>>()
                             : nullptr;
}

template <class T, class Wrapping = T> const void *real(cail_op op)
{
    return op == CAIL_MIN   ? kernel<Extreme<T, CAIL_MIN>>()
           : op == CAIL_MAX ? kernel<Extreme<T, CAIL_MAX>>()
                            : arithmetic<Wrapping>(op);
}

template <class T> const void *logical(cail_op op)
{
    return op == CAIL_LAND   ? kernel<Logical<T, CAIL_LAND>>()
           : op == CAIL_LOR  ? kernel<Logical<T, CAIL_LOR>>()
           : op == CAIL_LXOR ? kernel<Logical<T, CAIL_LXOR>>()
                             : nullptr;
}

/* Only MIN and MAX depend on the sign, and the bitwise ops not even on the width. */
template <class T, class Unsigned = T> const void *integer(cail_op op)
{
    switch (op) {
    case CAIL_BAND:
        return kernel<Bitwise<CAIL_BAND>>();
    case CAIL_BOR:
        return kernel<Bitwise<CAIL_BOR>>();
    case CAIL_BXOR:
        return kernel<Bitwise<CAIL_BXOR>>();
    case CAIL_LAND:
    case CAIL_LOR:
    case CAIL_LXOR:
        return logical<Unsigned>(op);
    default:
        return real<T, Unsigned>(op);
    }
}

template <class Word, class Value, class Index> const void *location(cail_op op)
{
    return op == CAIL_MINLOC   ? kernel<Location<Word, Value, Index, CAIL_MINLOC>>()
           : op == CAIL_MAXLOC ? kernel<Location<Word, Value, Index, CAIL_MAXLOC>>()
                               : nullptr;
}

const struct {
    cail_type type;
    const void *(*kernel_for)(cail_op op);
} families[] = {
    { CAIL_INT8, integer<int8_t, uint8_t> },
    { CAIL_UINT8, integer<uint8_t> },
    { CAIL_INT16, integer<int16_t, uint16_t> },
    { CAIL_UINT16, integer<uint16_t> },
    { CAIL_INT32, integer<int32_t, uint32_t> },
    { CAIL_UINT32, integer<uint32_t> },
    { CAIL_INT64, integer<int64_t, uint64_t> },
    { CAIL_UINT64, integer<uint64_t> },
    { CAIL_FLOAT, real<float> },
    { CAIL_DOUBLE, real<double> },
    { CAIL_HALF, real<__half> },
    { CAIL_BFLOAT16, real<__nv_bfloat16> },
    { CAIL_COMPLEX_FLOAT, arithmetic<Complex<float>> },
    { CAIL_COMPLEX_DOUBLE, arithmetic<Complex<double>> },
    { CAIL_BOOL, logical<uint8_t> },
    { CAIL_INT16_INT32, location<uint32_t, int16_t, int32_t> },
    { CAIL_INT32_INT32, location<uint32_t, int32_t, int32_t> },
    { CAIL_INT64_INT32, location<uint64_t, int64_t, int32_t> },
    { CAIL_FLOAT_INT32, location<uint32_t, float, int32_t> },
    { CAIL_DOUBLE_INT32, location<uint64_t, double, int32_t> },
    { CAIL_FLOAT_FLOAT, location<uint32_t, float, float> },
    { CAIL_DOUBLE_DOUBLE, location<uint64_t, double, double> },
};
static_assert(sizeof(families) / sizeof(*families) == CAIL_TYPE_COUNT, "a type has no kernels");

} // namespace

const void *reduce_kernel(cail_type type, cail_op op)
{
    for (const auto &family : families)
        if (family.type == type)
            return family.kernel_for(op);
    return nullptr;
}

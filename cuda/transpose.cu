/* The fused alltoall. One thread exchanges a slice of both blocks of a pair of ranks. */
#include "cuda/access.cuh"

namespace
{

/* The address of @block in the buffer that starts at word @side of @rank's row. */
__device__ inline uint64_t block_address(const kernel_arguments &arguments, unsigned rank,
                                         transpose_row side, unsigned block)
{
    unsigned word = rank * ROW_WORDS + side;
    return table_word(arguments, word) + block * table_word(arguments, word + 1);
}

/* Both blocks are read before either is written, which makes it right in place. */
__global__ void __launch_bounds__(BLOCK_THREADS)
    transpose(const __grid_constant__ kernel_arguments arguments)
{
    const Slice slice(arguments);
    const unsigned ranks = arguments.sources, a = blockIdx.y, distance = blockIdx.z;
    const unsigned b = (a + distance) % ranks;

    /* Ranks that lie opposite each other find one another twice. */
    if (!slice.bytes || (2 * distance == ranks && a > b))
        return;

    const uint64_t from_a = block_address(arguments, a, ROW_FROM, b);
    const uint64_t to_b = block_address(arguments, b, ROW_TO, a);
    if (a == b) {
        if (to_b != from_a)
            slice.store(to_b, slice.load(from_a));
        return;
    }

    const Vector for_b = slice.load(from_a);
    const Vector for_a = slice.load(block_address(arguments, b, ROW_FROM, a));
    slice.store(to_b, for_b);
    slice.store(block_address(arguments, a, ROW_TO, b), for_a);
}

} // namespace

const void *transpose_kernel(void)
{
    return reinterpret_cast<const void *>(transpose);
}

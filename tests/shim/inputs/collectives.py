"""40 allreduces and 20 alltoalls through mpi4py, all checked. Rank 0 prints "ok"."""

import itertools

import numpy as np
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
TYPES = ("int32", "int64", "float32", "float64", "complex128")
COUNTS = (1, 33, 4096, 100003)


def sample(rank: int, start: int, count: int, dtype: str) -> np.ndarray:
    """Whole numbers that are small enough for sums to be exact."""
    values = (np.arange(start, start + count) * 11 + rank * 29) % 97
    return (values * (1 - 2j) if dtype.startswith("complex") else values).astype(dtype)


def require(got: np.ndarray, right: np.ndarray, what: str) -> None:
    if not np.array_equal(got, right):
        print(f"rank {WORLD.rank}: wrong {what} of {got.size} {got.dtype}", flush=True)
        WORLD.Abort(1)


def exchange(dtype: str, count: int) -> None:
    ranks = range(WORLD.size)
    mine = sample(WORLD.rank, 0, count, dtype)
    total = np.sum([sample(rank, 0, count, dtype) for rank in ranks], axis=0)
    result = np.zeros_like(mine)
    WORLD.Allreduce(mine, result)
    require(result, total, "allreduce")
    WORLD.Allreduce(MPI.IN_PLACE, mine)
    require(mine, total, "allreduce in place")

    blocks = sample(WORLD.rank, 0, count * WORLD.size, dtype)
    result = np.zeros_like(blocks)
    WORLD.Alltoall(blocks, result)
    right = np.concatenate([sample(rank, WORLD.rank * count, count, dtype) for rank in ranks])
    require(result, right, "alltoall")


for arguments in itertools.product(TYPES, COUNTS):
    exchange(*arguments)
WORLD.Barrier()
if WORLD.rank == 0:
    print("ok")

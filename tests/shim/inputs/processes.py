"""Reduces NumPy arrays between forks and subprocesses, all checked. Rank 0 prints "ok"."""

import hashlib
import multiprocessing
import subprocess

import numpy as np
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
COUNT, ROUNDS, WORKERS = 1 << 18, 4, 2
# Whole numbers that are small enough for sums to be exact.
BASE = np.arange(COUNT, dtype="float64") % 97
state = BASE.copy()


def require(holds: bool, what: str) -> None:
    if not holds:
        print(f"rank {WORLD.rank}: wrong {what}", flush=True)
        WORLD.Abort(1)


def sum_and_spoil(part: int) -> float:
    """In a worker, which must see the array as it was at the fork, and change only its copy."""
    mine = state[part::WORKERS]
    total = float(mine.sum())
    mine[:] = -1
    return total


for turn in range(ROUNDS):
    state[:] = BASE + turn
    with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
        state += WORLD.rank
        WORLD.Allreduce(MPI.IN_PLACE, state)
        sums = pool.map(sum_and_spoil, range(WORKERS))
    require(sum(sums) == (BASE + turn).sum(), "sum in the workers")
    require(np.array_equal(state, (BASE + turn) * WORLD.size + sum(range(WORLD.size))), "allreduce")

    data = state.tobytes()
    copy = subprocess.run(["cat"], input=data, capture_output=True, check=True).stdout
    require(hashlib.sha256(copy).digest() == hashlib.sha256(data).digest(), "data from a subprocess")

with multiprocessing.get_context("fork").Pool(1) as pool:
    require(np.array_equal(pool.apply(np.negative, (state,)), -state), "array from a worker")
WORLD.Barrier()
if WORLD.rank == 0:
    print("ok")

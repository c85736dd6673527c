"""Reduces NumPy arrays between forks and subprocesses, all checked. Rank 0 prints "ok".

usage: processes.py ROUNDS ELEMENTS SORTS

Each round forks a pool whose workers shuffle and sort their part of the array SORTS times.
"""

import hashlib
import multiprocessing
import subprocess
import sys

import numpy as np
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
ROUNDS, COUNT, SORTS = map(int, sys.argv[1:])
WORKERS = 2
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
    generator = np.random.default_rng(part)
    for _ in range(SORTS):
        generator.shuffle(mine)
        mine.sort()
    total = float(mine.sum())
    mine[:] = -1
    return total


times = []
for turn in range(ROUNDS):
    start = MPI.Wtime()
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
    times.append(MPI.Wtime() - start)

with multiprocessing.get_context("fork").Pool(1) as pool:
    require(np.array_equal(pool.apply(np.negative, (state,)), -state), "array from a worker")
WORLD.Barrier()
if WORLD.rank == 0:
    print("step_seconds", min(times), "result", state.sum())
    print("ok")

"""Trains a residual network by data-parallel gradient descent. Each layer is a bucket of 4 MiB.

usage: training.py STEPS blocking|overlap

`cail-bench --train` has the same calls, but fits its computation to each run's native allreduce,
so the lengths of two of its runs cannot be compared.
"""

import sys
import zlib

import numpy as np
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
STEPS, OVERLAP = int(sys.argv[1]), sys.argv[2] == "overlap"
LAYERS, WIDTH, BATCH, RATE = 6, 1024, 64, 0.005

common, own = np.random.default_rng(0), np.random.default_rng(1 + WORLD.rank)
weights = [common.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH for _ in range(LAYERS)]
gradients = [np.empty_like(layer) for layer in weights]


def train() -> float:
    """One step towards reversing the input. Returns this rank's loss."""
    activations = [own.standard_normal((BATCH, WIDTH), np.float32)]
    branches = []
    for layer in weights:
        branches.append(np.tanh(activations[-1] @ layer))
        activations.append(activations[-1] + branches[-1])
    error = activations[-1] - activations[0][:, ::-1]
    loss = float(np.mean(error**2))

    error *= RATE / (BATCH * WORLD.size)
    requests = []
    for i in reversed(range(LAYERS)):
        inner = error * (1 - branches[i]**2)
        np.matmul(activations[i].T, inner, out=gradients[i])
        if OVERLAP:
            requests.append(WORLD.Iallreduce(MPI.IN_PLACE, gradients[i]))
        else:
            WORLD.Allreduce(MPI.IN_PLACE, gradients[i])
        error += inner @ weights[i].T
    MPI.Request.Waitall(requests)
    for layer, gradient in zip(weights, gradients):
        layer -= gradient
    return loss


times = []
for _ in range(STEPS):
    start = MPI.Wtime()
    last_loss = train()
    times.append(MPI.Wtime() - start)

if len(set(WORLD.allgather(tuple(zlib.crc32(layer.data) for layer in weights)))) > 1:
    print("the ranks' weights differ", file=sys.stderr, flush=True)
    WORLD.Abort(1)
mean_loss = WORLD.allreduce(last_loss) / WORLD.size
if WORLD.rank == 0:
    print("step_seconds", np.median(times), "result", mean_loss)

"""Solves the heat equation in a periodic cube, with a distributed FFT there and back in each step.

usage: fft.py STEPS

Each rank has a slab of 16 planes, and an alltoall transposes the slabs.
"""

import sys

import numpy as np
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
STEPS, PLANES, TIME_STEP = int(sys.argv[1]), 16, 1e-4
N = PLANES * WORLD.size
MINE = slice(WORLD.rank * PLANES, (WORLD.rank + 1) * PLANES)
WAVES = ((1, 2, 3), (5, -3, 1), (-2, 7, 4))


def forward(slab: np.ndarray) -> np.ndarray:
    """From a part of the first axis to a part of the second."""
    planes = np.fft.fft2(slab).reshape(PLANES, WORLD.size, PLANES, N)
    blocks = np.ascontiguousarray(planes.swapaxes(0, 1))
    pencils = np.empty((N, PLANES, N), complex)
    WORLD.Alltoall(blocks, pencils)
    return np.fft.fft(pencils, axis=0)


def backward(spectrum: np.ndarray) -> np.ndarray:
    pencils = np.ascontiguousarray(np.fft.ifft(spectrum, axis=0))
    blocks = np.empty((WORLD.size, PLANES, PLANES, N), complex)
    WORLD.Alltoall(pencils, blocks)
    return np.fft.ifft2(blocks.swapaxes(0, 1).reshape(PLANES, N, N))


def exact(time: float) -> np.ndarray:
    angles = np.arange(N) * 2 * np.pi / N
    x, y, z = np.ix_(angles[MINE], angles, angles)
    return np.sum([np.exp(1j * a * x - (a * a + b * b + c * c) * time) * np.exp(1j * b * y) *
                   np.exp(1j * c * z) for a, b, c in WAVES], axis=0)


numbers = np.fft.fftfreq(N, 1 / N)
kx, ky, kz = np.ix_(numbers, numbers[MINE], numbers)
decay = np.exp(-(kx**2 + ky**2 + kz**2) * TIME_STEP)
field, times = exact(0), []
for _ in range(STEPS):
    start = MPI.Wtime()
    field = backward(forward(field) * decay)
    times.append(MPI.Wtime() - start)

error = np.abs(field - exact(STEPS * TIME_STEP)).max()
if not error < 1e-9:
    print(f"rank {WORLD.rank}: the field is wrong by {error}", file=sys.stderr, flush=True)
    WORLD.Abort(1)
power = WORLD.allreduce(np.vdot(field, field).real / N**3)
if WORLD.rank == 0:
    print("step_seconds", np.median(times), "result", power)

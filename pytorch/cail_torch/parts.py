"""
Brings each rank's part of the report to rank 0. A rank may be leaving because it has failed, while
the others wait for it in a call. So only rank 0 waits here, and not for long.
"""

import sys
import time

import torch.distributed as dist

PIECE_BYTES = 4 << 20  # A TCPStore takes values of up to 8 MiB.
PATIENCE_SECONDS, PATIENCE_IN_EXCEPTION_SECONDS = 60.0, 1.0


def hand_in(store: dist.Store, rank: int, part: bytes) -> None:
    offsets = range(0, len(part), PIECE_BYTES)
    for index, offset in enumerate(offsets):
        store.set(f"report/{rank}/{index}", part[offset : offset + PIECE_BYTES])
    store.set(f"report/{rank}", str(len(offsets)))
    store.check([f"report/{rank}"])  # set() does not wait until the store has the value.


def collect(store: dist.Store, size: int) -> list[bytes]:
    """The parts of all ranks but 0."""
    error = sys.exc_info()[1]
    is_failing = error.code if isinstance(error, SystemExit) else error
    seconds = PATIENCE_IN_EXCEPTION_SECONDS if is_failing else PATIENCE_SECONDS
    deadline, parts = time.monotonic() + seconds, []
    for rank in range(1, size):
        while not store.check([f"report/{rank}"]):
            if time.monotonic() > deadline:
                raise TimeoutError(f"rank {rank} did not finish within {seconds:g} s of rank 0")
            time.sleep(0.01)
        pieces = range(int(_take(store, f"report/{rank}")))
        parts.append(b"".join(_take(store, f"report/{rank}/{index}") for index in pieces))
    return parts


def _take(store: dist.Store, key: str) -> bytes:
    value: bytes = store.get(key)
    store.delete_key(key)  # The store may outlast the job.
    return value

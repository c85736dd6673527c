"""The error for ranks that have made different calls. CAIL knows their sizes, but not their shapes."""

import time

import torch.distributed as dist

from .call import Call
from .errors import Disagreement

# The root of a small call does not wait for the others, and so may never come.
PATIENCE_SECONDS = 2.0
CALLS_SHOWN_MAX = 4


def explain_disagreement(
    store: dist.Store, rank: int, size: int, number: int, call: Call, why: str
) -> dist.DistBackendError:
    keys = [f"disagreement/{number}/{other}" for other in range(size)]
    store.set(keys[rank], str(call))
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (in_step := store.check(keys)) and time.monotonic() < deadline:
        time.sleep(0.01)

    callers: dict[str, int] = {}
    for other, key in enumerate(keys):
        if len(callers) < CALLS_SHOWN_MAX and store.check([key]):
            callers.setdefault(store.get(key).decode(), other)
    calls = "; ".join(f"rank {other} called {text}" for text, other in callers.items())
    return (Disagreement if in_step else dist.DistBackendError)(f"{calls} ({why})")

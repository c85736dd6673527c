"""The torch.distributed backend "cail". Importing this package registers it."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup, Store

__all__ = ["register"]


def _create(store: Store, rank: int, size: int, timeout: timedelta) -> ProcessGroup:
    from .process_group import ProcessGroupCail

    return ProcessGroupCail(store, rank, size, timeout)


def register() -> None:
    """Make "cail" known to init_process_group(). PyTorch calls this as it is imported."""
    # Not at the top: importing torch calls this function, which must exist by then.
    import torch.distributed as dist

    if dist.is_available() and not hasattr(dist.Backend, "CAIL"):
        dist.Backend.register_backend("cail", _create, devices=["cpu", "cuda"])


register()

"""A group's buffers on one GPU."""

import ctypes
import functools
from types import SimpleNamespace

import torch
from torch import Tensor

from .buffers import Memory, as_bytes

POINTER_IS_IPC_CAPABLE, POINTER_HANDLE_TYPES = 10, 14
HANDLE_POSIX_FD = 1
PINNED_BYTES = 4 << 20
# A daemon that dies in mid-write takes the input of a call in place with it. Copying that first
# costs little time on a GPU, and up to this much memory.
KEPT_INPUT_BYTES_MAX = 256 << 20
# Streams come from a pool for each priority, and programs use 0 and -1. This one must not turn out
# to be one that the program has told to wait for a later call.
STREAM_PRIORITY = -2


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _attribute(tensor: Tensor, which: int) -> int:
    """0 if the driver does not say."""
    value = ctypes.c_uint64()
    _driver().cuPointerGetAttribute(ctypes.byref(value), which, ctypes.c_uint64(tensor.data_ptr()))
    return value.value


def _can_be_shared(tensor: Tensor) -> bool:
    """Memory from cudaMallocAsync cannot, nor expandable segments that have no descriptors."""
    return bool(
        tensor.nbytes == 0
        or _attribute(tensor, POINTER_IS_IPC_CAPABLE)
        or _attribute(tensor, POINTER_HANDLE_TYPES) & HANDLE_POSIX_FD
    )


class DeviceMemory(Memory):
    def __init__(self, device: torch.device) -> None:
        self.own_stream = torch.cuda.Stream(device, priority=STREAM_PRIORITY)
        self.stream = self.own_stream.cuda_stream
        self._device = device
        # Pinning can wait for the whole device, and so for later calls.
        self._pinned = torch.empty(PINNED_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True)
        self._spares: dict[str, Tensor] = {}
        self._addresses: list[ctypes.c_uint64] = []

    def can_use(self, tensor: Tensor) -> bool:
        return super().can_use(tensor) and _can_be_shared(tensor)

    def keeps_input(self, size: int) -> bool:
        return size <= KEPT_INPUT_BYTES_MAX

    def allocate(self, purpose: str, size: int) -> Tensor:
        """A group's calls follow one another on the GPU, so all can use the same spare."""
        spare = self._spares.get(purpose)
        if spare is not None and len(spare) >= size:
            return spare[:size]
        buffer = torch.empty(size, dtype=torch.uint8, device=self._device)
        if _can_be_shared(buffer):
            return buffer
        # Queued calls may still use the one that this replaces. Doubling bounds what those hold.
        capacity = max(size, 0 if spare is None else 2 * len(spare))
        address = ctypes.c_uint64()
        torch.cuda.current_stream().query()  # gives this thread the context
        if _driver().cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(capacity)) != 0:
            return buffer  # CAIL stages it through the host.
        self._addresses.append(address)
        layout = {
            "shape": (capacity,),
            "typestr": "|u1",
            "data": (address.value, False),
            "version": 2,
        }
        spare = torch.as_tensor(
            SimpleNamespace(__cuda_array_interface__=layout), device=self._device
        )
        self._spares[purpose] = spare
        return spare[:size]

    def on_host(self, buffer: Tensor, load: bool) -> Tensor:
        copy = super().allocate("", buffer.nbytes)
        if load:
            self._copy(copy, as_bytes(buffer))
        return copy

    def write_back(self, buffer: Tensor, from_host: Tensor) -> None:
        self._copy(as_bytes(buffer), from_host)

    def _copy(self, target: Tensor, source: Tensor) -> None:
        """With no kernel and no pageable transfer, either of which may wait for other streams."""
        for to, piece in zip(target.split(PINNED_BYTES), source.split(PINNED_BYTES)):
            to.copy_(self._pinned[: len(piece)].copy_(piece))

    def close(self) -> None:
        if self._addresses:
            with torch.cuda.device(self._device):
                torch.cuda.synchronize()
                self._spares.clear()
                while self._addresses:
                    _driver().cuMemFree_v2(self._addresses.pop())

"""Calls that a CUDA stream orders, and what their rescue may use."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from .buffers import Buffers
from .client import Queued


class CallStream:
    """One for all groups on a GPU, as cail_enqueue() requires."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self.unqueued: set[object] = set()  # a token for each pending call that a thread runs

    @staticmethod
    @functools.cache
    def of(device: torch.device) -> "CallStream":
        return CallStream(device)


class QueuedBuffers:
    """
    Stands in for the Buffers of a queued call. The program may keep other threads out of CUDA while
    it waits for the call, so this has no CUDA tensor: even freeing one can enter the driver. The
    stream's order keeps the addresses valid, whatever has become of the tensors.
    """

    def __init__(self, buffers: Buffers, queued: Queued) -> None:
        self.call, self.in_place, self.queued = buffers.call.outline(), buffers.in_place, queued
        self._send, self._send_bytes = buffers.send.data_ptr(), buffers.send.nbytes
        self._recv, self._recv_bytes = buffers.recv.data_ptr(), buffers.recv.nbytes

    @contextmanager
    def on_host(self) -> Iterator[tuple[Tensor, Tensor]]:
        with torch.inference_mode():
            send = _host_bytes(self._send_bytes)
            recv = send if self.in_place else _host_bytes(self._recv_bytes)
            self.queued.copy(send.data_ptr(), self._send, self._send_bytes)
            yield send, recv
            self.queued.copy(self._recv, recv.data_ptr(), self._recv_bytes)


def _host_bytes(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu")

"""A call's tensors as two contiguous buffers, with copies only where they are needed."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from . import abi
from .call import Call

_NOTHING = torch.empty(0, dtype=torch.uint8, device="cpu")


def as_bytes(tensor: Tensor) -> Tensor:
    """A view of a contiguous tensor."""
    return tensor.data.as_strided((tensor.numel(),), (1,)).view(torch.uint8)


class Memory:
    """Where a call's buffers lie. This is the host; see DeviceMemory."""

    stream: int | None = None

    def can_use(self, tensor: Tensor) -> bool:
        """A subclass that wraps another tensor has no memory of its own."""
        return (
            tensor.is_contiguous()
            and not (tensor.is_conj() or tensor.is_neg())
            and type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
        )

    def keeps_input(self, size: int) -> bool:
        """Whether a call in place should read from a copy."""
        return False

    def allocate(self, purpose: str, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cpu")

    def on_host(self, buffer: Tensor, load: bool) -> Tensor:
        """The bytes of `buffer` in host memory; without `load`, perhaps only room for them."""
        return as_bytes(buffer)

    def write_back(self, buffer: Tensor, from_host: Tensor) -> None:
        """Store what on_host() has returned. On the host, that was the buffer itself."""


def _pieces(buffer: Tensor, tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    pieces = buffer.split([tensor.numel() for tensor in tensors])
    return ((piece.view(tensor.shape), tensor) for piece, tensor in zip(pieces, tensors))


def _blocks(sizes: Sequence[int] | None) -> Any:
    if sizes is None:
        return None
    return (abi.Block * len(sizes))(*map(abi.Block, itertools.accumulate(sizes, initial=0), sizes))


class Buffers:
    """
    Copies run in inference mode, the only one that may write every kind of tensor. Like the
    collective itself, they are hidden from autograd.
    """

    def __init__(self, call: Call, memory: Memory, rank: int, size: int) -> None:
        self.call, self.memory, self._size = call, memory, size
        factor = call.reduction.factor if call.reduction else None
        self.send = self._provide("send", call.inputs, load=True, copy=factor is not None)
        if factor is not None:
            with torch.inference_mode():
                self.send.mul_(factor)

        if call.outputs is call.inputs and not memory.keeps_input(self.send.nbytes):
            self.recv = self.send
            return
        self.recv = self._provide("recv", call.outputs, load=False)
        if self._overlap(rank):
            self.send = self._provide("send", call.inputs, load=True, copy=True)

    @property
    def in_place(self) -> bool:
        return self.send is self.recv

    def _provide(
        self, purpose: str, tensors: Sequence[Tensor], load: bool, copy: bool = False
    ) -> Tensor:
        if not tensors:
            return _NOTHING
        if len(tensors) == 1 and not copy and self.memory.can_use(tensors[0]):
            return tensors[0]
        with torch.inference_mode():
            size = sum(tensor.nbytes for tensor in tensors)
            buffer = self.memory.allocate(purpose, size).view(tensors[0].dtype)
            for piece, tensor in _pieces(buffer, tensors) if load else ():
                piece.copy_(tensor)
        return buffer

    def _overlap(self, rank: int) -> bool:
        """Whether the buffers overlap, other than as an allgather's in place."""
        offset = self.send.data_ptr() - self.recv.data_ptr()
        if self.call.collective == abi.Collective.ALLGATHER and offset == rank * self.send.nbytes:
            return False
        return bool(-self.send.nbytes < offset < self.recv.nbytes)

    def describe(self) -> abi.Call:
        call, reduction = self.call, self.call.reduction
        # CAIL would skip a call without data, and so not notice a rank that has some.
        if call.block_bytes == 0 and call.collective != abi.Collective.ALLTOALLV:
            return abi.Call(abi.Collective.BARRIER)
        return abi.Call(
            call.collective,
            self.send.data_ptr(),
            self.recv.data_ptr(),
            call.block_bytes // (reduction.dtype.itemsize if reduction else 1),
            reduction.cail_type if reduction else 0,
            reduction.cail_op if reduction else 0,
            call.root,
            _blocks(call.send_sizes),
            _blocks(call.recv_sizes),
        )

    @contextmanager
    def on_host(self) -> Iterator[tuple[Tensor, Tensor]]:
        """The bytes of both buffers, for gloo."""
        with torch.inference_mode():
            send = self.memory.on_host(self.send, load=True)
            recv = send if self.in_place else self.memory.on_host(self.recv, load=False)
            yield send, recv
            self.memory.write_back(self.recv, recv)

    def deliver(self) -> None:
        """Turn what has been received into the call's outputs."""
        outputs, reduction = self.call.outputs, self.call.reduction
        if outputs and reduction and reduction.averages:
            rounding = None if reduction.dtype.is_floating_point else "trunc"
            with torch.inference_mode():
                self.recv.data.div_(self._size, rounding_mode=rounding)
        if outputs and self.recv is not outputs[0]:
            with torch.inference_mode():
                for piece, tensor in _pieces(self.recv, outputs):
                    tensor.data.copy_(piece)

"""The gloo group inside a process group: it runs calls when CAIL cannot, and carries the votes."""

from array import array
from collections.abc import Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from .abi import Collective
from .call import Call
from .reduction import Reduction

TEXT_BYTES = 512


def _finish(work: dist.Work) -> None:
    """A time-out or a dead rank is the same exception on either route."""
    try:
        work.wait()
    except RuntimeError as error:
        raise dist.DistBackendError(f"a call failed on gloo: {error}") from None


class Gloo:
    """Buffers are bytes in host memory. They are used in inference mode: see Buffers."""

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        self.backend = dist.ProcessGroupGloo(store, rank, size, timeout)
        self._rank, self._size = rank, size

    def allgather(self, mine: bytes) -> bytes:
        """For a few bytes, which take one step this way, and one for each rank in gloo's ring."""
        send, recv = bytearray(mine * self._size), bytearray(len(mine) * self._size)
        self._exchange(
            torch.frombuffer(send, dtype=torch.uint8),
            [],
            torch.frombuffer(recv, dtype=torch.uint8),
            [],
        )
        return bytes(recv)

    def maximum(self, words: Sequence[int]) -> list[int]:
        everyone = memoryview(self.allgather(array("q", words).tobytes())).cast("q")
        return [max(everyone[i :: len(words)]) for i in range(len(words))]

    def broadcast(self, buffer: Tensor, root: int) -> None:
        _finish(self.backend.broadcast(buffer, root))

    def broadcast_text(self, text: str, root: int) -> str:
        data = bytearray(text.encode(errors="replace")[:TEXT_BYTES].ljust(TEXT_BYTES))
        self.broadcast(torch.frombuffer(data, dtype=torch.uint8), root)
        return data.decode(errors="replace").rstrip()

    def reduce(self, buffer: Tensor, reduction: Reduction, root: int | None = None) -> None:
        """In place. Without a root, every rank gets the result."""
        elements = buffer.view(reduction.dtype)
        # The one dtype that CAIL reduces and gloo does not.
        operands = elements.int() if reduction.dtype == torch.int16 else elements
        if root is None:
            _finish(self.backend.allreduce(operands, reduction.gloo_op))
        else:
            _finish(self.backend.reduce(operands, root, reduction.gloo_op))
        elements.copy_(operands)

    def reduce_sparse(self, tensor: Tensor, reduction: Reduction) -> None:
        _finish(self.backend.allreduce(tensor, reduction.gloo_op))
        if reduction.averages:
            tensor.div_(self._size)

    def run(self, call: Call, send: Tensor, recv: Tensor) -> None:
        """Only `recv` is written."""
        if call.reduction:
            self._run_reduction(call, call.reduction, send, recv)
        elif call.collective == Collective.BARRIER:
            options = dist.BarrierOptions()
            options.timeout = call.timeout or options.timeout
            _finish(self.backend.barrier(options))
        elif call.collective == Collective.BCAST:
            self.broadcast(send if self._rank == call.root else recv, call.root)
        else:
            self._run_exchange(call, send, recv)

    def _run_reduction(self, call: Call, reduction: Reduction, send: Tensor, recv: Tensor) -> None:
        whole = recv.copy_(send) if len(recv) == len(send) else send.clone()
        self.reduce(whole, reduction, call.root if call.collective == Collective.REDUCE else None)
        if whole is not recv and len(recv) > 0:
            sizes = call.send_sizes or [call.block_bytes] * self._size
            recv.copy_(whole.narrow(0, sum(sizes[: self._rank]), len(recv)))

    def _run_exchange(self, call: Call, send: Tensor, recv: Tensor) -> None:
        """Gloo has uneven blocks only in its alltoall, of which all these are special cases."""

        def with_each(buffer: Tensor) -> list[int]:
            return [len(buffer) // self._size] * self._size

        def with_root(buffer: Tensor) -> list[int]:
            return [len(buffer) * (rank == call.root) for rank in range(self._size)]

        if call.collective in (Collective.ALLGATHER, Collective.ALLGATHERV):
            send = send.repeat(self._size)
        sent = with_root if call.collective == Collective.GATHER else with_each
        received = with_root if call.collective == Collective.SCATTER else with_each
        self._exchange(send, call.send_sizes or sent(send), recv, call.recv_sizes or received(recv))

    def _exchange(
        self, send: Tensor, send_sizes: Sequence[int], recv: Tensor, recv_sizes: Sequence[int]
    ) -> None:
        options = dist.AllToAllOptions()
        _finish(self.backend.alltoall_base(recv, send, recv_sizes, send_sizes, options))

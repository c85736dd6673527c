"""The interface of torch.distributed, each of whose collectives describes a Call."""

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .abi import Collective
from .call import Call
from .communicator import Communicator
from .dispatcher import Dispatcher
from .reduction import Reduction, reduction_of
from .work import Receipt, Work

Tensors = Sequence[Tensor]


def _only(items: Any) -> Any:
    """The interface takes lists, from when a process could give a tensor for each of its GPUs."""
    if isinstance(items, Tensor):
        return items
    if len(items) != 1:
        raise ValueError(f"the cail backend takes one tensor from each rank, not {len(items)}")
    return items[0]


def _reduction(tensor: Tensor, opts: Any) -> Reduction:
    """`opts` may also be the operation itself."""
    op = dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)
    return reduction_of(tensor.dtype, op)


class ProcessGroupCail(dist.ProcessGroup):
    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self._rank, self._size, self._store = rank, size, store
        self._communicator = Communicator(store, rank, size, timeout)
        self._dispatcher = Dispatcher(self._communicator)
        self._close = weakref.finalize(self, self._dispatcher.close)
        self._coalesced: list[Work] | None = None

        # Whatever is not overridden here reaches this backend.
        self._gloo = self._communicator.gloo.backend
        self._set_default_backend(self.BackendType.CUSTOM)
        for device in "cpu", "cuda":
            self._register_backend(torch.device(device), self.BackendType.CUSTOM, self._gloo)

    def getBackendName(self) -> str:
        return "cail"

    def get_group_store(self) -> dist.Store:
        return self._store

    def set_timeout(self, timeout: timedelta) -> None:
        self._communicator.set_timeout(timeout)
        self._gloo.set_timeout(timeout)

    def abort(self) -> None:
        self._dispatcher.abort()
        self._close()

    def shutdown(self) -> None:
        self._close()

    # ---- Checks and submission ----

    def _submit(self, call: Call, opts: Any, results: Tensors | None = None) -> Work:
        call.blocking = not getattr(opts, "asyncOp", True)
        work = self._dispatcher.submit(call, call.outputs if results is None else results)
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def _join(self, works: Iterable[Work]) -> Work:
        """Calls finish in order, so the last can stand for all."""
        *earlier, last = list(works) or [Work.of_nothing()]
        last.earlier = [*earlier, *last.earlier]
        last.results = [tensor for work in (*earlier, last) for tensor in work.results]
        return last

    def _root(self, opts: Any) -> int:
        root: int = getattr(opts, "rootRank", opts or 0)
        if not 0 <= root < self._size:
            raise ValueError(f"the root is {root}; it must be a rank from 0 to {self._size - 1}")
        return root

    def _sizes(self, blocks: Tensors, own: Tensor | None = None) -> list[int]:
        """Of a list with a tensor for each rank, of which this rank's must match `own`."""
        if len(blocks) != self._size:
            raise ValueError(f"expected a tensor for each of {self._size} ranks, not {len(blocks)}")
        if own is not None and blocks[self._rank].numel() != own.numel():
            raise ValueError(
                f"the list has shape {list(blocks[self._rank].shape)} for rank {self._rank}, "
                f"whose own tensor has {list(own.shape)}"
            )
        return [block.nbytes for block in blocks]

    def _check_multiple(self, whole: Tensors, block: Tensor) -> None:
        if len(whole) not in (1, self._size) or any(
            part.numel() * len(whole) != block.numel() * self._size for part in whole
        ):
            raise ValueError(
                f"expected {self._size} times as many elements as in shape {list(block.shape)}, "
                f"not {', '.join(str(list(part.shape)) for part in whole) or 'none'}"
            )

    def _split_sizes(self, tensor: Tensor, rows: Sequence[int] | None) -> list[int]:
        length = tensor.shape[0] if tensor.dim() > 0 else 1
        rows = rows or [length // self._size] * self._size
        if len(rows) != self._size or sum(rows) != length or min(rows) < 0:
            raise ValueError(
                f"cannot split shape {list(tensor.shape)} into {list(rows)} rows for "
                f"{self._size} ranks"
            )
        return [count * math.prod(tensor.shape[1:]) * tensor.itemsize for count in rows]

    # ---- Collectives ----

    def allreduce(self, tensors: Tensors | Tensor, opts: Any = None) -> Work:
        return self._allreduce([_only(tensors)], opts)

    def _allreduce(self, tensors: Tensors, opts: Any) -> Work:
        size = sum(tensor.numel() for tensor in tensors) * tensors[0].itemsize
        reduction = _reduction(tensors[0], opts)
        return self._submit(Call(Collective.ALLREDUCE, tensors, tensors, size, reduction), opts)

    def reduce(self, tensors: Tensors, opts: Any = None) -> Work:
        tensor, root = _only(tensors), self._root(opts)
        inputs = [tensor]
        outputs = inputs if self._rank == root else []
        call = Call(
            Collective.REDUCE, inputs, outputs, tensor.nbytes, _reduction(tensor, opts), root
        )
        return self._submit(call, opts, inputs)

    def broadcast(self, tensors: Tensors | Tensor, opts: Any = None) -> Work:
        tensor, root = _only(tensors), self._root(opts)
        inputs, outputs = ([tensor], []) if self._rank == root else ([], [tensor])
        call = Call(Collective.BCAST, inputs, outputs, tensor.nbytes, root=root)
        return self._submit(call, opts, [tensor])

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        blocks, own = _only(outputs), _only(inputs)
        sizes = self._sizes(blocks, own)
        call = Call(Collective.ALLGATHER, [own], list(blocks), max(sizes))
        if min(sizes) != max(sizes):
            call.collective, call.recv_sizes = Collective.ALLGATHERV, sizes
        return self._submit(call, opts)

    def all_gather_single(self, output: Tensor, own: Tensor, opts: Any = None) -> Work:
        self._check_multiple([output], own)
        return self._submit(Call(Collective.ALLGATHER, [own], [output], own.nbytes), opts)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        own, blocks = _only(outputs), _only(inputs)
        sizes = self._sizes(blocks, own)
        call = Call(
            Collective.REDUCE_SCATTER, list(blocks), [own], max(sizes), _reduction(own, opts)
        )
        if min(sizes) != max(sizes):
            call.send_sizes = sizes
        return self._submit(call, opts)

    def reduce_scatter_single(self, own: Tensor, whole: Tensor, opts: Any = None) -> Work:
        self._check_multiple([whole], own)
        call = Call(Collective.REDUCE_SCATTER, [whole], [own], own.nbytes, _reduction(own, opts))
        return self._submit(call, opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        sent, received = self._sizes(inputs), self._sizes(outputs)
        call = Call(Collective.ALLTOALLV, list(inputs), list(outputs), 0, None, 0, sent, received)
        return self._submit(call, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        whole: Tensor,
        output_rows: Sequence[int] | None,
        input_rows: Sequence[int] | None,
        opts: Any = None,
    ) -> Work:
        sent, received = (
            self._split_sizes(whole, input_rows),
            self._split_sizes(output, output_rows),
        )
        if output_rows or input_rows:
            call = Call(Collective.ALLTOALLV, [whole], [output], 0, None, 0, sent, received)
        elif sent == received:
            call = Call(Collective.ALLTOALL, [whole], [output], sent[0])
        else:
            raise ValueError(f"cannot exchange shape {list(whole.shape)} for {list(output.shape)}")
        return self._submit(call, opts)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        own, root = _only(inputs), self._root(opts)
        blocks = list(_only(outputs)) if self._rank == root else []
        if self._rank == root:
            self._check_multiple(blocks, own)
        return self._submit(Call(Collective.GATHER, [own], blocks, own.nbytes, root=root), opts)

    def gather_single(self, output: Tensor, own: Tensor, opts: Any = None) -> Work:
        return self.gather([[output]], [own], opts)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        own, root = _only(outputs), self._root(opts)
        blocks = list(_only(inputs)) if self._rank == root else []
        if self._rank == root:
            self._check_multiple(blocks, own)
        return self._submit(Call(Collective.SCATTER, blocks, [own], own.nbytes, root=root), opts)

    def barrier(self, opts: Any = None) -> Work:
        timeout = opts.timeout if opts and opts.timeout > timedelta(0) else None
        return self._submit(Call(Collective.BARRIER, (), (), 0, timeout=timeout), opts)

    def monitored_barrier(self, *args: Any, **kwargs: Any) -> None:
        self._dispatcher.drain()  # The pending calls may use gloo too.
        self._gloo.monitored_barrier(*args, **kwargs)

    # ---- Coalesced forms ----

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        runs = itertools.groupby(tensors, lambda tensor: tensor.dtype)
        return self._join(self._allreduce(list(run), opts) for _, run in runs)

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        """`outputs` has a list for each rank, shaped like `inputs`."""
        pairs = list(zip(zip(*outputs, strict=True), inputs, strict=True))
        return self._join(self.allgather([blocks], [own], opts) for blocks, own in pairs)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs = list(zip(outputs, inputs, strict=True))
        return self._join(self.all_gather_single(*pair, opts) for pair in pairs)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs = list(zip(outputs, inputs, strict=True))
        return self._join(self.reduce_scatter_single(*pair, opts) for pair in pairs)

    def _start_coalescing(self, device: torch.device) -> None:
        self._coalesced = []

    def _end_coalescing(self, device: torch.device) -> Work:
        works, self._coalesced = self._coalesced or [], None
        return self._join(works)

    # The names of other releases.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    alltoall_base = all_to_all_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    start_coalescing, end_coalescing = _start_coalescing, _end_coalescing

    # ---- Point to point. Gloo takes only contiguous host memory. ----

    def send(self, tensors: Tensors, peer: int, tag: int) -> dist.Work:
        return self._gloo.send([_only(tensors).detach().cpu().contiguous()], peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> dist.Work:
        return _receive(_only(tensors), lambda into: self._gloo.recv([into], peer, tag))

    def recv_anysource(self, tensors: Tensors, tag: int) -> dist.Work:
        return _receive(_only(tensors), lambda into: self._gloo.recv_anysource([into], tag))


def _receive(tensor: Tensor, start: Callable[[Tensor], dist.Work]) -> dist.Work:
    if tensor.is_cpu and tensor.is_contiguous():
        return start(tensor)
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    return Receipt(start(copy), lambda: tensor.data.copy_(copy))

"""The result of every collective, in every form, against values that each rank works out alone."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from rig import Job, Rank, raises, start_cluster
from torch import Tensor
from torch.distributed import ReduceOp

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
OPS: list[tuple[Any, Callable[[Tensor, Tensor], Tensor], list[torch.dtype]]] = [
    (ReduceOp.SUM, torch.add, [*INTEGERS, *FLOATS, torch.bool, torch.complex64]),
    (ReduceOp.AVG, torch.add, [torch.int32, *FLOATS]),
    (ReduceOp.PRODUCT, torch.mul, [*INTEGERS, *FLOATS, torch.bool]),
    (ReduceOp.MIN, torch.minimum, [*INTEGERS, *FLOATS, torch.bool]),
    (ReduceOp.MAX, torch.maximum, [*INTEGERS, *FLOATS, torch.bool]),
    (ReduceOp.BAND, torch.bitwise_and, [*INTEGERS, torch.bool]),
    (ReduceOp.BOR, torch.bitwise_or, [*INTEGERS, torch.bool]),
    (ReduceOp.BXOR, torch.bitwise_xor, [*INTEGERS, torch.bool]),
]


def data(rank: int, rows: int, dtype: torch.dtype = torch.float32, salt: int = 0) -> Tensor:
    """Small enough that sums and products of three are exact in every dtype."""
    index = torch.arange(2 * rows).view(rows, 2)
    values = (index * (2 * rank + 1) + index // 11 + rank + salt) % 7 - 2
    return (values % 2 if dtype == torch.bool else values).to(dtype)


def same(actual: Tensor, expected: Tensor) -> None:
    if actual.dtype != expected.dtype or not torch.equal(actual.cpu(), expected):
        torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0)


class Checks:
    """Blocks have `rows` rows. Rank 0 makes its calls asynchronously, and the others do not."""

    def __init__(self, rank: Rank, made: Counter[str], rows: int, strided: bool) -> None:
        self.rank, self.ranks, self.root = rank.index, range(rank.size), rank.size - 1
        self.device, self.made, self.rows, self.strided = rank.device, made, rows, strided

    def place(self, values: Tensor) -> Tensor:
        tensor = torch.empty((len(values), 3 if self.strided else 2), dtype=values.dtype)
        return tensor.to(self.device)[:, :2].copy_(values)

    def room(self, rows: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.place(torch.full((rows, 2), 99).to(dtype))

    def call(self, name: str, function: Callable[..., Any], *args: Any, calls: int = 1) -> None:
        self.made[name if self.rows > 0 or name == "alltoallv" else "barrier"] += calls
        if work := function(*args, async_op=self.rank == 0):
            work.wait()

    def total(self, rows: int, salt: int = 0) -> Tensor:
        return torch.stack([data(rank, rows, salt=salt) for rank in self.ranks]).sum(0)

    def reductions(self) -> None:
        for op, combine, dtypes in OPS:
            for dtype in dtypes:
                inputs = [data(rank, self.rows, dtype) for rank in self.ranks]
                expected = functools.reduce(combine, inputs)
                tensor = self.place(inputs[self.rank])
                self.call("allreduce", dist.all_reduce, tensor, op, None)
                if op == ReduceOp.AVG:
                    torch.testing.assert_close(tensor.cpu(), (expected / len(inputs)).to(dtype))
                else:
                    same(tensor, expected)

    def with_a_root(self) -> None:
        rows, root, is_root = self.rows, self.root, self.rank == self.root
        tensor = self.place(data(self.rank, rows))
        self.call("reduce", dist.reduce, tensor, root)
        same(tensor, self.total(rows) if is_root else data(self.rank, rows))

        tensor = self.place(data(self.rank, rows, torch.bool))
        self.call("bcast", dist.broadcast, tensor, root)
        same(tensor, data(root, rows, torch.bool))

        blocks = [self.room(rows) for _ in self.ranks] if is_root else None
        self.call("gather", dist.gather, self.place(data(self.rank, rows)), blocks, root)
        for rank, block in enumerate(blocks or []):
            same(block, data(rank, rows))

        tensor = self.room(rows)
        self.call("scatter", dist.scatter, tensor, blocks, root)
        same(tensor, data(self.rank, rows))

    def lists(self) -> None:
        for lengths in [self.rows for _ in self.ranks], [self.rows * rank for rank in self.ranks]:
            blocks = [self.room(length, torch.bfloat16) for length in lengths]
            own = self.place(data(self.rank, lengths[self.rank], torch.bfloat16))
            self.call("allgather" if lengths[0] else "allgatherv", dist.all_gather, blocks, own)
            for rank in self.ranks:
                same(blocks[rank], data(rank, lengths[rank], torch.bfloat16))

            blocks = [self.place(data(self.rank, lengths[r], salt=r)) for r in self.ranks]
            own = self.room(lengths[self.rank])
            self.call("reduce_scatter", dist.reduce_scatter, own, blocks)
            same(own, self.total(lengths[self.rank], salt=self.rank))

    def single_tensors(self) -> None:
        rows, all_rows = self.rows, self.rows * len(self.ranks)
        mine = slice(self.rank * rows, (self.rank + 1) * rows)
        for in_place in False, True:
            whole = self.room(all_rows)
            own = (whole[mine] if in_place else self.room(rows)).copy_(data(self.rank, rows))
            self.call("allgather", dist.all_gather_into_tensor, whole, own)
            same(whole, torch.cat([data(rank, rows) for rank in self.ranks]))

            whole = self.place(data(self.rank, all_rows))
            own = whole[mine] if in_place else self.room(rows)
            self.call("reduce_scatter", dist.reduce_scatter_tensor, own, whole, ReduceOp.AVG)
            torch.testing.assert_close(own.cpu(), self.total(all_rows)[mine] / len(self.ranks))

            whole = self.place(data(self.rank, all_rows))
            output = whole if in_place else self.room(all_rows)
            self.call("alltoall", dist.all_to_all_single, output, whole)
            same(output, torch.cat([data(rank, all_rows)[mine] for rank in self.ranks]))

    def uneven_exchanges(self) -> None:
        def block(source: int, target: int) -> Tensor:
            return data(source, self.rows * ((source + 2 * target) % 3), salt=target)

        sent = [block(self.rank, rank) for rank in self.ranks]
        expected = [block(rank, self.rank) for rank in self.ranks]
        outputs = [self.room(len(part)) for part in expected]
        self.call("alltoallv", dist.all_to_all, outputs, [self.place(part) for part in sent])
        same(torch.cat(outputs), torch.cat(expected))

        splits = [len(part) for part in expected], [len(part) for part in sent]
        output = self.room(sum(splits[0]))
        self.call("alltoallv", dist.all_to_all_single, output, self.place(torch.cat(sent)), *splits)
        same(output, torch.cat(expected))

    def coalesced(self) -> None:
        rows, size = self.rows, len(self.ranks)
        tensors = [self.place(data(self.rank, rows * n, salt=n)) for n in (1, 2)]
        gathered = [[self.room(rows * n) for n in (1, 2)] for _ in self.ranks]
        self.call("allgather", dist.all_gather_coalesced, gathered, tensors, calls=2)
        self.call("allreduce", dist.all_reduce_coalesced, tensors)
        for n, rank in itertools.product((1, 2), self.ranks):
            same(gathered[rank][n - 1], data(rank, rows * n, salt=n))
            same(tensors[n - 1], self.total(rows * n, salt=n))

        wholes = [self.room(rows * n * size) for n in (1, 2)]
        for name, function, outputs, inputs in (
            ("allgather", dist.all_gather_into_tensor, wholes, tensors),
            ("reduce_scatter", dist.reduce_scatter_tensor, tensors, wholes),
        ):
            self.made[name if rows else "barrier"] += 2
            with dist._coalescing_manager(device=self.device, async_ops=True) as manager:
                for output, tensor in zip(outputs, inputs):
                    function(output, tensor)
            manager.wait()
        for n in 1, 2:
            same(tensors[n - 1], size * self.total(rows * n, salt=n))

    def from_cpp(self) -> None:
        """Functional collectives, which DTensor and torch.compile use, call back into Python."""
        rows, world = self.rows * len(self.ranks), dist.group.WORLD
        tensor = data(self.rank, rows).to(self.device)
        mine = slice(self.rank * self.rows, (self.rank + 1) * self.rows)
        everyone = [data(rank, rows) for rank in self.ranks]
        same(functional.all_gather_tensor(tensor, 0, world) + 0, torch.cat(everyone))
        same(functional.reduce_scatter_tensor(tensor, "sum", 0, world) + 0, self.total(rows)[mine])
        exchanged = functional.all_to_all_single(tensor, None, None, world)
        same(exchanged + 0, torch.cat([part[mine] for part in everyone]))
        wrapped = functional.all_reduce(tensor, "sum", world)
        dist.all_reduce(wrapped)
        same(wrapped + 0, len(self.ranks) * self.total(rows))
        self.made.update(allgather=1, reduce_scatter=1, alltoallv=1, allreduce=2)

    def special_tensors(self) -> None:
        leaf = self.place(data(self.rank, self.rows)).requires_grad_()
        self.call("allreduce", dist.all_reduce, leaf)
        same(leaf.detach(), self.total(self.rows))
        with torch.inference_mode():
            tensor = self.place(data(self.rank, self.rows))
            self.call("allreduce", dist.all_reduce, tensor, dist._make_nccl_premul_sum(0.5))
            same(tensor, self.total(self.rows) / 2)
        scalar = torch.tensor(self.rank + 1, device=self.device)
        self.call("allreduce", dist.all_reduce, scalar)
        assert scalar.item() == sum(self.ranks) + len(self.ranks)


def use_gloo_beside(rank: Rank) -> None:
    """Sparse tensors, and messages around a ring."""
    sparse = data(rank.index, 5).to(rank.device).to_sparse()
    dist.all_reduce(sparse)
    same(sparse.to_dense(), torch.stack([data(other, 5) for other in range(rank.size)]).sum(0))

    before, after = (rank.index - 1) % rank.size, (rank.index + 1) % rank.size
    sent = data(rank.index, 5).to(rank.device)
    for source, received in (before, torch.zeros(5, 2)), (None, torch.zeros(2, 5).t()):
        sending, received = dist.isend(sent, after), received.to(rank.device)
        assert dist.recv(received, source) == before
        sending.wait()
        same(received, data(before, 5))


def refuse_bad_arguments(rank: Rank) -> None:
    tensor = torch.ones(4, device=rank.device)
    with raises("BAND is not defined for torch.float32"):
        dist.all_reduce(tensor, ReduceOp.BAND)
    with raises(f"{rank.size} times", "[4]", "[5]"):
        dist.all_gather_into_tensor(tensor.new_ones(5), tensor)
    with raises("cannot split shape [4]"):
        dist.all_to_all_single(tensor, tensor)
    with raises("one dtype"):
        dist.all_gather_into_tensor(tensor.new_ones(4 * rank.size).int(), tensor)
    with raises("not meta"):
        dist.all_reduce(tensor.to("meta"))


def check_everything(rank: Rank) -> None:
    made: Counter[str] = Counter()
    refuse_bad_arguments(rank)
    # A CUDA call is queued on the stream only the second time.
    layouts = [(3, False), (3, True), (0, False), (40_000, False)] * (
        1 + (rank.device.type == "cuda")
    )
    for rows, strided in layouts:
        checks = Checks(rank, made, rows, strided)
        checks.with_a_root()
        checks.lists()
        checks.single_tensors()
        checks.uneven_exchanges()
        checks.coalesced()
        if rows > 0:
            checks.from_cpp()
            checks.special_tensors()
        if rows == 3 and not strided:
            checks.reductions()
    use_gloo_beside(rank)
    dist.barrier()
    made["barrier"] += 1

    rank.meet("done")
    if rank.index == 0 and rank.cluster.nodes:
        counted = rank.cluster.count(*(f"{name}.calls" for name in made))
        assert dict(zip(made, counted)) == {name: n * rank.size for name, n in made.items()}, (
            counted
        )
        assert rank.cluster.count("allreduce.native.unsupported_type") == [rank.size]


def one_node(device: str) -> None:
    with start_cluster(1) as cluster:
        assert "[cail" not in Job(cluster, 3, device).run(check_everything)


def two_nodes(device: str) -> None:
    with start_cluster(2) as cluster:
        assert "[cail" not in Job(cluster, 3, device).run(check_everything)


def no_daemon(device: str) -> None:
    with start_cluster(0) as cluster:
        errors = Job(cluster, 3, device).run(check_everything)
    assert errors.count("[cail") == errors.count("[cail WARN] running on gloo: no daemon") == 1, (
        errors
    )


CASES = [one_node, two_nodes, no_daemon]

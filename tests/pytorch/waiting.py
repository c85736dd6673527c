"""Overlap, futures, late ranks, time-outs and ranks that disagree."""

import gc
import threading
import time
import weakref
from datetime import timedelta

import torch
import torch.distributed as dist
from results import data, same
from rig import Job, Rank, raises, start_cluster, wait_until


def total(rank: Rank, rows: int, salt: int = 0) -> torch.Tensor:
    return torch.stack([data(other, rows, salt=salt) for other in range(rank.size)]).sum(0)


def overlap(rank: Rank) -> None:
    """Rank 0 starts its calls before the others do, and they finish without its help."""
    tensors = [data(rank.index, 200_000, salt=salt) for salt in range(3)]
    if rank.index > 0:
        rank.meet("started")
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    doubled = works[-1].get_future().then(lambda future: future.value()[0] * 2)
    dropped = weakref.ref(tensors.pop(0))
    if rank.index == 0:
        gc.collect()
        assert dropped() is not None and not works[0].is_completed()
        with raises("timed out"):
            works[0].wait(timedelta(milliseconds=10))
        rank.meet("started")
    wait_until(doubled.done)
    same(doubled.value(), 2 * total(rank, 200_000, salt=2))
    assert all(work.is_completed() for work in works)
    same(tensors[0], total(rank, 200_000, salt=1))
    del works, doubled
    gc.collect()
    wait_until(lambda: dropped() is None)


def call_from_a_callback(rank: Rank) -> None:
    tensor = data(rank.index, 10)
    if rank.index > 0:
        rank.meet("chained")
    future = dist.all_reduce(tensor, async_op=True).get_future()
    again = future.then(lambda _: dist.all_reduce(tensor, async_op=True).get_future().wait())
    if rank.index == 0:
        rank.meet("chained")
    same(again.wait()[0], rank.size * total(rank, 10))


def groups_in_any_order(rank: Rank) -> None:
    groups = [dist.new_group(), dist.new_group()]
    tensors = [data(rank.index, 50_000, salt=salt) for salt in range(2)]
    order = [0, 1] if rank.index == 0 else [1, 0]
    for work in [dist.all_reduce(tensors[i], group=groups[i], async_op=True) for i in order]:
        work.wait()
    for i, group in enumerate(groups):
        same(tensors[i], total(rank, 50_000, salt=i))
        dist.destroy_process_group(group)

    alone = dist.new_group([1])
    if rank.index == 1:
        dist.all_reduce(tensors[0], dist.ReduceOp.AVG, alone)
        same(tensors[0], total(rank, 50_000))
    objects = [None] * rank.size
    dist.all_gather_object(objects, "x" * rank.index)
    assert objects == ["x" * other for other in range(rank.size)]


def late_rank(rank: Rank) -> None:
    """Another Python thread of a rank that waits can see to it that the late one comes."""

    def report() -> None:
        wait_until(lambda: rank.cluster.ask("stalls")["stalls"])
        (stall,) = rank.cluster.ask("stalls")["stalls"]
        (job,) = rank.cluster.ask("jobs")["jobs"]
        rank.store.set("seen", f"{stall['collective']} {stall['late'][0]['rank']} {job['job']}")

    if rank.index == 0:
        threading.Thread(target=report).start()
    if rank.index == 1:
        assert rank.store.get("seen") == b"allreduce 1 training"
    dist.all_reduce(torch.ones(4))


def wait_in_every_way(rank: Rank) -> None:
    for check in overlap, call_from_a_callback, groups_in_any_order, late_rank:
        check(rank)


def asynchronous_calls(device: str) -> None:
    with start_cluster(1) as cluster:
        job = Job(cluster, 2, environment={"CAIL_JOB": "training"})
        assert "[cail" not in job.run(wait_in_every_way)
        assert cluster.count("allreduce.calls") == [2 * (3 + 2 + 2 + 1) + 1]


def disagree(rank: Rank) -> None:
    odd = rank.index == 1
    for shape in (3, 5), (0,):
        with raises(
            "rank 0 called allreduce from [2, 4]", f"rank 1 called allreduce from {list(shape)}"
        ):
            dist.all_reduce(torch.ones(shape if odd else (2, 4), device=rank.device))
    with raises("torch.float32", "torch.int32"):
        tensor = torch.ones(4, dtype=torch.int32 if odd else torch.float32, device=rank.device)
        dist.all_reduce(tensor, async_op=True).get_future().wait()

    # All ranks have refused those calls, so the group goes on.
    tensor = data(rank.index, 10).to(rank.device)
    dist.all_reduce(tensor)
    same(tensor, total(rank, 10))


def time_out(rank: Rank) -> None:
    group, aborted, hasty = (dist.new_group() for _ in range(3))
    tensor = torch.ones(4, device=rank.device)
    if rank.index == 0:
        group.set_timeout(timedelta(milliseconds=50))
        with raises("timed out after waiting 0.050 s"):
            dist.all_reduce(tensor, group=group)
        with raises("an earlier call", "timed out"):
            dist.barrier(group)
        work = dist.all_reduce(tensor, group=aborted, async_op=True)
        aborted.abort()
        with raises():
            work.wait()
        with raises("timed out after waiting 0.040 s"):
            options = dist.BarrierOptions()
            options.timeout = timedelta(milliseconds=40)
            hasty.barrier(options).wait()
    rank.meet("timed out")
    if rank.index == 1 and rank.cluster.nodes == 1:
        with raises("timed out after waiting 0.050 s"):
            dist.all_reduce(tensor, group=group)


def fail_in_every_way(rank: Rank) -> None:
    disagree(rank)
    time_out(rank)


def errors(device: str) -> None:
    for nodes in 1, 2:
        with start_cluster(nodes) as cluster:
            assert "[cail" not in Job(cluster, 3, device).run(fail_in_every_way)
            assert cluster.count("allreduce.calls")[0] >= 3


def start_again(rank: Rank) -> None:
    """The early rank finds the late one's old address in the store, as under torchrun."""
    for late in range(rank.size):
        dist.destroy_process_group()
        time.sleep(0.2 * (rank.index == late))
        timeout = timedelta(seconds=20)
        dist.init_process_group("cail", None, timeout, rank.size, rank.index, rank.store)
        tensor = data(rank.index, 10).to(rank.device)
        dist.all_reduce(tensor)
        same(tensor, total(rank, 10))


def initialised_again(device: str) -> None:
    with start_cluster(1) as cluster:
        assert "[cail" not in Job(cluster, 2, device).run(start_again)
        assert cluster.count("allreduce.calls") == [4]


CASES = [asynchronous_calls, errors, initialised_again]

"""Calls that lose their daemon."""

import signal
import threading
from datetime import timedelta

import torch
import torch.distributed as dist
from results import data, same
from rig import Job, Rank, start_cluster, wait_until
from waiting import total

REPEATS = 40_000


def interrupt(rank: Rank, root: int | None) -> None:
    """Kill the last daemon once part of the result has replaced the input."""
    own, expected = data(rank.index, 77).repeat(REPEATS, 1), total(rank, 77).repeat(REPEATS, 1)
    tensor = own.clone()
    node, finished = rank.cluster.nodes - 1, threading.Event()

    def kill() -> None:
        while not torch.equal(tensor[:8], expected[:8]) and not finished.wait(0.0005):
            pass
        rank.cluster.signal(node)

    killer = threading.Thread(target=kill)
    if rank.index == 0:
        killer.start()
    if root is None:
        dist.all_reduce(tensor)
    else:
        dist.reduce(tensor, root)
    finished.set()
    same(tensor, expected if root in (None, rank.index) else own)
    if rank.index == 0:
        killer.join()
        rank.cluster.restart(node)
    return_to_daemon(rank, f"after {root}")


def return_to_daemon(rank: Rank, name: str) -> None:
    """The last daemon is new, and has counted nothing yet."""

    def has_returned() -> bool:
        stats = rank.cluster.ask("stats", rank.cluster.nodes - 1)
        seen = torch.tensor([stats["allreduce"]["calls"], rank.index + 1])
        dist.all_reduce(seen)
        assert seen[1] == rank.size * (rank.size + 1) // 2
        return bool(seen[0] > 0)

    rank.meet(name)
    wait_until(has_returned)


def lose_daemons(rank: Rank) -> None:
    interrupt(rank, None)
    interrupt(rank, 0)


def killed_in_mid_call(device: str) -> None:
    with start_cluster(2) as cluster:
        errors = Job(cluster, 2).run(lose_daemons)
    assert errors.count("[cail") == errors.count("[cail WARN] continuing on gloo") == 1, errors


def outlast_a_freeze(rank: Rank) -> None:
    tensors = [data(rank.index, 1000, salt=salt).to(rank.device) for salt in range(3)]
    for _ in range(2):  # A CUDA call is queued from the second time on.
        warm = tensors[0].clone()
        dist.all_reduce(warm)
        same(warm, total(rank, 1000))
    rank.meet("warm")
    if rank.index == 0:
        rank.cluster.signal(0, signal.SIGSTOP)
    rank.meet("frozen")
    for work in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
        work.wait()
    for salt, tensor in enumerate(tensors):
        same(tensor, total(rank, 1000, salt))
    rank.meet("rescued")
    if rank.index == 0:
        rank.cluster.signal(0, signal.SIGCONT)


def frozen_daemon(device: str) -> None:
    with start_cluster(1, "daemon.timeout=1", "daemon.assist=off") as cluster:
        errors = Job(cluster, 2, device).run(outlast_a_freeze)
    assert errors.count("[cail") == errors.count("[cail WARN] continuing on gloo") == 1, errors


def sum_once(rank: Rank) -> None:
    tensor = data(rank.index, 10)
    dist.all_reduce(tensor)
    same(tensor, total(rank, 10))


def sum_and_time_out(rank: Rank) -> None:
    sum_once(rank)
    group = dist.new_group()
    if rank.index == 0:
        group.set_timeout(timedelta(milliseconds=50))
        work = group.allreduce([data(0, 10)])
        wait_until(work.is_completed)
        assert isinstance(work.exception(), dist.DistBackendError), work.exception()
    rank.meet("timed out")


def switched_off(device: str) -> None:
    with start_cluster(1) as cluster:
        job = Job(cluster, 2, environment={"CAIL_DISABLE": "1"})
        assert "[cail" not in job.run(sum_and_time_out)
        assert cluster.count("allreduce.calls", "groups.formed") == [0, 0]


def no_library(device: str) -> None:
    with start_cluster(0) as cluster:
        for name in "bin/cailrun", "lib/libcail-client.so.0":
            (cluster.folder / name).parent.mkdir()
            (cluster.folder / name).touch(0o755)
        errors = Job(cluster, 2, environment={"PATH": f"{cluster.folder}/bin"}).run(sum_once)
    assert errors.count("[cail") == errors.count("install this release of CAIL") == 1, errors


CASES = [killed_in_mid_call, frozen_daemon, switched_off, no_library]

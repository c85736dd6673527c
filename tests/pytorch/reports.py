"""The report, and the same figures in `cailctl jobs`."""

import json
import os
import time

import torch.distributed as dist
from results import data, same
from rig import Job, Rank, raises, start_cluster
from waiting import total

LATE_RANK, DELAY, ROUNDS = 1, 0.25, 4


def late_sum(rank: Rank, group: dist.ProcessGroup | None) -> float:
    tensor = data(rank.index, 1000).to(rank.device)
    began = time.monotonic()
    if rank.index == LATE_RANK:
        time.sleep(DELAY)
    slept = time.monotonic() - began
    dist.all_reduce(tensor, group=group)
    same(tensor.cpu(), total(rank, 1000))
    return slept


def be_late(rank: Rank) -> None:
    group = dist.new_group()
    for each in None, group:  # A first call on a GPU sets much up.
        dist.all_gather_into_tensor(data(0, 3).to(rank.device), data(0, 1).to(rank.device), each)
    slept = sum(late_sum(rank, group if turn % 2 else None) for turn in range(ROUNDS))
    if rank.index == LATE_RANK:
        (rank.cluster.folder / "slept").write_text(str(slept))


def late_rank(device: str) -> None:
    for nodes in 1, 2:
        with start_cluster(nodes) as cluster:
            file = cluster.folder / "report.json"
            errors = Job(cluster, 3, device, {"CAIL_REPORT_FILE": str(file)}).run(be_late)
            report, slept = json.loads(file.read_text()), (cluster.folder / "slept").read_text()
            assert errors.count("[cail] report: 3 ranks") == 1, errors
            late = report["late_ranks"][0]
            site = next(each for each in report["sites"] if each["collective"] == "allreduce")
            assert late["rank"] == LATE_RANK, errors
            assert late["seconds"] > 0.9 * float(slept), errors
            assert site["function"].startswith("late_sum (reports.py:"), errors
            assert 0.6 < site["wait_seconds"] / float(slept) < 0.8, errors
            assert report["collectives"]["allreduce"]["offloaded_calls"] == ROUNDS
            assert cluster.count("allreduce.calls") == [3 * ROUNDS]


def alternate(rank: Rank) -> None:
    for salt in range(40):
        tensor = data(rank.index, 1000, salt=salt)
        dist.all_reduce(tensor)
        same(tensor, total(rank, 1000, salt=salt))


def compared(device: str) -> None:
    with start_cluster(1) as cluster:
        errors = Job(cluster, 2, device, {"CAIL_COMPARE": "1"}).run(alternate)
        assert errors.count("[cail] compared: ") == 1, errors
        assert cluster.count("allreduce.calls", "allreduce.native.compared") == [40, 40]


def be_watched(rank: Rank) -> None:
    for _ in range(12):
        late_sum(rank, None)
    job = rank.cluster.ask("jobs")["jobs"][0]
    assert job["latest"]["rank"] == LATE_RANK and job["wait_seconds"] > DELAY, job


def watched(device: str) -> None:
    with start_cluster(1) as cluster:
        assert "[cail" not in Job(cluster, 2, device).run(be_watched)


def fail_alone(rank: Rank, failing: int) -> None:
    with raises("its own" if rank.index == failing else ""):
        try:
            if rank.index == failing:
                raise ValueError("its own")
            dist.all_reduce(data(rank.index, 10))
        finally:
            dist.destroy_process_group()
    os._exit(0)


def one_rank_fails(device: str) -> None:
    """The report must not keep it, since the other waits for it in a call."""
    with start_cluster(1) as cluster:
        job = Job(cluster, 2, device, {"CAIL_REPORT": "1"})
        assert "[cail] report" not in job.run(fail_alone, 1)
        assert "rank 1 did not finish within 1 s" in job.run(fail_alone, 0)


CASES = [late_rank, compared, watched, one_rank_fails]

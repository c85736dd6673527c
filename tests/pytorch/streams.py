"""What only CUDA tensors have: streams, and kinds of memory."""

import torch
import torch.distributed as dist
from results import check_everything, data, same
from rig import Job, Rank, start_cluster
from waiting import total

ROWS = 3_000_000  # more than one piece of an expandable segment
DELAY_CYCLES = 50_000_000
QUEUED = {"TORCH_CAIL_BLOCKING_WAIT": "0"}
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


def stay_in_order(rank: Rank) -> None:
    """Rank 0 has made both calls, and waited for them, before the others make any."""
    source, expected = data(rank.index, ROWS).to(rank.device), total(rank, ROWS)
    for name, stream in ("default", torch.cuda.current_stream()), ("side", torch.cuda.Stream()):
        for queued in False, True:
            torch.cuda.synchronize()
            if queued and rank.index > 0:
                rank.meet(name)
            with torch.cuda.stream(stream):
                tensor, result = torch.zeros_like(source), torch.zeros_like(source)
                torch.cuda._sleep(DELAY_CYCLES)
                dist.all_reduce(tensor.copy_(source))
                future = dist.all_reduce(tensor, async_op=True).get_future()
                result.copy_(future.wait()[0])
                if queued and rank.index == 0:
                    assert not stream.query()
                    rank.meet(name)
                same(result, rank.size * expected)

    # The allocator must not hand out the input again while the call still needs it.
    gathered = source.new_empty(rank.size * ROWS, 2)
    expected = torch.cat([data(other, ROWS) for other in range(rank.size)])
    for _ in range(2):
        gathered.zero_()
        torch.cuda._sleep(DELAY_CYCLES * rank.index)
        work = dist.all_gather_into_tensor(gathered, source.clone(), async_op=True)
        torch.full_like(source, 99)
        work.wait()
        same(gathered, expected)


def check_order(environment: dict[str, str]) -> None:
    with start_cluster(1) as cluster:
        assert "[cail" not in Job(cluster, 2, "cuda", environment=environment).run(stay_in_order)
        paths = cluster.count("allreduce.paths.daemon_device", "allgather.paths.daemon_device")
    assert paths == [2 * 8, 2 * 2], paths


def stream_order(device: str) -> None:
    check_order(QUEUED)


def expandable_segments(device: str) -> None:
    check_order(QUEUED | EXPANDABLE)


def queued_calls(device: str) -> None:
    with start_cluster(1) as cluster:
        job = Job(cluster, 3, device, environment=QUEUED)
        assert "[cail" not in job.run(check_everything)


def disagree_on_a_queued_call(rank: Rank) -> None:
    tensors = [torch.ones(length, device=rank.device) for length in (4, 6)]
    for tensor in [*tensors, tensors[rank.index]]:
        dist.all_reduce(tensor)
    torch.cuda.synchronize()
    raise AssertionError("the stream has gone on")


def queued_call_fails(device: str) -> None:
    with start_cluster(1) as cluster:
        job = Job(cluster, 2, device, statuses=(1,), environment=QUEUED)
        errors = job.run(disagree_on_a_queued_call)
    assert "rank 0 called allreduce from [4]" in errors and "from [6]" in errors, errors


CASES = [queued_calls, stream_order, expandable_segments, queued_call_fails]

"""What only CUDA tensors have: streams, and kinds of memory."""

import signal
from collections.abc import Callable

import torch
import torch.distributed as dist
from outages import return_to_daemon
from results import check_everything, data, same
from rig import Job, Rank, start_cluster, wait_until
from torch import Tensor
from waiting import total

PART_BYTES = 20 << 20  # of an expandable segment
ROWS = 3_000_000  # more than one part
DELAY_CYCLES = 50_000_000
BLOCKING = {"TORCH_CAIL_BLOCKING_WAIT": "1"}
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


def stream_order(device: str) -> None:
    with start_cluster(1) as cluster:
        assert "[cail" not in Job(cluster, 2, device).run(stay_in_order)
        paths = cluster.count("allreduce.paths.daemon_device", "allgather.paths.daemon_device")
    assert paths == [2 * 8, 2 * 2], paths


def use_segments(rank: Rank) -> None:
    """The same addresses get other memory each round, and the daemon gives all of it back."""

    def mapped_bytes() -> int:
        return rank.cluster.count("gpu.mapped_bytes")[0]

    def has_only_anchor() -> bool:
        """A queued call's tensor is freed in stream order, and small ones have their own pool."""
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        return bool(torch.cuda.memory_stats()["reserved_bytes.large_pool.current"] == anchor.nbytes)

    addresses = set()
    anchor = torch.empty(PART_BYTES, dtype=torch.uint8, device=rank.device)  # keeps the segment
    for salt in range(3):
        tensor = data(rank.index, ROWS, salt=salt).to(rank.device)
        addresses.add(tensor.data_ptr())
        dist.all_reduce(tensor)
        same(tensor, total(rank, ROWS, salt))
        # A buffer of the backend's own would not be made of such parts.
        assert mapped_bytes() % PART_BYTES == 0
        del tensor
        wait_until(has_only_anchor)
    assert len(addresses) == 1, addresses
    wait_until(lambda: mapped_bytes() == 0)
    rank.meet("returned")
    stay_in_order(rank)


def expandable_segments(device: str) -> None:
    with start_cluster(1) as cluster:
        assert "[cail" not in Job(cluster, 2, device, EXPANDABLE).run(use_segments)
        paths = cluster.count("allreduce.paths.daemon_device", "allgather.paths.daemon_device")
    assert paths == [2 * (3 + 8), 2 * 2], paths


def blocking_wait(device: str) -> None:
    with start_cluster(1) as cluster:
        assert "[cail" not in Job(cluster, 3, device, BLOCKING).run(check_everything)


def make_each_call(rank: Rank, blocks: list[Tensor]) -> list[Tensor]:
    """As FSDP does, it takes the memory of their tensors away while the calls are pending."""
    own, whole = blocks[rank.index], torch.cat(blocks) * (rank.index + 1)
    results = []

    def call(function: Callable[..., object], *tensors: Tensor, **options: int) -> None:
        copies = [tensor.clone() for tensor in tensors]
        function(*copies, **options)
        results.append(copies[0].clone())
        for tensor in copies:
            tensor.untyped_storage().resize_(0)

    call(dist.all_reduce, own)
    call(dist.reduce, own, dst=0)
    call(dist.broadcast, own, src=1)
    call(dist.all_gather_into_tensor, whole, own)
    call(dist.reduce_scatter_tensor, own, whole)
    call(dist.all_to_all_single, whole, whole)
    return results


def wait_in_the_driver(rank: Rank) -> None:
    """The daemon is lost while calls are queued, and the program waits for them in each way."""
    waits: list[tuple[int, int, Callable[[Tensor], object]]] = [
        (ROWS // 4, signal.SIGSTOP, Tensor.cpu),
        (7, signal.SIGSTOP, Tensor.tolist),
        (1001, signal.SIGKILL, lambda tensor: tensor.erfinv()),  # loads a kernel
        (1002, signal.SIGSTOP, lambda tensor: torch.cuda.empty_cache()),
        (1003, signal.SIGSTOP, lambda tensor: [tensor.neg() for _ in range(5000)]),
    ]
    for rows, number, wait in waits:
        blocks = [data(other, rows).to(rank.device) for other in range(rank.size)]
        for _ in range(2):
            expected = [tensor.cpu() for tensor in make_each_call(rank, blocks)]
        same(expected[0], total(rank, rows))
        rank.meet(f"warm {rows}")
        if rank.index == 0:
            rank.cluster.signal(0, signal.SIGSTOP)
        rank.meet(f"frozen {rows}")
        results = make_each_call(rank, blocks)
        assert not torch.cuda.current_stream().query()
        rank.meet(f"queued {rows}")
        if rank.index == 0:
            rank.cluster.signal(0, number)
        wait(results[-1])
        for result, tensor in zip(results, expected):
            same(result, tensor)
        rank.meet(f"rescued {rows}")
        if rank.index == 0:
            if number != signal.SIGKILL:
                rank.cluster.signal(0)
            rank.cluster.restart(0)
        return_to_daemon(rank, f"restarted {rows}")


def queued_calls_rescued(device: str) -> None:
    with start_cluster(1, "daemon.timeout=1") as cluster:
        errors = Job(cluster, 2, device).run(wait_in_the_driver)
    assert errors.count("[cail") == errors.count("[cail WARN] continuing on gloo") == 1, errors


def disagree_on_a_queued_call(rank: Rank) -> None:
    tensors = [torch.ones(length, device=rank.device) for length in (4, 6)]
    for tensor in [*tensors, tensors[rank.index]]:
        dist.all_reduce(tensor)
    torch.cuda.synchronize()
    raise AssertionError("the stream has gone on")


def queued_call_fails(device: str) -> None:
    with start_cluster(1) as cluster:
        job = Job(cluster, 2, device, statuses=(1,))
        errors = job.run(disagree_on_a_queued_call)
    assert "rank 0 called allreduce from [4]" in errors and "from [6]" in errors, errors


CASES = [
    stream_order,
    expandable_segments,
    blocking_wait,
    queued_calls_rescued,
    queued_call_fails,
]

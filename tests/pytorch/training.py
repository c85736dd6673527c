"""A small model's losses over 50 steps, against those under gloo."""

import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from parallel import ddp, fsdp1, fsdp2, shard_over, train_step
from rig import Job, Rank, start_cluster
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    parallelize_module,
)

STEPS, KILL_STEP, RESTART_STEP = 50, 20, 24


def make_model(rank: Rank) -> nn.Sequential:
    torch.manual_seed(0)
    layers = [nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 8)) for _ in range(2)]
    return nn.Sequential(*layers).to(rank.device)


def train(
    rank: Rank,
    model: nn.Module,
    seed: int,
    steps: int,
    at_step: Callable[[int], None] | None = None,
) -> torch.Tensor:
    batches = torch.randn(STEPS, 16, 8, generator=torch.Generator().manual_seed(seed))
    losses = []
    for step, batch in enumerate(batches[:steps].to(rank.device)):
        if at_step:
            at_step(step)
        losses.append(train_step(model, batch, 0.5))
    return torch.stack(losses).cpu()


def losses_under_gloo(rank: Rank, steps: int) -> torch.Tensor:
    model = ddp(make_model(rank), dist.new_group(backend="gloo"), rank.device)
    losses = train(rank, model, rank.index, steps)
    assert losses[-3:].mean() < 0.9 * losses[:3].mean()
    return losses


def follow_gloo(rank: Rank) -> None:
    """Each run loses the last daemon for a while, and is on a new one at its end."""
    expected, node = losses_under_gloo(rank, STEPS), rank.cluster.nodes - 1
    for wrap, collective in (
        (ddp, "allreduce"),
        (fsdp1, "reduce_scatter"),
        (fsdp2, "reduce_scatter"),
    ):

        def count(name: str = collective) -> int:
            return int(rank.cluster.ask("stats", node)[name]["calls"])

        def disturb(step: int, before: int = count()) -> None:
            if rank.index == 0 and step == KILL_STEP:
                assert count() > before
                rank.cluster.signal(node)
                time.sleep(0.15)  # On one node, ranks look for their daemon ten times a second.
            if rank.index == 0 and step == RESTART_STEP:
                rank.cluster.restart(node)

        model = wrap(make_model(rank), dist.group.WORLD, rank.device)
        losses = train(rank, model, rank.index, STEPS, disturb)
        torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)
        assert count() > 0, f"{wrap.__name__} has not returned to the daemon"


def train_through_faults(device: str, nodes: int) -> None:
    with start_cluster(nodes) as cluster:
        errors = Job(cluster, 2, device).run(follow_gloo)
    assert errors.count("[cail") == errors.count("[cail WARN] continuing on gloo") == 1, errors


def training_on_one_node(device: str) -> None:
    train_through_faults(device, 1)


def training_on_two_nodes(device: str) -> None:
    train_through_faults(device, 2)


def use_meshes(rank: Rank) -> None:
    steps = 12
    mesh = init_device_mesh(rank.device.type, (2, 2), mesh_dim_names=("outer", "inner"))
    losses = train(rank, shard_over(make_model(rank), mesh), rank.index, steps)
    torch.testing.assert_close(losses, losses_under_gloo(rank, steps), rtol=1e-4, atol=0)

    model = make_model(rank)
    for layer in model:
        parallelize_module(layer, mesh["inner"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    expected = train(rank, make_model(rank), 0, steps)
    torch.testing.assert_close(train(rank, model, 0, steps), expected, rtol=1e-4, atol=0)


def meshes(device: str) -> None:
    with start_cluster(1) as cluster:
        assert "[cail" not in Job(cluster, 4, device).run(use_meshes)
        sums, scatters = cluster.count("allreduce.calls", "reduce_scatter.calls")
    # In each step of each rank: two sharded layers, and three sums between tensor-parallel ones.
    assert (sums, scatters) == (4 * 12 * (2 + 3), 4 * 12 * 2), (sums, scatters)


CASES = [training_on_one_node, training_on_two_nodes, meshes]

"""A model under each of PyTorch's ways to train on several ranks."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy


def ddp(model: nn.Sequential, group: dist.ProcessGroup, device: torch.device) -> nn.Module:
    return nn.parallel.DistributedDataParallel(
        model, process_group=group, gradient_as_bucket_view=True
    )


def fsdp1(model: nn.Sequential, group: dist.ProcessGroup, device: torch.device) -> nn.Module:
    policy = ModuleWrapPolicy({type(model[0])})
    return FullyShardedDataParallel(model, group, auto_wrap_policy=policy, device_id=device)


def fsdp2(model: nn.Sequential, group: dist.ProcessGroup, device: torch.device) -> nn.Module:
    return shard_over(model, DeviceMesh.from_group(group, device.type))


def shard_over(model: nn.Sequential, mesh: DeviceMesh) -> nn.Module:
    for layer in model:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def train_step(model: nn.Module, inputs: torch.Tensor, rate: float) -> torch.Tensor:
    """Gradient descent towards the inputs in reverse. torch.optim would import the compiler."""
    loss = (model(inputs) - inputs.flip(-1)).square().mean()
    loss.backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(parameter.grad, alpha=-rate)
            parameter.grad = None
    return loss.detach()

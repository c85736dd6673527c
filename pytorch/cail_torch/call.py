"""A collective as this rank has called it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import torch
from torch import Tensor

from .abi import Collective
from .reduction import Reduction


@dataclass(slots=True)
class Call:
    collective: Collective
    # Laid end to end, these are the two buffers. In place, they are one and the same list.
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    block_bytes: int
    reduction: Reduction | None = None
    root: int = 0
    # The bytes of each rank's block, where they may differ.
    send_sizes: Sequence[int] | None = None
    recv_sizes: Sequence[int] | None = None
    timeout: timedelta | None = None  # in place of the group's
    blocking: bool = False  # the caller waits for it at once
    site: bytes | None = None  # for the report

    @property
    def tensors(self) -> Sequence[Tensor]:
        return self.inputs if self.inputs is self.outputs else [*self.inputs, *self.outputs]

    def device(self) -> torch.device:
        """Also checks that the tensors go together."""
        tensors = self.tensors
        if not tensors:
            return torch.device("cpu")
        first = tensors[0]
        if not (first.is_cpu or first.is_cuda):
            raise ValueError(f"the cail backend takes CPU and CUDA tensors, not {first.device}")
        for other in tensors[1:]:
            if other.dtype != first.dtype or other.device != first.device:
                raise ValueError(
                    "the tensors of a collective need one dtype and device, but there are "
                    f"{first.dtype} on {first.device} and {other.dtype} on {other.device}"
                )
        return first.device

    def outline(self) -> "Call":
        """The same call, with tensors that have shapes but no memory."""

        def shapes_of(tensors: Sequence[Tensor]) -> list[Tensor]:
            return [torch.empty(each.shape, dtype=each.dtype, device="meta") for each in tensors]

        inputs, reduction = shapes_of(self.inputs), self.reduction
        outputs = inputs if self.outputs is self.inputs else shapes_of(self.outputs)
        if reduction and reduction.factor is not None:
            reduction = replace(reduction, factor=None)
        return replace(self, inputs=inputs, outputs=outputs, reduction=reduction)

    def __str__(self) -> str:
        parts = [
            f"{name} {', '.join(str(list(tensor.shape)) for tensor in tensors[:8])}"
            for name, tensors in (("from", self.inputs), ("into", self.outputs))
            if tensors and (name == "from" or self.outputs is not self.inputs)
        ]
        parts += [f"of {tensor.dtype}" for tensor in self.tensors[:1]]
        if self.collective == Collective.ALLTOALLV:
            parts.append(f"sending {self.send_sizes} bytes and receiving {self.recv_sizes}")
        return " ".join([self.collective.name.lower(), *parts])

"""A PyTorch reduction on a dtype, in terms that both CAIL and gloo have."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.distributed import ReduceOp

from .abi import Op, Type

_TYPES = {
    torch.int8: Type.INT8,
    torch.uint8: Type.UINT8,
    torch.int16: Type.INT16,
    torch.int32: Type.INT32,
    torch.int64: Type.INT64,
    torch.float32: Type.FLOAT,
    torch.float64: Type.DOUBLE,
    torch.float16: Type.HALF,
    torch.bfloat16: Type.BFLOAT16,
}
_OPS = {
    "SUM": Op.SUM,
    "PRODUCT": Op.PROD,
    "MIN": Op.MIN,
    "MAX": Op.MAX,
    "BAND": Op.BAND,
    "BOR": Op.BOR,
    "BXOR": Op.BXOR,
}
_BOOL_OPS = {"SUM": "MAX", "PRODUCT": "MIN"}


@dataclass(frozen=True)
class Reduction:
    dtype: torch.dtype  # as which the tensors' bytes are combined
    cail_type: Type
    cail_op: Op
    gloo_op: Any
    averages: bool
    factor: float | torch.Tensor | None = None  # of each input


@functools.cache
def _translate(dtype: torch.dtype, op: Any) -> Reduction:
    name = {"AVG": "SUM", "PREMUL_SUM": "SUM"}.get(op.name, op.name)
    combined = dtype
    if dtype.is_complex and name == "SUM":
        combined = dtype.to_real()
    elif dtype == torch.bool and name == op.name:
        combined, name = torch.uint8, _BOOL_OPS.get(name, name)
    needs_floats, needs_integers = op.name == "PREMUL_SUM", name in ("BAND", "BOR", "BXOR")
    if (
        combined not in _TYPES
        or name not in _OPS
        or (needs_integers if combined.is_floating_point else needs_floats)
    ):
        raise TypeError(f"ReduceOp.{op.name} is not defined for {dtype}; convert the tensor")
    return Reduction(
        combined, _TYPES[combined], _OPS[name], getattr(ReduceOp, name), op.name == "AVG"
    )


def reduction_of(dtype: torch.dtype, op: Any) -> Reduction:
    """`op` is a ReduceOp, or one of its constants."""
    kind = getattr(op, "op", op)
    reduction = _translate(dtype, kind)
    if kind == ReduceOp.RedOpType.PREMUL_SUM:
        return replace(reduction, factor=op.__getstate__()[1])
    return reduction

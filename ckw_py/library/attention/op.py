"""Attention: its shapes, and which kernel it takes."""

import math
from dataclasses import dataclass
from typing import Literal

from ckw_py.errors import ArgumentError
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.attention import schedules
from ckw_py.library.attention.kernels.nan_rows import zero_nan_rows
from ckw_py.library.attention.kernels.problem import Problem
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner, recorded


@dataclass(frozen=True)
class Attention(Op):
    """softmax(scale * q @ k.T + mask) @ v. With fewer heads in `k` and `v` it is grouped-query attention."""

    causal: bool = False
    scale: float | None = None
    # The rows of the softmax that count as zeros: the fully masked ones, none, or all that are NaN.
    zeroed: Literal["masked", "none", "nan"] = "masked"

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        q, k, v, mask = arrays["q"], arrays["k"], arrays["v"], arrays.get("mask")
        for name, array in zip("qkv", (q, k, v), strict=True):
            if len(array.shape) != 4:
                raise ArgumentError(
                    f"{name!r} has shape {array.shape}, but must be (batch, heads, length, head dimension)"
                )
            if array.dtype.kind != "f" or array.dtype is not q.dtype:
                raise ArgumentError(f"{name!r} is {array.dtype}, but 'q', 'k' and 'v' must have one float type")
        if (k.shape[0], k.shape[3]) != (q.shape[0], q.shape[3]):
            raise ArgumentError(f"'k' has shape {k.shape}, but needs the batch and head dimension of 'q', {q.shape}")
        if v.shape[:3] != k.shape[:3]:
            raise ArgumentError(f"'v' has shape {v.shape}, but needs the batch, heads and length of 'k', {k.shape}")
        if q.shape[1] and (not k.shape[1] or q.shape[1] % k.shape[1]):
            raise ArgumentError(f"'k' has {k.shape[1]} heads, which must divide the {q.shape[1]} of 'q'")
        if mask and mask.dtype.kind not in "bf":
            raise ArgumentError(f"'mask' is {mask.dtype}, but must be bool (which keys count) or a float (to add)")
        if mask:
            mask.spans((*q.shape[:3], k.shape[2]))
        return single(q.dtype, (*q.shape[:3], v.shape[3]))

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        q, k, v, mask = arrays["q"], arrays["k"], arrays["v"], arrays.get("mask")
        scale = 1 / math.sqrt(max(q.shape[3], 1)) if self.scale is None else self.scale
        # A single query sees every key.
        problem = Problem(q.dtype, self.causal and q.shape[2] > 1, fully_masked_is_nan=self.zeroed == "none")
        schedules.attend(planner, schedules.Work(q, k, v, mask and mask.with_rank(4), out, scale, problem))
        if self.zeroed == "nan":
            planner.run(recorded(zero_nan_rows, out.dtype), v=arrays["v"], out=out)

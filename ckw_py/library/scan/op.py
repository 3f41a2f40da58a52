"""Cumulative sums and products."""

from dataclasses import dataclass

from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.scan import kernels


@dataclass(frozen=True)
class Scan(Op):
    kind: kernels.Kind
    axis: int
    exclusive: bool = False
    keeps_order = True

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        return single(arrays["x"].dtype, arrays["x"].shape)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        order: list[int | None] = [*(axis for axis in range(len(out.shape)) if axis != self.axis), None, self.axis]
        kernel = recorded(kernels.scan, self.kind, out.dtype, len(order), self.exclusive)
        planner.run(kernel, x=arrays["x"].take(order), out=out.take(order))

"""Cumulative sums and products."""

from dataclasses import dataclass

from ckw_py.library.arrays import Array, Arrays, as_lines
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
        x, out = as_lines([arrays["x"], out], self.axis)
        planner.run(recorded(kernels.scan, self.kind, out.dtype, len(x.shape), self.exclusive), x=x, out=out)

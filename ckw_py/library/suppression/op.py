"""The choice among overlapping boxes, as an operator."""

from dataclasses import dataclass

from ckw_py.dtypes import i64
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.suppression import kernels


@dataclass(frozen=True)
class SuppressOverlaps(Op):
    """Of each row of `candidates`, the first `most` whose boxes overlap no kept one by more than `threshold`.

    Boxes reach from `low` to `high`. In the candidates and at the end of each row of the result, -1 is no box.
    """

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        return single(i64, arrays["candidates"].shape)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        planner.run(recorded(kernels.suppress_overlaps), out=out, **arrays)

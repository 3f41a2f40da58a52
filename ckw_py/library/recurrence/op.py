"""The recurrent part of an RNN, a GRU or an LSTM."""

from dataclasses import dataclass

from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.recurrence import kernels


@dataclass(frozen=True)
class Recurrence(Op):
    """Gives (steps + 1, batch, parts, width), from "first", which is the state before any step.

    The other arrays are the kernel's. Each gate is clipped to the `bound` before its activation.
    """

    cell: kernels.Cell
    bound: float

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        steps, batch, _, width = arrays["x"].shape
        return single(arrays["x"].dtype, (steps + 1, batch, self.cell.parts, width))

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        planner.map(out.part(0, 0, 1), arrays["first"])
        if out.shape[0] > 1:
            read = {name: each for name, each in arrays.items() if name != "first"}
            planner.run(recorded(kernels.recur, out.dtype, self.cell), states=out, bound=self.bound, **read)

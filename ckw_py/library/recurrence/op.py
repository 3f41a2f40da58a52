"""The recurrent part of an RNN, a GRU or an LSTM."""

from dataclasses import dataclass

from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.matmul.kernels.panels import Form, pack_panels
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.recurrence import kernels
from ckw_py.sizes import capacity
from ckw_py.targets.register_tiles import register_tile

# The most sequences in a CPU's register tile. Each has its own code for the activations.
_ROWS = 4


@dataclass(frozen=True)
class Recurrence(Op):
    """Gives (directions, steps + 1, parts, batch, width), from "first", which is the state before any step.

    The other arrays are the kernel's. Each gate is clipped to the `bound` before its activation.
    """

    cell: kernels.Cell
    bound: float
    # Whether the last direction goes back in time.
    ends_backward: bool

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        directions, steps, _, batch, width = arrays["x"].shape
        return single(arrays["x"].dtype, (directions, steps + 1, self.cell.parts, batch, width))

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        target, dtype, (directions, states, _, batch, width) = planner.target, out.dtype, out.shape
        planner.map(out.part(1, 0, 1), arrays["first"])
        if states == 1 or not batch or not width:
            return
        read = {name: each for name, each in arrays.items() if name != "first"}
        if target.kind == "cpu":
            # The width does not depend on the batch, so that all of a model's plans share their packed weights.
            tallest, columns = register_tile(target, dtype, _ROWS, capacity(width))
            rows = min(-(-capacity(batch) // max(target.compute_units // directions, 1)), tallest, _ROWS)
            shape = directions, self.cell.gates, -(-width // columns), width, columns
            panels = planner.temporary("panels", dtype, shape)
            pack = recorded(pack_panels, dtype, Form(dtype, columns), 2, True)
            planner.run(pack, source=read["weights"], panels=panels)
            kernel, read["weights"] = recorded(kernels.recur_on_cpu, dtype, self.cell, rows, columns), panels
        else:
            kernel = recorded(kernels.recur, dtype, self.cell)
        planner.run(kernel, states=out, bound=self.bound, backward=directions - 1 if self.ends_backward else -1, **read)

"""A function of each element, and a copy with its axes in another order."""

from dataclasses import dataclass

from ckw_py.errors import ArgumentError
from ckw_py.library.arrays import Array, Arrays, common_shape
from ckw_py.library.elementwise.kernels.maps import Fusion
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner


@dataclass(frozen=True)
class Elementwise(Op):
    function: Fusion

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        if (shape := common_shape(*(each.shape for each in arrays.values()))) is None:
            shapes = " and ".join(f"{name!r} has shape {each.shape}" for name, each in arrays.items())
            raise ArgumentError(f"{shapes}, which do not broadcast")
        return single(self.function.dtype, shape)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        planner.choose_group_limit()
        planner.map(out, *arrays.values(), fusion=self.function)


@dataclass(frozen=True)
class Transpose(Op):
    axes: tuple[int, ...]

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        return single(arrays["x"].dtype, arrays["x"].take([*self.axes]).shape)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        planner.choose_group_limit()
        planner.map(out, arrays["x"].take([*self.axes]))

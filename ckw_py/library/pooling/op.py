"""The maximum or the mean of each window."""

from dataclasses import dataclass

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.convolution.kernels.windows import Pair
from ckw_py.library.convolution.window import Window, check_feature_maps
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.pooling import kernels

# Up to this many taps, walking through the padding costs less than working out where it ends.
_LARGE_WINDOW = 256


@dataclass(frozen=True)
class Pool2d(Op):
    kind: kernels.Pooling
    size: Pair
    window: Window

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        check_feature_maps(x := arrays["x"])
        if 0 in x.shape[1:3]:
            raise ArgumentError(f"'x' has shape {x.shape}, so a window would hold no pixel")
        shape = (x.shape[0], *self.window.positions(x, self.size, "size"), x.shape[3])
        return single(x.dtype if self.kind == "max" or x.dtype.kind == "f" else dtypes.f32, shape)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        x, window, (height, width) = arrays["x"], self.window, self.size
        kernel = recorded(kernels.pool, self.kind, x.dtype, out.dtype, height * width > _LARGE_WINDOW)
        planner.run(kernel, x=x, out=out, **window.placement, height=height, width=width, **window.strides)

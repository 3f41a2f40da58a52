"""Regions of NHWC feature maps, each pooled to one size."""

from dataclasses import dataclass

from ckw_py.errors import ArgumentError
from ckw_py.library import limits
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.regions import kernels

_MOST_SAMPLES = 256


@dataclass(frozen=True)
class AlignRegions(Op):
    """Each of `boxes` is (left, top, right, bottom) in one of `pictures`, once it is multiplied by `scale`."""

    size: tuple[int, int]
    scale: float
    # The samples along each side of a bin, or 0 for one in each pixel.
    ratio: int
    takes_max: bool
    # Whether a pixel's centre lies half way between two whole coordinates.
    is_centred: bool

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        x, pictures, boxes = (arrays[name] for name in ("x", "pictures", "boxes"))
        if len(pictures.shape) != 1 or boxes.shape != (*pictures.shape, 4):
            raise ArgumentError(f"boxes of shape {boxes.shape} do not fit indices of shape {pictures.shape}")
        if min(*self.size, *x.shape[1:3]) < 1 or self.ratio < 0:
            raise ArgumentError(f"{self.size} bins of {self.ratio} samples do not fit pictures of {x.shape[1:3]}")
        limits.enforce("samples along a bin", self.ratio, _MOST_SAMPLES, "0 takes one in each pixel")
        return single(x.dtype, (*pictures.shape, *self.size, x.shape[3]))

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        kernel = recorded(kernels.align_regions, out.dtype, self.takes_max, self.is_centred)
        planner.run(kernel, out=out, scale=self.scale, ratio=self.ratio, **arrays)

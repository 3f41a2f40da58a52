"""Convolution's shapes, and the transposed one in terms of the other."""

from dataclasses import dataclass
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from ckw_py.errors import ArgumentError
from ckw_py.library import limits
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.convolution import phases, schedules
from ckw_py.library.convolution.kernels.windows import Pair
from ckw_py.library.convolution.window import Window, check_feature_maps
from ckw_py.library.convolution.work import Convolution, in_groups, with_dense_pixels
from ckw_py.library.elementwise.kernels.maps import Fusion
from ckw_py.library.matmul.op import product_results, product_setting
from ckw_py.library.op import Op, TensorType
from ckw_py.library.planning import Planner


@dataclass(frozen=True)
class Conv2d(Op):
    """`x` is NHWC, and `w` OHWI."""

    window: Window
    groups: int = 1
    epilogue: Fusion | None = None

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        x, w = _checked(arrays, self.groups)
        return product_results(
            arrays, (x.shape[0], *self.window.positions(x, w.shape[1:3], "w"), w.shape[0]), self.epilogue
        )

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        schedules.convolve(planner, with_dense_pixels(planner, _convolution(self, arrays, out)))


@dataclass(frozen=True)
class ConvTranspose2d(Op):
    """Pixels of the result that lie a stride apart meet the same taps, so they are one ordinary convolution."""

    window: Window
    output_padding: Pair = (0, 0)
    groups: int = 1
    epilogue: Fusion | None = None

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        (x, w), window = _checked(arrays, self.groups), self.window
        full = window.reach(w.shape[1:3], x.shape[1:3])
        height, width = (full[n] + self.output_padding[n] - window.before[n] - window.after[n] for n in (0, 1))
        if 0 in x.shape[1:3] or height < 1 or width < 1:
            raise ArgumentError(f"'x' has shape {x.shape}, which with this 'padding' leaves the result no pixel")
        return product_results(arrays, (x.shape[0], height, width, w.shape[0]), self.epilogue)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        work, window = with_dense_pixels(planner, _convolution(self, arrays, out)), self.window
        down, across = (_last_taps(window, n, work.size[n]) for n in (0, 1))
        what, fix = "positions within the stride, with taps of their own,", "upsample in several steps"
        limits.enforce(what, len(down) * len(across), limits.TRANSPOSED_PHASES, fix)
        if phases.can_join(planner.target, work):
            phases.convolve_as_one(planner, work)
            return
        work = schedules.sharing_weights(planner, work)
        rows, columns = (_phases(window, n, taps, work.c.shape[2 + n]) for n, taps in enumerate((down, across)))
        parts = [_part(work, *pair) for pair in product(rows, columns)]
        if len(parts) < prod(map(min, window.stride, work.c.shape[2:4])):
            # Some pixels meet no tap. A first sum over no channels gives every pixel the bias and the epilogue.
            no_taps = work.w.part(1, 0, 1).part(2, 0, 1).part(4, 0, 0)
            parts.insert(0, work._replace(x=work.x.part(4, 0, 0), w=no_taps, window=Window()))
        for part in schedules.sharing_input(planner, parts):
            schedules.convolve(planner, part)
        planner.alternatives = tuple  # The parts may take different kernels, so no one configuration suits all.


class _Phase(NamedTuple):
    """Along one axis: the result's positions from `first` on, the taps that reach them, and a window for those."""

    first: int
    last_tap: int
    period: int
    dilation: int
    before: int


def _period(window: Window, axis: int) -> int:
    """Taps this far apart reach the same positions."""
    return window.stride[axis] // gcd(window.stride[axis], window.dilation[axis])


def _last_taps(window: Window, axis: int, size: int) -> range:
    """One for each phase: the tap that reads the earliest pixel."""
    return range(size)[-_period(window, axis) :]


def _phases(window: Window, axis: int, last_taps: range, extent: int) -> list[_Phase]:
    stride, dilation, period = window.stride[axis], window.dilation[axis], _period(window, axis)
    places = ((tap, *divmod(tap * dilation - window.before[axis], stride)) for tap in last_taps)
    gap = period * dilation // stride
    return sorted(_Phase(first, tap, period, gap, before) for tap, before, first in places if first < extent)


def _part(work: Convolution, down: _Phase, across: _Phase) -> Convolution:
    def pick(array: Array) -> Array:
        for axis, phase in ((2, down), (3, across)):
            if array.shape[axis] > 1:
                array = array.part(axis, phase.first, array.shape[axis], work.window.stride[axis - 2])
        return array

    w = work.w.part(1, down.last_tap, -1, -down.period).part(2, across.last_tap, -1, -across.period)
    window = Window(dilation=(down.dilation, across.dilation), before=(down.before, across.before))
    return work._replace(w=w, c=pick(work.c), extras=tuple(map(pick, work.extras)), window=window)


def _checked(arrays: dict[str, Array], groups: int) -> tuple[Array, Array]:
    x, w = arrays["x"], arrays["w"]
    check_feature_maps(x)
    if len(w.shape) != 4 or 0 in w.shape[1:3]:
        raise ArgumentError(f"'w' has shape {w.shape}, but must be (outputs, height, width, channels // groups)")
    if x.shape[3] != groups * w.shape[3] or w.shape[0] % groups:
        raise ArgumentError(
            f"'x' has shape {x.shape}, 'w' has shape {w.shape} and 'groups' is {groups}, but the last extent of 'x' "
            "must be 'groups' times that of 'w', and 'groups' must divide the first extent of 'w'"
        )
    return x, w


def _convolution(op: Conv2d | ConvTranspose2d, arrays: Arrays, out: Array) -> Convolution:
    x, w, *extras = arrays.values()
    x, c, *extras = (in_groups(each.with_rank(4), 3, op.groups) for each in (x, out, *extras))
    w = in_groups(w, 0, op.groups).take([0, 2, 3, 1, 4])
    return Convolution(x, w, c, tuple(extras), op.window, *product_setting(arrays, out, op.epilogue))

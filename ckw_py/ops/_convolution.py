"""ops.conv2d and ops.conv_transpose2d: their shapes and types, and the second in terms of the first."""

from collections.abc import Callable, Sequence
from itertools import product
from math import gcd, prod
from typing import Any, NamedTuple

from ckw_py.errors import ArgumentError
from ckw_py.library import limits
from ckw_py.library.convolution import schedules as conv_schedules
from ckw_py.library.convolution.kernels.windows import Pair
from ckw_py.library.convolution.schedules import Convolution
from ckw_py.library.convolution.window import PaddingLike, PairLike, Window, check_pictures, is_integer, pair
from ckw_py.library.fusion import Fusion
from ckw_py.library.planning import Array, Planner, inputs_of
from ckw_py.ops import _matmul, calling
from ckw_py.plan import Plan
from ckw_py.runtime.device import Device
from ckw_py.target import Target
from ckw_py.writer.tile import Tile


def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: PairLike = 1,
    padding: PaddingLike = 0,
    dilation: PairLike = 1,
    groups: int = 1,
    epilogue: Callable[..., Tile] | None = None,
    operands: Sequence[Any] = (),
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """`epilogue(x * w + bias, *operands)`, where `*` slides the weights over the pictures without flipping them.

    `x` is (pictures, height, width, channels), and `w` is (outputs, height, width, channels // groups).
    `bias` and `operands` broadcast against the result. Types are those of `matmul`.
    """
    arrays, fusion = _matmul.product_arguments({"x": x, "w": w}, bias, epilogue, operands)
    return calling.call(plan_conv2d, arrays, out, device, Window.of(stride, padding, dilation), _count(groups), fusion)


def conv_transpose2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: PairLike = 1,
    padding: PaddingLike = 0,
    output_padding: PairLike = 0,
    dilation: PairLike = 1,
    groups: int = 1,
    epilogue: Callable[..., Tile] | None = None,
    operands: Sequence[Any] = (),
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """Each pixel adds a window of the weights to the result, `stride` apart. The arguments are those of `conv2d`.

    `padding` is cut off the result's edges, and `output_padding` is added to its bottom and right.
    """
    arrays, fusion = _matmul.product_arguments({"x": x, "w": w}, bias, epilogue, operands)
    window, extra = Window.of(stride, padding, dilation), pair("output_padding", output_padding, 0)
    return calling.call(plan_conv_transpose2d, arrays, out, device, window, extra, _count(groups), fusion)


def plan_conv2d(
    target: Target,
    arrays: dict[str, Array],
    window: Window,
    groups: int = 1,
    fusion: Fusion | None = None,
    blocking: Any = None,
) -> Plan:
    planner = Planner("conv2d", target)
    x, w = _checked(arrays, groups)
    work = _begin(planner, arrays, window.positions(x, w.shape[1:3], "w"), window, groups, fusion)
    conv_schedules.convolve(planner, work, blocking)
    return planner.finish()


def plan_conv_transpose2d(
    target: Target,
    arrays: dict[str, Array],
    window: Window,
    output_padding: Pair = (0, 0),
    groups: int = 1,
    fusion: Fusion | None = None,
) -> Plan:
    """Pixels of the result that lie a stride apart meet the same taps, so they are one ordinary convolution."""
    planner = Planner("conv_transpose2d", target)
    x, w = _checked(arrays, groups)
    work = _begin(planner, arrays, spread_pixels(x, w.shape[1:3], window, output_padding), window, groups, fusion)
    if 0 in work.c.shape:
        return planner.finish()
    down, across = (_last_taps(window, n, w.shape[1 + n]) for n in (0, 1))
    what, fix = "positions within the stride, with taps of their own,", "upsample in several steps"
    limits.enforce(what, len(down) * len(across), limits.TRANSPOSED_PHASES, fix)
    rows, columns = (_phases(window, n, taps, work.c.shape[2 + n]) for n, taps in enumerate((down, across)))
    parts = [_part(work, *phases) for phases in product(rows, columns)]
    if len(parts) < prod(map(min, window.stride, work.c.shape[2:4])):
        # Some pixels meet no tap. A first sum over no channels gives every pixel the bias and the epilogue.
        no_taps = work.w.part(1, 0, 1).part(2, 0, 1).part(4, 0, 0)
        parts.insert(0, work._replace(x=work.x.part(4, 0, 0), w=no_taps, window=Window()))
    for part in conv_schedules.sharing_pictures(planner, parts):
        conv_schedules.convolve(planner, part)
    return planner.finish()


def spread_pixels(x: Array, size: Sequence[int], window: Window, output_padding: Pair) -> Pair:
    """The rows and columns of a transposed convolution's result."""
    full = window.reach(size, x.shape[1:3])
    height, width = (full[n] + output_padding[n] - window.before[n] - window.after[n] for n in (0, 1))
    if 0 in x.shape[1:3] or min(height, width) < 1:
        raise ArgumentError(f"'x' has shape {x.shape}, which with this 'padding' leaves the result no pixel")
    return height, width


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


def _count(groups: Any) -> int:
    if not is_integer(groups) or groups < 1:
        raise ArgumentError(f"'groups' must be a positive integer, not {groups!r}")
    return int(groups)


def _checked(arrays: dict[str, Array], groups: int) -> tuple[Array, Array]:
    x, w = arrays["x"], arrays["w"]
    check_pictures(x)
    if len(w.shape) != 4 or 0 in w.shape[1:3]:
        raise ArgumentError(f"'w' has shape {w.shape}, but must be (outputs, height, width, channels // groups)")
    if x.shape[3] != groups * w.shape[3] or w.shape[0] % groups:
        raise ArgumentError(
            f"'x' has shape {x.shape}, 'w' has shape {w.shape} and 'groups' is {groups}, but the last extent of 'x' "
            "must be 'groups' times that of 'w', and 'groups' must divide the first extent of 'w'"
        )
    return x, w


def _begin(
    planner: Planner, arrays: dict[str, Array], pixels: Pair, window: Window, groups: int, fusion: Fusion | None
) -> Convolution:
    """Declares the operands, and gives each its axis of groups."""
    x, w, *extras = inputs_of(arrays)
    c, dtype, sums_type, result = _matmul.declare_product(planner, arrays, (x.shape[0], *pixels, w.shape[0]), fusion)
    x, c, *extras = (_grouped(each.with_rank(4), 3, groups) for each in (x, c, *extras))
    w = _grouped(w, 0, groups).take([0, 2, 3, 1, 4])
    return Convolution(x, w, c, tuple(extras), window, dtype, sums_type, result)


def _grouped(array: Array, axis: int, groups: int) -> Array:
    """With a first axis that counts groups along `axis`. Where that is broadcast, so is the new one."""
    count = 1 if array.shape[axis] == 1 else groups
    one = array.part(axis, 0, array.shape[axis] // count)
    return one._replace(shape=(count, *one.shape), strides=(one.shape[axis] * one.strides[axis], *one.strides))

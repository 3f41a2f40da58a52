"""From one call of a kernel to the steps of a plan."""

from collections.abc import Mapping
from dataclasses import replace

from ckw_py.dtypes import Number
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.kernel import Launches, Placement
from ckw_py.launching import shapes
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.plan import Binding, Step, Temporary, View
from ckw_py.sizes import surely_equal, surely_multiple


def placement_of(layout: MemoryLayout) -> Placement:
    shape, strides = layout.shape, layout.strides
    turned = len(shape) > 1 and strides[-1] not in (0, 1) and strides[-2] == 1 and shape[-1] > 1 and shape[-2] > 1
    if turned:
        layout = layout._replace(shape=_swapped(shape), strides=_swapped(strides))
    axes = zip(layout.shape[:-1], layout.byte_strides, strict=False)
    starts = [
        layout.skew,
        layout.offset * layout.dtype.itemsize,
        *(stride for n, stride in axes if not surely_equal(n, 1)),
    ]
    is_contiguous = layout.strides[-1:] in ((), (1,))
    is_aligned = is_contiguous and all(surely_multiple(x, ALIGNMENT_BYTES) for x in starts)
    return Placement(is_aligned, turned, strided=not is_contiguous and layout.strides[-1] != 0)


def steps_of(
    launches: Launches, bindings: Mapping[str, Binding], values: Mapping[str, Number], suffix: str = ""
) -> tuple[list[Step], list[Temporary]]:
    """`bindings` has the call's arguments, with a View for each that is turned. `suffix` ends temporaries' names."""
    bound, temporaries = dict(bindings), []
    for name in launches.turned:
        view = bound[name]
        assert isinstance(view, View)
        bound[name] = replace(view, shape=_swapped(view.shape), strides=_swapped(view.strides))
    for each in launches.temporaries:
        temporaries.append(
            Temporary(each.name + suffix, each.dtype, tuple(shapes.count(n, values) for n in each.shape))
        )
        bound[each.name] = temporaries[-1].name
    return [Step(kernel, tuple(bound[x.name] for x in kernel.arguments)) for kernel in launches.kernels], temporaries


def _swapped(axes: tuple[int, ...]) -> tuple[int, ...]:
    return (*axes[:-2], axes[-1], axes[-2])

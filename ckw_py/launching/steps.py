"""From a step of a plan to its variant, its work-items and the numbers that it passes."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from ckw_py.dtypes import Number
from ckw_py.errors import ArgumentError, LimitError
from ckw_py.ir.variant import COMPACT_LIMIT, SIZE_LIMIT, TensorForm, Variant
from ckw_py.kernel import Kernel
from ckw_py.launching import shapes
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.launching.scalars import read_scalar
from ckw_py.opencl.program import Parameter
from ckw_py.plan import Operand, Step, View
from ckw_py.signature import ScalarArgument, TensorArgument
from ckw_py.sizes import capacity, least, maximum
from ckw_py.targets.target import Target


class Region(NamedTuple):
    """An array in the memory that has the number `slot`."""

    slot: int
    layout: MemoryLayout
    kind: str = "buffer"

    @staticmethod
    def whole(slot: int, operand: Operand) -> "Region":
        """A network's operand, which has its memory to itself."""
        kind = "image" if operand.storage == "image2d" else "buffer"
        return Region(slot, MemoryLayout.fresh(operand.dtype, operand.shape), kind)


class BoundStep(NamedTuple):
    kernel: Kernel
    # By the kernel's own names: each tensor, and each dim and scalar.
    regions: dict[str, Region]
    values: dict[str, Number]
    # Not yet rounded up to whole groups.
    items: tuple[int, ...]

    def variant(self, target: Target, checked: bool = False) -> Variant:
        """docs/manifest.md specifies this, and exported C does the same."""
        kernel, items = self.kernel, self.items
        layouts = {name: region.layout.normalised() for name, region in self.regions.items()}
        tensors = shapes.tensors_of(kernel)
        forms = {tensor.name: layouts[tensor.name].form() for tensor in tensors if tensor.storage == "buffer"}
        sizes = [size for each in layouts.values() for size in (*each.shape, *each.strides, *each.bounds)]
        largest = max(max(capacity(size), -least(size)) for size in (*sizes, *items))
        if largest > SIZE_LIMIT:
            raise LimitError(f"{kernel.name} would count to {largest}, past the limit of {SIZE_LIMIT}")
        in_order = tuple(forms.get(tensor.name, TensorForm()) for tensor in tensors)
        return kernel._useful(Variant(in_order, compact=largest <= COMPACT_LIMIT, checked=checked), target)

    def number(self, parameter: Parameter) -> Number:
        """What to pass for an offset, stride, dim or scalar."""
        if parameter.kind in ("dim", "scalar"):
            return self.values[parameter.name]
        layout = self.regions[parameter.name].layout.normalised()
        return layout.offset if parameter.kind == "offset" else layout.strides[parameter.axis]


def bind(step: Step, arrays: Mapping[str, Region], read_only: Container[str]) -> BoundStep:
    """`arrays` has the plan's operands and temporaries."""
    kernel = step.kernel
    if len(step.bindings) != len(kernel.arguments):
        raise ArgumentError(f"{kernel.name} takes {len(kernel.arguments)} arguments, not {len(step.bindings)}")
    regions, scalars = {}, {}
    for argument, binding in zip(kernel.arguments, step.bindings, strict=True):
        if isinstance(argument, ScalarArgument):
            scalars[argument.name] = read_scalar(argument.name, argument.dtype, binding)
        else:
            regions[argument.name] = _find(argument, binding, arrays, read_only)
    for tensor in shapes.tensors_of(kernel):
        if tensor.access == "input":
            continue
        slot, layout, _ = regions[tensor.name]
        if layout.overlaps_itself():
            raise ArgumentError(f"{tensor.name!r} is written, but its strides make elements share memory")
        for name, other in regions.items():
            distance = (other.layout.offset - layout.offset) * layout.dtype.itemsize
            if name != tensor.name and other.slot == slot and layout.overlaps(other.layout, distance):
                raise ArgumentError(f"in a step of {kernel.name}, {tensor.name!r} is written and overlaps {name!r}")
    values, _ = shapes.resolve(kernel, {name: region.layout.shape for name, region in regions.items()}, scalars)
    items = tuple(maximum(0, shapes.count(count, values)) for count in kernel.launch.items) or (1,)
    return BoundStep(kernel, regions, values, items)


def _find(tensor: TensorArgument, binding: object, arrays: Mapping[str, Region], read_only: Container[str]) -> Region:
    name = binding.name if isinstance(binding, View) else binding
    if not isinstance(name, str) or name not in arrays:
        raise ArgumentError(f"{tensor.name!r} is bound to {name!r}, which is no operand or temporary")
    region = arrays[name]
    whole = region.layout
    if whole.dtype is not tensor.dtype:
        raise ArgumentError(f"{tensor.name!r} has type {tensor.dtype}, but is bound to {name!r} of {whole.dtype}")
    if tensor.access != "input" and name in read_only:
        raise ArgumentError(f"{tensor.name!r} is written, but is bound to the input {name!r}")
    if region.kind == "image" and (
        tensor.storage != "image2d" or binding not in (name, View(name, whole.shape, whole.strides))
    ):
        raise ArgumentError(f"{name!r} is an image, where an array is needed")
    if not isinstance(binding, View):
        return region
    part = whole._replace(shape=binding.shape, strides=binding.strides, offset=whole.offset + binding.offset)
    if len(part.shape) != len(part.strides):
        raise ArgumentError(f"{binding} needs one stride for each extent")
    if part.size and (part.bounds[0] < whole.bounds[0] or part.bounds[1] > whole.bounds[1]):
        raise ArgumentError(f"{binding} reaches outside {name!r}")
    return region._replace(layout=part)

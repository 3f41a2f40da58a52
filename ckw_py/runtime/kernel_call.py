"""One call of a kernel: its dims, how its arguments lie, and the plan that does it on a target."""

from dataclasses import replace

from ckw_py.dtypes import Number
from ckw_py.errors import ArgumentError
from ckw_py.kernel import Kernel, Launches
from ckw_py.launching import shapes
from ckw_py.launching.calls import placement_of, steps_of
from ckw_py.plan import Binding, Operand, Plan, View
from ckw_py.runtime.arguments import Description
from ckw_py.runtime.operands import check_operand
from ckw_py.targets.target import Target


class KernelCall:
    """Refuses arguments that the kernel does not take."""

    def __init__(
        self, kernel: Kernel, descriptions: tuple[Description | None, ...], scalars: dict[str, Number]
    ) -> None:
        self.kernel, self._scalars = kernel, scalars
        tensors = shapes.tensors_of(kernel)
        passed = [(tensor, each) for tensor, each in zip(tensors, descriptions, strict=True) if each]
        known = {tensor.name: tuple(map(int, each.shape)) for tensor, each in passed if each.kind != "image"}
        for tensor, each in passed:
            if each.kind == "image":
                if tensor.storage != "image2d":
                    raise ArgumentError(f"{tensor.name!r} is an image, where an array is needed")
                (rows, lanes), values = each.shape, shapes.bind_dims(kernel, known) | scalars
                known[tensor.name] = shapes.shape_of_image(tensor, rows, lanes, values)
        self.values, resolved = shapes.resolve(kernel, known, scalars)
        self.operands = {x.name: Operand(x.name, x.dtype, resolved[x.name], x.access) for x in tensors}
        pairs = zip(self.operands.values(), descriptions, strict=True)
        self.layouts = {operand.name: check_operand(operand, each, viewed=False) for operand, each in pairs}
        self.placements = {name: placement_of(layout) for name, layout in self.layouts.items()}

    def launches(self, target: Target, kernel: Kernel | None = None) -> Launches:
        """`kernel` stands in for the call's own, and has the same arguments."""
        return (kernel or self.kernel)._launches(target, self.values, self.placements)

    def plan(self, launches: Launches) -> Plan:
        bindings: dict[str, Binding] = {name: name for name in self.layouts} | dict(self._scalars)
        operands = dict(self.operands)
        for name in launches.turned:
            layout = self.layouts[name]
            bindings[name] = View(name, layout.shape, layout.strides)
            operands[name] = replace(operands[name], strides=layout.strides)
        steps, temporaries = steps_of(launches, bindings, self.values)
        return Plan(self.kernel.name, tuple(operands.values()), tuple(steps), tuple(temporaries))

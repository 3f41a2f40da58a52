"""A user's own kernels, as the nodes of a domain other than ONNX's."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import onnx

from ckw_py.dtypes import DType, Number
from ckw_py.errors import ArgumentError
from ckw_py.graph import calls
from ckw_py.graph.values import Value
from ckw_py.kernel import Kernel
from ckw_py.launching import shapes
from ckw_py.launching.scalars import read_scalar
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.op import Op, TensorType
from ckw_py.library.planning import Planner
from ckw_py.onnx.tensors import to_array
from ckw_py.runtime.compiled import CompiledKernel
from ckw_py.signature import ScalarArgument

Operators: TypeAlias = Mapping[str, Kernel | Callable[..., Kernel]]


class NodeInput(NamedTuple):
    """What a function in `operators` is told of each input. Extents are left to the kernel's dims."""

    dtype: DType
    rank: int


@dataclass(frozen=True)
class OwnKernel(Op):
    """Its arrays are the kernel's input tensors, and its results the kernel's outputs, both in declared order."""

    kernel: Kernel
    scalars: tuple[tuple[str, Number], ...]

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        passed = dict(zip(_tensors(self.kernel, "input"), (each.shape for each in arrays.values()), strict=True))
        found = shapes.resolve(self.kernel, passed, dict(self.scalars))[1]
        outputs = _tensors(self.kernel, "output").items()
        return {f"out{n or ''}": TensorType(dtype, found[name]) for n, (name, dtype) in enumerate(outputs)}

    def schedule(self, planner: Planner, arrays: Arrays, *results: Array) -> None:
        names = [*_tensors(self.kernel, "input"), *_tensors(self.kernel, "output")]
        given = dict(zip(names, [*arrays.values(), *results], strict=True))
        # The driver copies to and from an image, with extents and starts that are fixed before any run.
        for tensor in (each for each in shapes.tensors_of(self.kernel) if each.storage == "image2d"):
            array = given[tensor.name]._replace(shape=tuple(map(int, given[tensor.name].shape)))
            given[tensor.name] = planner.copy(array, array.dtype) if tensor.access == "input" else array
        planner.run(self.kernel, **given, **dict(self.scalars))


class OwnOperators:
    def __init__(self, operators: Operators | None) -> None:
        if not isinstance(operators, Mapping | None):
            raise ArgumentError(f"'operators' must be a dict such as {{'my.Snake': function}}, not {operators!r}")
        self._makers: dict[tuple[str, str], Any] = {}
        self._kernels: dict[Hashable, Kernel] = {}
        for name, maker in (operators or {}).items():
            domain, _, kind = str(name).rpartition(".")
            if domain in ("", "ai.onnx"):
                raise ArgumentError(f"the operator {name!r} needs a domain other than ONNX's own, as in 'my.{kind}'")
            if isinstance(maker, CompiledKernel):
                raise ArgumentError(f"the operator {name!r} is a compiled kernel; pass what finish() returned")
            if not (isinstance(maker, Kernel) or callable(maker)):
                raise ArgumentError(f"the operator {name!r} must be a kernel, or a function that returns one")
            self._makers[domain, kind] = maker
        # Each is a domain and an operator.
        self.names = self._makers.keys()

    def has(self, node: onnx.NodeProto) -> bool:
        return (node.domain, node.op_type) in self._makers

    def results(self, node: onnx.NodeProto, inputs: Sequence[Value | None], attributes: dict[str, Any]) -> list[Value]:
        kernel, taken = self._kernel(node, inputs, attributes)
        given, wanted = [each for each in inputs if each], _tensors(kernel, "input")
        if changed := list(_tensors(kernel, "inout")):
            raise ArgumentError(f"a node cannot change its inputs, but {changed[0]!r} of {kernel.name} is an inout")
        counts = len(wanted), len(_tensors(kernel, "output"))
        if counts[0] != len(given) or counts[1] < len(node.output):
            raise ArgumentError(
                f"it has {len(given)} inputs and {len(node.output)} outputs, "
                f"but {kernel.name} has {counts[0]} and {counts[1]}"
            )
        for (name, dtype), value in zip(wanted.items(), given, strict=True):
            if value.dtype is not dtype:
                raise ArgumentError(f"{name!r} of {kernel.name} has type {dtype}, but is given {value.dtype}")
        scalars = {each.name: each.dtype for each in kernel.arguments if isinstance(each, ScalarArgument)}
        if missing := [name for name in scalars if name not in attributes]:
            raise ArgumentError(f"it has no attribute for the scalar {missing[0]!r} of {kernel.name}")
        if unused := [name for name in attributes if name not in taken and name not in scalars]:
            raise ArgumentError(
                f"its attribute {unused[0]!r} is no parameter of the function, and no scalar of {kernel.name}"
            )
        op = OwnKernel(
            kernel, tuple((name, read_scalar(name, dtype, attributes[name])) for name, dtype in scalars.items())
        )
        return calls.call_all(op, **{f"x{n}": each for n, each in enumerate(given)})

    def _kernel(
        self, node: onnx.NodeProto, inputs: Sequence[Value | None], attributes: dict[str, Any]
    ) -> tuple[Kernel, dict[str, Any]]:
        """With the attributes that its function took. Equal calls of a function are made once."""
        if isinstance(maker := self._makers[node.domain, node.op_type], Kernel):
            return maker, {}
        parameters = inspect.signature(maker).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        taken = {name: x for name, x in attributes.items() if takes_all or name in parameters}
        types = tuple(each and NodeInput(each.dtype, each.rank) for each in inputs)
        key = node.domain, node.op_type, types, *(x.SerializeToString() for x in node.attribute if x.name in taken)
        if key not in self._kernels:
            options = {name: _plain(x) for name, x in taken.items()}
            if not isinstance(kernel := maker(*types, **options), Kernel):
                raise ArgumentError(
                    f"its function must return what a writer's finish() does, not {type(kernel).__name__}"
                )
            self._kernels[key] = kernel
        return self._kernels[key], taken


def _plain(attribute: Any) -> Any:
    """Text as `str` and tensors as arrays, also in a list."""
    if isinstance(attribute, list):
        return list(map(_plain, attribute))
    if isinstance(attribute, bytes):
        return attribute.decode(errors="replace")
    return to_array(attribute) if isinstance(attribute, onnx.TensorProto) else attribute


def _tensors(kernel: Kernel, access: str) -> dict[str, DType]:
    return {each.name: each.dtype for each in shapes.tensors_of(kernel) if each.access == access}

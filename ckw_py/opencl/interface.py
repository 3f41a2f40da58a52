"""The parameters and local arrays of the OpenCL function, gathered as the code mentions them."""

from collections.abc import Sequence

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.ir.expr import Memory, Param
from ckw_py.ir.variant import ALIGNMENT_BYTES, TensorForm
from ckw_py.opencl.names import Names
from ckw_py.opencl.program import Parameter
from ckw_py.opencl.syntax import type_name
from ckw_py.signature import Argument, TensorArgument

LOCAL_ALIGNMENT_BYTES = 128
_PRIVATE_ALIGNMENT_BYTES = 64
ALL_SLOTS = 2**31
FAULTS, SCRATCH, POOL = "ckw_faults", "ckw_scratch", "ckw_pool"
_KIND_ORDER = ("buffer", "image", "scalar", "offset", "stride", "dim")


class Interface:
    def __init__(
        self, arguments: Sequence[Argument], forms: dict[str, TensorForm], names: Names, shares_writes: bool
    ) -> None:
        """`shares_writes` says that a work-item may see, or overwrite, what another wrote to a tensor."""
        self.local_arrays: dict[Memory, str] = {}
        self.private_arrays: dict[Memory, str] = {}
        self._arguments = {argument.name: argument for argument in arguments}
        self._forms, self._names, self._shares_writes = forms, names, shares_writes
        self._identifiers = {argument.name: names.claim(argument.name) for argument in arguments}
        self._used: dict[Parameter, str] = {}

    def memory(self, memory: Memory) -> str:
        if memory.is_array:
            arrays = self.local_arrays if memory.space == "local" else self.private_arrays
            if memory not in arrays:
                arrays[memory] = self._names.claim(memory.name, outermost=True)
            return arrays[memory]
        if memory.space == "scratch":
            return SCRATCH
        if memory.space == "global":
            self._use(Parameter("offset", memory.name, dtypes.i64))
        return self._use(Parameter("buffer" if memory.space == "global" else "image", memory.name, memory.dtype))

    def value(self, param: Param, dtype: DType) -> str:
        assert param.kind == "dim" or param.kind == "scalar" or param.kind == "offset" or param.kind == "stride"
        return self._use(Parameter(param.kind, param.name, dtypes.storage_type(dtype), param.axis))

    def alignment(self, memory: Memory) -> int:
        """Of the first element, in bytes."""
        if memory.is_array:
            return LOCAL_ALIGNMENT_BYTES if memory.space == "local" else _PRIVATE_ALIGNMENT_BYTES
        return ALIGNMENT_BYTES if self._forms[memory.name].aligned else memory.dtype.itemsize

    def parameters(self) -> list[Parameter]:
        """In the order of the arguments, with the dims last."""
        position = {name: at for at, name in enumerate(self._arguments)}
        return sorted(
            self._used,
            key=lambda each: (
                position.get(each.name, len(position)),
                each.name,
                _KIND_ORDER.index(each.kind),
                each.axis,
            ),
        )

    def declarations(self) -> list[str]:
        """One line of parameters for each argument, and one for the dims."""
        lines: dict[str | None, list[str]] = {}
        for parameter in self.parameters():
            line = lines.setdefault(None if parameter.kind == "dim" else parameter.name, [])
            line.append(f"{self._type(parameter)} {self._used[parameter]}".replace("* ", "*"))
        return [", ".join(line) for line in lines.values()]

    def leg_parameters(self) -> tuple[tuple[str, str], ...]:
        """With `restrict`, a load could take the read-only cache, which need not see what an earlier leg wrote."""
        return tuple((self._type(x).removesuffix("restrict"), self._used[x]) for x in self.parameters())

    def opening(self, most_slots: int, pool: str | None) -> list[str]:
        """The statements that come before the author's. Local arrays lie at the address `pool`, if there is one."""
        lines, used = [], 0
        # Swizzled blocks are whole multiples of the alignment that they need, so they go first.
        for memory in sorted(self.local_arrays, key=lambda each: local_bytes([each], 1) % 1024 != 0):
            name, scalar = self.local_arrays[memory], type_name(dtypes.storage_type(memory.dtype))
            if pool:
                lines.append(f"__local {scalar} *const {name} = (__local {scalar} *)(size_t)({pool} + {used});")
            else:
                length = max(memory.elements * min(memory.slots, most_slots), 1)
                lines.append(f"__local {scalar} {name}[{length}] __attribute__((aligned({LOCAL_ALIGNMENT_BYTES})));")
            used += local_bytes([memory], most_slots)
        for memory, name in self.private_arrays.items():
            array = f"{type_name(dtypes.storage_type(memory.dtype))} {name}[{max(memory.elements, 1)}]"
            lines.append(f"{array} __attribute__((aligned({_PRIVATE_ALIGNMENT_BYTES})));")
        for parameter in self.parameters():
            if parameter.kind == "buffer":
                offset = self._used[Parameter("offset", parameter.name, dtypes.i64)]
                lines.append(f"{self._used[parameter]} += {offset};")
        return lines

    def _use(self, parameter: Parameter) -> str:
        if parameter not in self._used:
            suffix = {"offset": "_offset", "stride": f"_stride{parameter.axis}", "dim": ""}.get(parameter.kind)
            self._used[parameter] = (
                self._identifiers[parameter.name]
                if suffix is None
                else self._names.claim(parameter.name + suffix, outermost=True)
            )
        return self._used[parameter]

    def _type(self, parameter: Parameter) -> str:
        scalar = type_name(dtypes.storage_type(parameter.dtype))
        if parameter.kind not in ("buffer", "image"):
            return f"const {scalar}"
        tensor = self._arguments[parameter.name]
        assert isinstance(tensor, TensorArgument)
        if parameter.kind == "image":
            return f"__{'read' if tensor.access == 'input' else 'write'}_only image2d_t"
        if tensor.access == "input":
            return f"__global const {scalar} *restrict"
        # Compilers move accesses through a restrict pointer across barriers.
        return f"__global {scalar} *" + "restrict" * (not self._shares_writes)


def local_bytes(memories: Sequence[Memory], most_slots: int = ALL_SLOTS) -> int:
    sizes = (memory.elements * min(memory.slots, most_slots) * memory.dtype.itemsize for memory in memories)
    return sum(-(-size // LOCAL_ALIGNMENT_BYTES) * LOCAL_ALIGNMENT_BYTES for size in sizes)

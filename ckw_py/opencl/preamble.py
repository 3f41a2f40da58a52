"""The helper functions that a kernel calls, filled in from cl_templates as they are needed."""

import re
from math import prod

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.ir.statements import Call
from ckw_py.opencl.syntax import literal, swizzle, type_name, width_suffix
from ckw_py.targets.target import Target
from ckw_py.templates import templates, wrapped

_FILES = "numeric.cl", "gpu.cl", "cpu.cl", "sub_groups.cl"
_NATIVE_ATOMICS = {"exchange": "xchg", "compare_exchange": "cmpxchg"}
_COMBINED = {
    "add": "a + b",
    "min": "((a < b) | (a != a)) ? a : b",
    "max": "((a > b) | (a != a)) ? a : b",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "exchange": "b",
}


class Preamble:
    def __init__(self, target: Target, shuffling_group: tuple[int, ...] | None) -> None:
        """`shuffling_group` is the work-group of a kernel that takes its work-items' numbers from their sub-groups."""
        self._shuffling_group = shuffling_group
        self.definitions: dict[str, str] = {}
        self.needs = {"sub_group_shuffles"} if shuffling_group else set()
        self.intrinsics: set[str] = set()
        self._target, self._capabilities = target, target.capabilities
        self._sections = {**templates(*_FILES), **target.capabilities.helpers}
        self._wrappers: dict[object, str] = {}

    def define(self, section: str, name: str, dtype: DType = dtypes.i32, width: int = 1, **words: object) -> str:
        """Adds a helper, once, and returns its name."""
        name = f"ckw_{name}"
        if name not in self.definitions:
            self.definitions[name] = self._sections[section].substitute(
                words,
                NAME=name,
                T=type_name(dtype, width),
                U=type_name(dtypes.UNSIGNED[dtype.itemsize], width),
                N=width_suffix(width),
                BITS=8 * dtype.itemsize,
            )
        return name

    def wrapper(self, call: Call) -> str:
        """The function that holds an intrinsic."""
        parameters = [f"{type_name(each.dtype)} *out{at}" for at, each in enumerate(call.outputs)]
        parameters += [f"{type_name(each.dtype)} a{at}" for at, each in enumerate(call.args)]
        key = call.name, call.text, *parameters, *(each.mutable for each in call.outputs)
        if key not in self._wrappers:
            words = (word.partition("=")[2] for word in call.text)
            name = wish = re.sub(r"\W+", "_", "_".join(["ckw", call.name, *words])).rstrip("_")
            while name in self.definitions:
                name = f"{wish}_v{len(self.definitions)}"
            self.definitions[name] = self._capabilities.wrapper(name, call, wrapped(parameters, 8) or "void")
            self.intrinsics.add(call.name)
            self._wrappers[key] = name
        return self._wrappers[key]

    def by_elements(self, name: str, scalar: str, dtype: DType, width: int, arity: int = 1) -> str:
        """A helper for vectors that calls the function `scalar` on each element."""
        if width == 1:
            return scalar
        vector, operands = type_name(dtype, width), "xy"[:arity]
        if self._target.vector_swizzles:
            function, parts = self.by_elements(name, scalar, dtype, width // 2, arity), [".lo", ".hi"]
        else:
            function, parts = scalar, [swizzle(element, 1) for element in range(width)]
        calls = [f"{function}({', '.join(operand + part for operand in operands)})" for part in parts]
        parameters = ", ".join(f"{vector} {operand}" for operand in operands)
        return self.define("by_parts", f"{name}_{vector}", dtype, width, PARAMETERS=parameters, PARTS=", ".join(calls))

    def one_instruction(self, operation: str, arity: int, width: int) -> str | None:
        if not (instruction := self._capabilities.single_instructions.get(operation)):
            return None
        scalar = self.define(f"instruction_of_{arity}", f"{operation}_float", INSTRUCTION=instruction)
        return self.by_elements(operation, scalar, dtypes.f32, width, arity)

    def opening(self) -> list[str]:
        """The kernel's lines that declare `ckw_lane` and `ckw_span`, if it needs them."""
        if self._shuffling_group is None:
            return []
        return self._sections["sub_group_numbers"].substitute(ITEMS=prod(self._shuffling_group)).splitlines()

    def work_item_id(self, kind: str, axis: int) -> str:
        group = self._shuffling_group
        if group is None or kind == "group_id" or axis >= len(group):
            return f"get_{kind}({axis})"
        local = f"(ckw_lane / {prod(group[:axis])} % {group[axis]})" if len(group) > 1 else "ckw_lane"
        return local if kind == "local_id" else f"(get_group_id({axis}) * {group[axis]} + {local})"

    def doubled(self, dtype: DType, width: int) -> str:
        return self.by_elements("doubled", self.define("doubled", f"doubled_{type_name(dtype)}", dtype), dtype, width)

    def shift_avoiding_31(self, dtype: DType, width: int) -> str:
        words = {"DOUBLED": self.doubled(dtype, width), "SHIFT": self.arithmetic("left_shift", dtype, width)}
        return self.define("shift_avoiding_31", f"shift_avoiding_31_{type_name(dtype, width)}", dtype, width, **words)

    def written_out(self, code: str) -> list[str]:
        """On a CPU, macros that stand in for the simple built-ins that `code` and the helpers call."""
        if self._target.kind != "cpu":
            return []
        text, sections = "\n".join([code, *self.definitions.values()]), self._sections
        macros = [sections[name].template for name in ("min", "max") if re.search(rf"\b{name}\(", text)]
        for element, width in sorted(set(re.findall(r"\bconvert_([a-z]+)(\d*)\(", text))):
            macros.append(sections["convert_vector" if width else "convert"].substitute(T=element + width))
        return ["\n".join(macros)] if macros else []

    def part_move(self, section: str, space: str, dtype: DType, width: int) -> str:
        """A load or a store of some neighbouring elements of a vector."""
        words = {
            "HALF": self.part_move(section, space, dtype, 8) if (section, width) == ("load_part", 16) else "",
            "SPACE": f"__{space}",
            "E": type_name(dtype),
            "VECTOR_BITS": 32 * width,
            "AVX_SUFFIX": "256" * (width > 4),
            "PLACES": ", ".join(map(str, range(width))),
        }
        return self.define(section, f"{section}_{space}_{type_name(dtype, width)}", dtype, width, **words)

    def dot_pairs(self, width: int) -> str:
        half = self.dot_pairs(8) if width == 16 else ""
        return self.define("dot_pairs", f"dot_pairs_int{width}", dtypes.i32, width, HALF=half, VECTOR_BITS=32 * width)

    def arithmetic(self, operation: str, dtype: DType, width: int) -> str:
        return self.define(f"{operation}.{dtype.kind}", f"{operation}_{type_name(dtype, width)}", dtype, width)

    def corrected(self, operation: str, width: int) -> str:
        """An f32 quotient or root, for a compiler that does not round it correctly."""
        dtype, way = dtypes.f32, "fma" if self._target.fast_fma else "integers"
        residual = self.define(f"residual.{way}", f"residual_{type_name(dtype, width)}", dtype, width)
        return self.define(f"{operation}.f", f"{operation}_{type_name(dtype, width)}", dtype, width, RESIDUAL=residual)

    def saturation(self, source: DType, result: DType, width: int) -> str:
        """From floats to integers, with NaN giving 0. Drivers' own convert_sat differ at the ends."""
        low, high = dtypes.INTEGER_RANGE[result]
        return self.define(
            "saturate",
            f"{type_name(source, width)}_to_{type_name(result, width)}",
            source,
            width,
            R=type_name(result, width),
            MASK=type_name(dtypes.SIGNED[result.itemsize], width),
            LOW=literal(source, float(low)),
            PAST=literal(source, float(high + 1)),
            MIN=literal(result, low),
            MAX=literal(result, high),
        )

    def half_conversion(self, source: DType, result: DType, width: int) -> str:
        half = source if source in dtypes.HALVES else result
        section = f"{'widen' if half is source else 'narrow'}_{half}"
        name = f"{source}_to_{result}" + (f"_x{width}" if width > 1 else "")
        if source is dtypes.f64:
            return self.define("narrow_f64", name, source, width, NARROW=self.half_conversion(dtypes.f32, half, width))
        guard = self._sections["keep_rounding"].substitute(N=width_suffix(width))
        if half is dtypes.f16 and self._target.fp16:
            self.needs.add("fp16")
            return self.define(f"{section}.fp16", name, source, width, KEEP_ROUNDING=guard)
        if f"{section}.native1" not in self._sections:
            plain = self._sections[section].substitute(NAME=f"ckw_{name}", N=width_suffix(width))
            if half is dtypes.f16 and width >= 8 and self._target._may_have_avx:
                by_half = self.half_conversion(source, result, 8) if width == 16 else ""
                return self.define(f"{section}.avx", name, source, width, BY_ARITHMETIC=plain, HALF=by_half)
            if half is dtypes.bf16 or self._target.kind == "cpu":
                return self.define(section, name, source, width)
            # Mesa keeps a vector behind a pointer in scratch memory, but a scalar in a register.
            if width == 1 or self._target._has_spare_registers or not self._target.vector_swizzles:
                return self.define(f"{section}.storage", name, source, width, BY_ARITHMETIC=plain, KEEP_ROUNDING=guard)
        elif width <= 2:
            return self.define(f"{section}.native{width}", name, HALF_TYPE=half)
        by_half = self.half_conversion(source, result, width // 2)
        return self.define("by_halves", name, source, width, R=type_name(result, width), HALF=by_half)

    def atomic(self, operation: str, dtype: DType, space: str) -> str:
        native = _NATIVE_ATOMICS.get(operation, operation)
        if dtype in (dtypes.i32, dtypes.u32):
            return f"atomic_{native}"
        if dtype.itemsize == 8:
            self.needs.add("int64_atomics")
        if dtype.kind != "f" and operation in ("add", *_NATIVE_ATOMICS):
            return f"atom_{native}"
        return self.define(
            "atomic" if operation in _COMBINED else operation,
            f"atomic_{operation}_{space}_{type_name(dtype)}",
            dtype,
            SPACE=f"__{space}",
            SWAP="atom_cmpxchg" if dtype.itemsize == 8 else "atomic_cmpxchg",
            COMBINED=_COMBINED.get(operation),
        )

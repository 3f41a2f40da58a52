"""Emits expressions so that they mean what they do in NumPy."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from ckw_py import dtypes
from ckw_py.dtypes import DType, bool_, i32, i64
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Const, Expr, Memory, Op, Param, Symbol, walk
from ckw_py.ir.semantics import landing_type
from ckw_py.opencl.interface import Interface
from ckw_py.opencl.preamble import Preamble
from ckw_py.opencl.syntax import literal, swizzle, type_name
from ckw_py.targets.target import Target

# How tightly text binds. Bit operations always get brackets, as few readers know C's order for them.
CHOICE, LOGIC, BITS, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(8)

_ARITHMETIC = {"add": ("+", SUM), "subtract": ("-", SUM), "multiply": ("*", PRODUCT), "scale": ("*", PRODUCT)}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
_BITWISE = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "logical_and": "&", "logical_or": "|"}
_SHIFTS = {"left_shift": "<<", "right_shift": ">>"}
_READS = ("load", "texel")
# Of a named sum that addresses spell out. An index that an unrolled loop steps on would give each one more.
_MOST_TERMS = 16
_TESTS = ("isnan", "isinf", "isfinite")
_HELPED = ("floor_divide", "remainder", "minimum", "maximum")
_PERIODIC = ("sin", "cos", "tan")
# With AVX-512, PoCL 3's pow and fmod give wrong numbers on these, or never return.
_WRONG_ON_F64_VECTORS = ("power", "remainder", "floor_divide")
_FLOAT_BUILTINS = {
    "absolute": "fabs",
    "power": "pow",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
_INT_RANGE = dtypes.INTEGER_RANGE[i32]


class Text(NamedTuple):
    code: str
    binding: int
    dtype: DType  # as C sees it

    def within(self, binding: int) -> str:
        return self.code if self.binding >= binding else f"({self.code})"


def held_type(node: Expr) -> DType:
    """Indices are i64 in meaning, but are held in an int wherever their range allows."""
    known = node.facts
    if node.dtype is i64 and known is not None and _INT_RANGE[0] < known.low and known.high <= _INT_RANGE[1]:
        return i32
    return node.dtype


class Expressions:
    def __init__(
        self, target: Target, interface: Interface, preamble: Preamble, symbol: Callable[[Symbol], Text]
    ) -> None:
        self._target, self._interface, self._preamble, self._symbol = target, interface, preamble, symbol
        self._base = cache(interface.memory)
        self._rounds_loosely = target.kind == "gpu" and not target.exact_division
        # Guards and offsets recur. Holding each node keeps its id from reuse.
        self._emitted: dict[int, tuple[Expr, Text]] = {}
        self._sums: dict[int, Op] = {}

    def emit(self, node: Expr, dtype: DType | None = None) -> Text:
        """`node` in the C type `dtype`, or else in whichever type of the same value comes naturally."""
        if node.dtype is dtypes.f64:
            self._preamble.needs.add("fp64")
        if type(node) is Symbol:
            text = self._symbol(node)
        elif type(node) is Const:
            dtype = dtype or held_type(node)
            code = literal(dtype, node.value, node.width)
            return Text(code, UNARY if code[0] in "(-" else ATOM, dtype)
        elif known := self._emitted.get(id(node)):
            text = known[1]
        else:
            assert isinstance(node, (Op, Param))
            text = self._operation(node) if isinstance(node, Op) else self._param(node)
            self._emitted[id(node)] = node, text
        return text if dtype is None else _convert(text, dtype, node.width)

    def accesses(self, address: Expr, stride: Expr, width: int) -> list[tuple[str, int, DType]] | None:
        """A row segment as (lvalue, width, element type) of aligned accesses; None calls for vload or vstore."""
        assert isinstance(address, Op) and isinstance(address.detail, Memory)
        memory, (offset,), dtype = address.detail, address.args, address.dtype
        if width == 1:
            return [(self._element(memory, offset), 1, dtype)]
        if build.value_of(stride) != 1:
            offsets = (
                build.add(offset, build.apply("scale", element, stride)) if element else offset
                for element in range(width)
            )
            return [(self._element(memory, each), 1, dtype) for each in offsets]
        elements = min(width, self._interface.alignment(memory) // dtype.itemsize)
        while not facts.is_multiple(offset, elements):
            elements //= 2
        if elements < width and self._target.kind == "cpu":
            loose = self._preamble.define("unaligned", f"unaligned_{type_name(dtype, width)}", dtype, width)
            return [(f"*(__{memory.space} {loose} *){self.emit(address).within(UNARY)}", width, dtype)]
        if elements == 1:
            return None
        as_words = self._target.capabilities.moves_words and dtype.itemsize < 4 <= elements * dtype.itemsize
        moved = dtypes.u32 if as_words else dtype
        count = elements * dtype.itemsize // moved.itemsize
        pointee = type_name(moved, count)
        if as_words:
            pointee = self._preamble.define("aliasing", f"aliasing_{pointee}", moved, count)
        starts = (build.address(memory, build.add(offset, element)) for element in range(0, width, elements))
        return [
            (f"*(__{memory.space} {pointee} *){self.emit(start).within(UNARY)}", elements, moved) for start in starts
        ]

    def _element(self, memory: Memory, offset: Expr) -> str:
        start, last = self._but_last_term(memory, offset)
        return f"{start.within(ATOM)}[{last.code}]"

    def _but_last_term(self, memory: Memory, offset: Expr) -> tuple[Text, Text]:
        """On a CPU a pointer moves by one term at a time. LLVM would work out neighbours' whole sums as vectors."""
        is_chained = self._target.kind == "cpu" and memory.space == "global"
        *terms, last = map(self.emit, self._terms(offset) if is_chained else [offset])
        start = " + ".join([self._base(memory), *(each.within(PRODUCT) for each in terms)])
        return Text(start, SUM if terms else ATOM, memory.dtype), last

    def _terms(self, index: Expr) -> list[Expr]:
        whole = self._sums.get(index.id, index) if type(index) is Symbol else index
        return [*self._terms(whole.args[0]), whole.args[1]] if type(whole) is Op and _is_sum(whole) else [index]

    def notes_sum(self, symbol: Symbol, value: Expr) -> bool:
        """Whether addresses will add up the terms of this named index, in place of reading it."""
        if self._target.kind != "cpu" or not symbol.name or type(value) is not Op or not _is_sum(value):
            return False
        if any(x.mutable if type(x) is Symbol else type(x) is Op and x.name in _READS for x in walk([value])):
            return False
        if is_short := len(self._terms(value)) <= _MOST_TERMS:
            self._sums[symbol.id] = value
        return is_short

    def part_move(self, section: str, address: Expr, *part: Expr) -> Text:
        first, stop, vector = part
        assert isinstance(address, Op) and isinstance(address.detail, Memory)
        function = self._preamble.part_move(section, address.detail.space, address.dtype, vector.width)
        operands = [self.emit(address), self.emit(first, i32), self.emit(stop, i32), self.emit(vector, address.dtype)]
        return _call(function, operands, address.dtype)

    def _param(self, node: Param) -> Text:
        dtype = held_type(node)
        if node.kind.endswith("_id"):
            return Text(f"({type_name(dtype)}){self._preamble.work_item_id(node.kind, node.axis)}", UNARY, dtype)
        if node == build.ON_POCL:
            return Text(self._preamble.define("on_pocl", "on_pocl"), ATOM, dtype)
        if node.kind == "feature":
            return Text(f"ckw_span % {build.shuffled_lanes(node)} == 0", COMPARISON, dtype)
        name = self._interface.value(node, i64 if node.kind == "offset" else dtype)
        return Text(f"(bool){name}", UNARY, dtype) if dtype is bool_ else Text(name, ATOM, dtype)

    def _operation(self, node: Op) -> Text:
        name, args, width = node.name, node.args, node.width
        match name:
            case "below" | "size" | "uniform":
                return self.emit(args[0])
            case "address" | "load" | "texel":
                return self._access(node)
            case "address_bits":
                return Text(f"({type_name(node.dtype)})(size_t){self.emit(args[0]).within(UNARY)}", UNARY, node.dtype)
            case "slice":
                assert isinstance(node.detail, int)
                vector = self.emit(args[0])
                code = vector.within(ATOM) + swizzle(node.detail, width)
                if width > 1 and not self._target.vector_swizzles:
                    elements = [vector.within(ATOM) + swizzle(node.detail + element, 1) for element in range(width)]
                    return self._join([(element, 1) for element in elements], vector.dtype, width)
                lone_flag = node.dtype is bool_ and width == 1
                return Text(f"{code} != 0", COMPARISON, bool_) if lone_flag else Text(code, ATOM, vector.dtype)
            case "pack" | "splat":
                dtype = held_type(node)
                parts = [(self.emit(arg, dtype), dtype is bool_ and arg.width == 1) for arg in args]
                codes = [f"-(int){part.within(UNARY)}" if lone_flag else part.code for part, lone_flag in parts]
                return self._join([(code, arg.width) for code, arg in zip(codes, args, strict=True)], dtype, width)
            case "cast" | "saturate" | "bitcast":
                return self._cast(node)
            case "dot":
                self._preamble.needs.add("integer_dot_product")
                signs = "".join("s" if arg.dtype.kind == "i" else "u" for arg in args)
                words = [_call("as_uint", [self.emit(arg, arg.dtype)], dtypes.u32) for arg in args]
                result = dtypes.u32 if signs == "uu" else i32
                return _convert(_call(f"dot_4x8packed_{signs}_{type_name(result)}", words, result), node.dtype, 1)
            case "dot_pairs":
                return _call(self._preamble.dot_pairs(width), [self.emit(arg, i32) for arg in args], i32)
            case "where":
                dtype = held_type(node)
                mask = self.emit(args[0])
                if width > 1 and dtype is not bool_ and dtype.itemsize != 4:
                    mask = _convert(mask, dtypes.SIGNED[dtype.itemsize], width)
                yes, no = (self.emit(arg, dtype).within(LOGIC) for arg in args[1:])
                return _exact(Text(f"{mask.within(COMPARISON)} ? {yes} : {no}", CHOICE, dtype), width)
            case "logical_and" | "logical_or":
                operator = f" {_BITWISE[name] * (2 if width == 1 else 1)} "
                codes = [self.emit(arg).within(COMPARISON if width == 1 else UNARY) for arg in args]
                return Text(operator.join(codes), LOGIC, bool_)
            case "logical_not":
                return Text(f"!{self.emit(args[0]).within(UNARY)}", UNARY, bool_)
        # Code for any GPU may be exported to one of NVIDIA's.
        if self._target.kind == "gpu" and (half := _half_of_shift_by_31(node)):
            return _call(self._preamble.doubled(node.dtype, width), [self.emit(half, node.dtype)], node.dtype)
        operands = [self.emit(arg) for arg in args]
        dtype = args[0].dtype
        if dtype is i64 and held_type(node) is not i64 and all(operand.dtype is i32 for operand in operands):
            dtype = i32
        # C widens an int that stands beside a long by itself, but only around an operator, and only a scalar.
        lenient = width == 1 and (name in _ARITHMETIC or name in _COMPARISONS) and not _wraps(node)
        if not (lenient and any(operand.dtype is dtype for operand in operands)):
            operands = [
                self.emit(arg, dtype) if type(arg) is Const else _convert(operand, dtype, width)
                for arg, operand in zip(args, operands, strict=True)
            ]
        if name in _COMPARISONS or name in _TESTS:
            text = _infix(operands, _COMPARISONS[name], COMPARISON, SUM) if args[1:] else _call(name, operands, dtype)
            if width > 1 and dtype is not bool_ and dtype.itemsize != 4:
                text = _call(f"convert_int{width}", [text], dtype)
            return Text(text.code, text.binding, bool_)
        if dtype.kind == "f":
            return self._float_operation(node, operands)
        return _exact(self._integer_operation(node, operands, dtype), width)

    def _float_operation(self, node: Op, operands: list[Text]) -> Text:
        name, dtype = node.name, node.dtype
        if name in ("divide", "sqrt") and dtype is dtypes.f32 and self._rounds_loosely:
            return _call(self._preamble.corrected(name, node.width), operands, dtype)
        if name in _ARITHMETIC or name == "divide":
            return _infix(operands, *_ARITHMETIC.get(name, ("/", PRODUCT)))
        if name == "negative":
            return Text(f"-{operands[0].within(ATOM)}", UNARY, dtype)
        if name == "multiply_add" and self._target.fast_fma:
            return _call("fma", operands, dtype)
        if dtype is dtypes.f32 and (function := self._preamble.one_instruction(name, len(operands), node.width)):
            return _call(function, operands, dtype)
        # A CPU's native functions are library calls, which are slower than plain arithmetic.
        on_cpu = self._target.kind == "cpu"
        written_out = on_cpu and (name == "absolute" or (name in ("fast_exp2", "exp", "tanh") and dtype is dtypes.f32))
        trusted = self._target.capabilities.vector_functions
        if name in _WRONG_ON_F64_VECTORS and dtype is dtypes.f64 and not trusted:
            scalar = "pow" if name == "power" else self._preamble.arithmetic(name, dtype, 1)
            return _call(self._preamble.by_elements(name, scalar, dtype, node.width, 2), operands, dtype)
        if name in _HELPED or name == "multiply_add" or written_out:
            return _call(self._preamble.arithmetic(name, dtype, node.width), operands, dtype)
        if name in _PERIODIC and node.width > 1 and dtype is dtypes.f32 and not trusted:
            elements = ", ".join(f"{name}(x{swizzle(element, 1)})" for element in range(node.width))
            helper = f"{name}_float{node.width}"
            return _call(
                self._preamble.define("periodic", helper, dtype, node.width, FUNCTION=name, ELEMENTS=elements),
                operands,
                dtype,
            )
        if name.startswith("fast_"):
            name = name.removeprefix("fast_")
            if not on_cpu and dtype is not dtypes.f64:  # OpenCL has the native forms for f32 alone.
                exact = "(a, b) ((a) / (b))" if name == "divide" else f" {name}"
                return _call(
                    self._preamble.define("native", f"native_{name}", FUNCTION=name, EXACT=exact), operands, dtype
                )
            if name == "divide":
                return _infix(operands, "/", PRODUCT)
        return _call(_FLOAT_BUILTINS.get(name, name), operands, dtype)

    def _integer_operation(self, node: Op, operands: list[Text], dtype: DType) -> Text:
        name, width = node.name, node.width
        if name in _ARITHMETIC or name == "negative":
            working = dtype
            if _wraps(node):
                # Signed overflow is undefined in C, and small scalars compute as signed ints.
                working = dtypes.UNSIGNED[dtype.itemsize if width > 1 else max(dtype.itemsize, 4)]
                operands = [_convert(operand, working, width) for operand in operands]
            if name == "negative":
                text = Text(f"-{operands[0].within(ATOM)}", UNARY, working)
            else:
                operator, binding = _ARITHMETIC[name]
                if name == "add" and type(node.args[1]) is Const and operands[1].code[0] == "-":
                    operator, operands = "-", [operands[0], Text(operands[1].code[1:], UNARY, working)]
                text = Text(_infix(operands, operator, binding).code, binding, working)
            return _convert(text, dtype, width)
        if name in _BITWISE:
            return _infix(operands, _BITWISE[name], BITS, UNARY)
        if name == "invert":
            return Text(f"~{operands[0].within(UNARY)}", UNARY, dtype)
        if name == "absolute":
            return _call(self._preamble.arithmetic(name, dtype, width), operands, dtype)
        if name in ("minimum", "maximum"):
            return _call(name[:3], operands, dtype)
        first, second = map(facts.of, node.args)
        if (
            name == "left_shift"
            and dtype.itemsize == 8
            and self._target.kind == "gpu"
            and second.low <= 31 <= second.high
        ):
            return _call(self._preamble.shift_avoiding_31(dtype, width), operands, dtype)
        if name in _SHIFTS and second.low >= 0 and second.high < 8 * dtype.itemsize:
            return _infix(operands, _SHIFTS[name], BITS, UNARY)
        if name in ("floor_divide", "remainder") and second.low > 0:
            quotient = name == "floor_divide"
            if second.low == second.high and second.low.bit_count() == 1:
                by = build.const(dtype, second.low.bit_length() - 1 if quotient else second.low - 1, width)
                return _infix([operands[0], self.emit(by, dtype)], ">>" if quotient else "&", BITS, UNARY)
            if first.low >= 0:
                return _infix(operands, "/" if quotient else "%", PRODUCT)
        return _call(self._preamble.arithmetic(name, dtype, width), operands, dtype)

    def _cast(self, node: Op) -> Text:
        (value,), dtype, width = node.args, node.dtype, node.width
        source = value.dtype
        if node.name == "bitcast":
            return _call(f"as_{type_name(dtype, width)}", [self.emit(value, source)], dtype)
        text = self.emit(value)
        if source in dtypes.HALVES or dtype in dtypes.HALVES:
            return _call(self._preamble.half_conversion(source, dtype, width), [text], dtype)
        if source is bool_ and width > 1:
            text = Text(f"-{text.within(ATOM)}", UNARY, i32)
        elif source.kind == "f" and dtype.kind != "f":
            landing = dtype if node.name == "saturate" else landing_type(dtype)
            text = _call(self._preamble.saturation(source, landing, width), [text], landing)
        elif node.name == "saturate" and source is not bool_:
            return _call(f"convert_{type_name(dtype, width)}_sat", [text], dtype)
        return _convert(text, held_type(node), width)

    def _access(self, node: Op) -> Text:
        if node.name == "address":
            assert isinstance(node.detail, Memory)
            if build.value_of(node.args[0]) == 0:
                return Text(self._base(node.detail), ATOM, node.dtype)
            start, last = self._but_last_term(node.detail, node.args[0])
            return Text(f"{start.code} + {last.within(PRODUCT)}", SUM, node.dtype)
        if node.name == "texel":
            image, x, y = node.args
            sampler = self._preamble.define("sampler", "exact_texels")
            place = f"(int2)({self.emit(x, i32).code}, {self.emit(y, i32).code})"
            return Text(f"read_imagef({self.emit(image).code}, {sampler}, {place})", ATOM, node.dtype)
        address, stride, *part = node.args
        if part:
            return self.part_move("load_part", address, *part)
        accesses = self.accesses(address, stride, node.width)
        if accesses is None:
            return Text(f"vload{node.width}(0, {self.emit(address).code})", ATOM, node.dtype)
        parts = [
            code if moved is node.dtype else f"as_{type_name(node.dtype, elements)}({code})"
            for code, elements, moved in accesses
        ]
        if len(parts) == 1:
            return Text(parts[0], UNARY, node.dtype)
        return self._join([(part, node.width // len(parts)) for part in parts], node.dtype, node.width)

    def _join(self, parts: list[tuple[str, int]], dtype: DType, width: int) -> Text:
        """A vector of parts, each of which is its code and its width."""
        codes = [code for code, _ in parts]
        if not self._target.vector_swizzles:
            codes = [f"({code}){swizzle(element, 1)}" if n > 1 else code for code, n in parts for element in range(n)]
        return Text(f"({type_name(dtype, width)})({', '.join(codes)})", UNARY, dtype)


def _half_of_shift_by_31(node: Op) -> Expr | None:
    """CUDA 13's assembler may turn a 64-bit shift by 31 into a product with -2**31, so we double a shift by 30."""
    if node.name not in ("multiply", "left_shift") or node.dtype not in (i64, dtypes.u64):
        return None
    value, constant = node.args if node.name == "left_shift" or type(node.args[1]) is Const else node.args[::-1]
    number = int(build.value_of(constant) or 0)
    factor = number if node.name == "multiply" else 1 << number if 0 < number < 64 else 0
    lowest_bits = [each & -each for each in (factor, facts.of(node).multiple)]
    if not factor or factor % 2 or 2**31 not in lowest_bits:
        return None
    half = build.const(node.dtype, factor // 2, node.width)
    return Op(node.dtype, node.width, facts.UNKNOWN[node.dtype], "multiply", (value, half))


def _is_sum(node: Op) -> bool:
    return node.name == "add" and node.dtype is i64 and node.width == 1 and not _wraps(node)


def _wraps(node: Op) -> bool:
    return node.facts is not None and facts.may_wrap(node)


def _infix(operands: list[Text], operator: str, binding: int, operand_binding: int | None = None) -> Text:
    left, right = operands
    code = f"{left.within(operand_binding or binding)} {operator} {right.within(operand_binding or binding + 1)}"
    return Text(code, binding, left.dtype)


def _call(function: str, operands: list[Text], dtype: DType) -> Text:
    return Text(f"{function}({', '.join(operand.code for operand in operands)})", ATOM, dtype)


def _convert(text: Text, dtype: DType, width: int) -> Text:
    if text.dtype is dtype:
        return text
    if width == 1:
        return Text(f"({type_name(dtype)}){text.within(UNARY)}", UNARY, dtype)
    return _call(f"convert_{type_name(dtype, width)}", [text], dtype)


def _exact(text: Text, width: int) -> Text:
    """Undoes C's promotion of small scalars to int."""
    small = width == 1 and text.dtype.itemsize < 4 and text.dtype is not bool_
    if not small or text.binding == ATOM or (text.binding == UNARY and text.code[0] == "("):
        return text
    return Text(f"({type_name(text.dtype)})({text.code})", UNARY, text.dtype)

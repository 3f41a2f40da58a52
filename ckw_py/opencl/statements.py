"""Emits statements."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ckw_py import dtypes
from ckw_py.dtypes import i32, i64
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Expr, Memory, Op
from ckw_py.ir.statements import (
    Assign,
    AsyncCopy,
    Barrier,
    Block,
    Call,
    Check,
    Comment,
    For,
    If,
    Intrinsic,
    Jump,
    Let,
    Line,
    Statement,
    Store,
)
from ckw_py.opencl.expressions import ATOM, SUM, UNARY, Expressions, held_type
from ckw_py.opencl.interface import FAULTS, Interface
from ckw_py.opencl.listing import Listing
from ckw_py.opencl.names import Names
from ckw_py.opencl.preamble import Preamble
from ckw_py.opencl.program import CheckSite
from ckw_py.opencl.syntax import comment_lines, string_body, swizzle, type_name
from ckw_py.targets.target import Target
from ckw_py.templates import wrapped

# Enough digits to tell any two floats apart, and the type that printf takes for each.
_PRINT_FORMATS = {"f32": ("%.9g", dtypes.f32), "f64": ("%.17g", dtypes.f64), "u64": ("%lu", dtypes.u64)}


class Statements:
    def __init__(
        self, target: Target, interface: Interface, preamble: Preamble, names: Names, uses: Counter[int], checked: bool
    ) -> None:
        self.listing = Listing(names, uses)
        self.check_sites: dict[CheckSite, int] = {}
        self._expressions = Expressions(target, interface, preamble, self.listing.read)
        self._emit, self._write = self._expressions.emit, self.listing.write
        self._names, self._preamble, self._checked = names, preamble, checked
        self._on_cpu = target.kind == "cpu"

    def block(self, block: Block) -> None:
        for statement in block:
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Let(symbol, None):
                # A checked build may skip the load that would give the first value.
                zero = self._emit(build.const(symbol.dtype, 0, symbol.width), symbol.dtype) if self._checked else None
                self.listing.declare(symbol, zero)
            case Let(symbol, Expr() as value) if symbol.mutable:
                self.listing.declare(symbol, self._emit(value, symbol.dtype))
            case Let(symbol, Expr() as value):
                is_index = self._on_cpu and symbol.dtype is i64 and symbol.width == 1
                text = self._emit(value, None if is_index else held_type(symbol))
                self.listing.define(symbol, text, if_read=self._expressions.notes_sum(symbol, value))
            case Assign(symbol, value, element):
                elements = swizzle(element, value.width) if value.width < symbol.width else ""
                text = self._emit(value, symbol.dtype)
                if symbol.dtype is dtypes.bool_ and value.width == 1 < symbol.width:
                    text = text._replace(code=f"-(int){text.within(UNARY)}")
                self.listing.assign(symbol, elements, text)
            case Store():
                self._store(statement)
            case If():
                self._branch(statement)
            case For():
                self._loop(statement)
            case Intrinsic() | AsyncCopy():
                self._intrinsic(statement)
            case Barrier(text=spaces):
                self._write(f"barrier({' | '.join(f'CLK_{space.upper()}_MEM_FENCE' for space in spaces)});")
            case Call():
                self._call(statement)
            case Check():
                self._check(statement)
            case Jump(kind):
                self._write(f"{kind};")
            case Line(location):
                self.listing.location = location
            case Comment(words):
                for line in comment_lines(words):
                    self._write(line)

    def _nested(self, block: Block) -> None:
        with self.listing.indented():
            self.block(block)

    @contextmanager
    def _by_name(self) -> Iterator[None]:
        """For text that runs more than once, or after a write: its operands must be variables."""
        self.listing.inlining = False
        yield
        self.listing.inlining = True

    def _store(self, store: Store) -> None:
        value, dtype = store.value, store.value.dtype
        if store.part:
            self._write(f"{self._expressions.part_move('store_part', store.address, *store.part, value).code};")
            return
        if value.width == 1:
            self._write(f"{self._pointee(store)[0][0]} = {self._emit(value, dtype).code};")
            return
        with self._by_name():
            accesses = self._pointee(store)
        if not accesses:
            self._write(f"vstore{value.width}({self._emit(value, dtype).code}, 0, {self._emit(store.address).code});")
        for at, (place, elements, moved) in enumerate(accesses):
            self.listing.inlining = len(accesses) == 1
            code = self._emit(build.elements(value, at * elements, elements), dtype).code
            if moved is not dtype:
                code = f"as_{type_name(moved, elements * dtype.itemsize // moved.itemsize)}({code})"
            self._write(f"{place} = {code};")
        self.listing.inlining = True

    def _pointee(self, store: Store) -> list[tuple[str, int, dtypes.DType]]:
        return self._expressions.accesses(store.address, store.stride, store.value.width) or []

    def _branch(self, branch: If) -> None:
        condition, then, otherwise = branch.condition, branch.then, branch.otherwise
        if not then:
            condition, then, otherwise = build.apply("logical_not", condition), otherwise, ()
        opening = f"if ({self._emit(condition).code})"
        if not otherwise and len(then) == 1 and _is_one_line(then[0]):
            self._write(opening)
            self._nested(then)
            self.listing.join_last_two()
            return
        self._write(opening + " {")
        self._nested(then)
        if otherwise:
            self._write("} else {")
            self._nested(otherwise)
        self._write("}")

    def _loop(self, loop: For) -> None:
        start, stop, step = map(facts.of, loop.reads)
        reach = max(map(abs, start[:2] + stop[:2])) + max(map(abs, step[:2]))
        # A CPU would widen a narrow counter again for each address.
        dtype = i32 if reach < 2**31 and not self._on_cpu else i64
        first = self._emit(loop.start, dtype).code
        with self._by_name():
            last, stride = (self._emit(each).within(SUM) for each in (loop.stop, loop.step))
        with self._names.scope():
            name = self.listing.name(loop.counter, dtype)
            upward, downward = f"{name} < {last}", f"{name} > {last}"
            either = f"{stride} > 0 ? {upward} : {stride} < 0 && {downward}"
            test = upward if step.low > 0 else downward if step.high < 0 else either
            advance = f"{name} += {stride}"
            if facts.may_overshoot(loop.stop, loop.step):
                advance = f"{name} = {self._preamble.define('advance', 'advance')}({name}, {last}, {stride})"
            if loop.tests_last:
                self._write(f"{{ {type_name(dtype)} {name} = {first};")
            if loop.unroll:
                self._write(f"#pragma unroll {loop.unroll}")
            self._write(
                "do {" if loop.tests_last else f"for ({type_name(dtype)} {name} = {first}; {test}; {advance}) {{"
            )
            self._nested(loop.body)
        self._write(f"}} while ({advance}, {test}); }}" if loop.tests_last else "}")

    def _check(self, check: Check) -> None:
        site = CheckSite(check.tensor, len(check.coordinates), check.location)
        number = self.check_sites.setdefault(site, len(self.check_sites) + 1)
        self._write(f"if ({self._emit(check.condition).code}) {{")
        self._nested(check.body)
        self._write(f"}} else if (atomic_cmpxchg((volatile __global int *){FAULTS}, 0, {number}) == 0) {{")
        with self.listing.indented():
            for axis, coordinate in enumerate(check.coordinates):
                self._write(f"{FAULTS}[{axis + 1}] = {self._emit(coordinate).code};")
        self._write("}")

    def _intrinsic(self, call: Call) -> None:
        args = [build.address_bits(arg) if type(arg) is Op and arg.name == "address" else arg for arg in call.args]
        function = self._preamble.wrapper(replace(call, args=tuple(args)))
        items = [f"&{self._emit(each, each.dtype).code}" for each in call.outputs]
        items += [self._emit(arg, arg.dtype).code for arg in args]
        for line in f"{function}({wrapped(items, 4)});".splitlines():
            self._write(line)

    def _call(self, call: Call) -> None:
        def exact(node: Expr) -> str:
            return self._emit(node, node.dtype).code

        match call.name:
            case "atomic":
                address, *_ = call.args
                assert isinstance(address, Op) and isinstance(address.detail, Memory)
                function = self._preamble.atomic(call.text[0], address.dtype, address.detail.space)
                self._write(f"{exact(call.outputs[0])} = {function}({', '.join(map(exact, call.args))});")
            case "shuffle_xor":
                value, elements = call.args
                function = self._preamble.define(call.name, f"{call.name}_{type_name(value.dtype)}", value.dtype)
                self._write(f"{exact(call.outputs[0])} = {function}({exact(value)}, {self._emit(elements, i32).code});")
            case "prefetch" if not self._on_cpu:
                pass
            case "prefetch":
                self._write(f"{self._preamble.define(call.name, call.name)}({self._emit(call.args[0]).code});")
            case "write_texel":
                image, x, y, texel = call.args
                place = f"(int2)({self._emit(x, i32).code}, {self._emit(y, i32).code})"
                self._write(f"write_imagef({exact(image)}, {place}, {exact(texel)});")
            case "print":
                formats = [_PRINT_FORMATS.get(arg.dtype.name, ("%ld", i64)) for arg in call.args]
                values = [self._emit(arg, dtype).code for arg, (_, dtype) in zip(call.args, formats, strict=True)]
                words = [string_body(part).replace("%", "%%") for part in call.text]
                pattern = _interleave(words, [spec for spec, _ in formats])
                self._write(f"printf({', '.join([chr(34) + pattern + chr(34), *values])});")
            case "raw":
                with self._by_name():
                    values = [self._emit(arg, arg.dtype).within(ATOM) for arg in call.args]
                for line in _interleave(list(call.text), values).splitlines():
                    self._write(line)
            case _:
                assert call.name == "prelude", call.name


def _interleave(words: list[str], values: list[str]) -> str:
    return "".join(word + value for word, value in zip(words, [*values, ""], strict=True))


def _is_one_line(statement: Statement) -> bool:
    return type(statement) in (Assign, Jump) or (type(statement) is Store and statement.value.width == 1)

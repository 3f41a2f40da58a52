"""Strategies for random programs, as Python text for the harness."""

import contextlib
import itertools

import numpy as np
from hypothesis import strategies as st

import ckw_py as ckw

from . import harness, model
from .harness import COLUMNS, KEEPS, ROWS

_OPERATORS = ("+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>")
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_SMALL = (1, 2, 0, 3, 4, 5, 7, 8, 12, 16, -1, -2, -4)
_LARGE = (31, 32, 33, 63, 64, 127, 255, 256, 2**15, 2**29, 2**30, 2**31 - 1, 2**31, -(2**31), 2**32, 2**62, -(2**63))
_FRACTIONS = ("0.5", "-0.0", "0.0", "1.0", "-2.5", "0.1", "1e30", "inf", "nan")
_WIDTHS = (4, 1, 2, 3, 8, 6, 16, 5, 12, COLUMNS)


class Program:
    """Writes lines, and tries each in the model, which knows the types and shapes that result."""

    def __init__(self, draw, setting):
        self._draw, self.setting = draw, setting
        self._lines, self._depth = [], 0
        self._scope = model.MODEL_NAMES | harness.model_bench({}, setting).names
        self._numbers, self._slots = itertools.count(), iter(range(KEEPS))
        self.tiles, self.variables, self.counters, self.turn = [], [], [], "0"

    def text(self):
        return "\n".join(self._lines)

    def between(self, low, high):
        return self._draw(st.integers(low, high))

    def pick(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def tile(self):
        """Recent ones are likelier, which makes chains."""
        return self.pick(*self.tiles[:-4:-1], *self.tiles[:-4:-1], *self.tiles, *self.variables)

    def value(self, text):
        with np.errstate(all="ignore"):
            return eval(text, self._scope)

    def write(self, line):
        self._lines.append("    " * self._depth + line)

    def name(self, text, prefix="t"):
        name = f"{prefix}{next(self._numbers)}"
        self._scope[name] = self.value(text)
        self.write(f"{name} = {text}")
        return name

    def add(self, text):
        """Adds a tile, if the text has a meaning and the result has a place among those kept."""
        with contextlib.suppress(model.Refused, IndexError, ValueError):
            rows, columns = (1, 1, *(shape := self.value(text).shape))[-2:]
            if len(shape) <= 2 and 0 < rows <= ROWS and 0 < columns <= COLUMNS:
                self.tiles.append(self.name(text))

    def keep(self, text):
        slot = next(self._slots, None)
        self.write("pass" if slot is None else f"keep({slot}, {text}, {self.turn})")

    @contextlib.contextmanager
    def block(self, header):
        self.write(header)
        outer = self.tiles, self.variables, self.counters, self.turn
        self.tiles, self.variables, self.counters = map(list, outer[:3])
        self._depth += 1
        yield
        self._depth -= 1
        self.tiles, self.variables, self.counters, self.turn = outer

    @contextlib.contextmanager
    def loop(self, bounds):
        turn, counter = self.name("w.var(-1)", "turn"), f"k{next(self._numbers)}"
        with self.block(f"for {counter} in {f'w.range({bounds})' if bounds else 'w.loop()'}:"):
            if not bounds:
                with self.block(f"with w.when({counter} > item % 3):"):
                    self.write("w.break_()")
            self.write(f"{turn}[...] = {turn} + 1")
            self._scope[counter], self.turn = self._scope["item"], turn
            self.counters.append(counter)
            yield counter

    def atomic(self, sampler, place, tile, options="", only_commuting=False):
        """The text of a call. `place` is the origin, with any step or rows."""
        operations = ["add", "min", "max"] + ["and", "or", "xor"] * (self.value(tile).dtype.kind != "f")
        operation = self.pick(*operations, *["exchange", "compare_exchange"] * 2 * (not only_commuting))
        origin, rows = place
        if operation == "compare_exchange":
            options += f", expected=ckw.where({tile}.astype(i32) % 3 > 0, {sampler}.load({origin}{rows}), {tile})"
        # Adding 0 leaves one kind of zero, since processors differ on which is the smaller.
        return f"{sampler}.atomic({operation!r}, {origin}, {tile} + 0{rows}{options})"

    def short_range(self, source):
        """Bounds that give a few steps, whatever `source` is."""
        base = self.pick("", "", "", "L + ", "2 * L + ", "2**31 - 3 + ", "-(2**31) + ")
        start, stop = (self.pick(f"{source()} % 9 - 2", str(self.between(-3, 9)), "i", "W") for _ in range(2))
        start, stop = self.pick((start, stop), (0, stop), (start, 9))
        step = self.pick(1, 2, 3, 4, "j + 2", f"({source()} + i) % 5 - 2")
        if self.between(0, 3) == 3:
            start, stop, step = stop, start, f"-({step})"
        return f"{base}{start}, {base}{stop}, {step}"


class Arithmetic(Program):
    """Assignments, branches and loops around a subclass's expressions."""

    def body(self, length):
        for _ in range(length):
            steps = [self.compute] * 6 + [self.assign] * 2 + [self.declare, self.uncommon]
            self.pick(*steps, *[self.branch, self.repeat] * (self._depth < 2))()
        self.keep(self.tiles[-1])

    def uncommon(self):
        self.pick(self.compute, self.call_prelude, self.update)()

    def operand(self):
        return self.pick(self.tile, self.tile, self.number)()

    def compute(self):
        self.add(self.expression())

    def call_prelude(self):
        """The text may come twice, or from a branch that is never taken."""
        name = self.pick(*model.PRELUDES)
        with self.block("with w.when(H < 0):") if self.between(0, 2) == 2 else contextlib.nullcontext():
            for each in ["old"] * (name == "top") + [name]:
                self.write(f"w.prelude({model.PRELUDES[each][0]!r})")
        out = self.name("w.var(item.astype(u32))", "v")
        a, b = (self.pick(f"{self.element()}.astype(u32)", out, "top.astype(u32)") for _ in range(2))
        self.write(f"w.raw('$out = {name}($a, $b);', out={out}, a={a}, b={b})")
        self.variables.append(out)
        self.tiles.append(self.name(f"{out} + 0"))

    def update(self):
        """An atomic on rows that are the work-item's own, so that what it returns is known."""
        dtype = self.pick(*(each for each in self.setting.types if each.itemsize in self.setting.atomic_bytes))
        # The bits of a NaN differ between processors.
        tile = self.name(f"ckw.where({(a := self.tile())} == {a}, {a}, False).astype({dtype})")
        tensor = f"tensor('cells_{dtype}', {dtype}, {[harness.ITEMS * ROWS, COLUMNS]}, [], 'dense', True)"
        sampler = self.name(f"{tensor}.sampler({tile}.shape)")
        for _ in range(self.between(1, 2)):
            mask = self.pick("", "", f", mask={tile} > 1", ", mask=item < 4")
            old = self.name(self.atomic(sampler, (f"(item * {ROWS}, {self.between(-1, 2)})", ""), tile, mask))
            self.tiles += [old] * self.between(0, 1)

    def declare(self):
        self.variables.append(self.name(f"w.var({self.tile()})", "v"))

    def assign(self):
        variable = self.pick(*self.variables)
        place = f"{variable}[{self.pick('...', self.key(variable))}]"
        source = self.pick(self.tile(), f"({place} {self.pick('+', '*', '^')} {self.tile()})")
        line = f"{place} = {source}.astype({self.value(variable).dtype})"
        with contextlib.suppress(model.Refused, ValueError), np.errstate(all="ignore"):
            exec(line, self._scope)
            self.write(line)

    def key(self, name):
        def part(length):
            start = self.between(0, length - 1)
            return self.pick(
                ":", f"{start}", f"{start}:", f":{start + 1}", "::-1", f"{start}::2", f"{start}:{start + 2}"
            )

        return ", ".join(map(part, self.value(name).shape)) or "..."

    def element(self):
        name = self.tile()
        shape = self.value(name).shape
        return f"{name}[{', '.join(str(self.between(0, n - 1)) for n in shape)}]" if shape else name

    def condition(self):
        left, right = (f"{self.element()}.astype(i64)" for _ in range(2))
        return self.pick(f"{left} {self.pick(*_COMPARISONS)} {self.pick(right, *_SMALL)}", f"{left} % 2", "item < 3")

    def branch(self):
        headers = [f"when({self.condition()})"] + [
            f"elsewhen({self.condition()})" for _ in range(self.pick(0, 0, 1, 2))
        ]
        for header in headers + ["otherwise()"] * self.between(0, 1):
            with self.block(f"with w.{header}:"):
                self.assign()
                self.body(self.between(0, 2))
                if self.counters and (jump := self.pick(None, "break_", "continue_")):
                    self.write(f"w.{jump}()")

    def repeat(self):
        bounds = self.between(0, 4) < 4 and self.short_range(lambda: f"{self.element()}.astype(i64)")
        with self.loop(bounds) as counter:
            self.tiles.append(counter)
            self.body(self.between(1, 4))
            self.assign()

    def finish(self, length):
        self.declare()
        self.body(length)
        for name in self.variables + self.tiles[-2 : -length // 2 : -1]:
            self.keep(name)
        return self.text()


class TileProgram(Arithmetic):
    def generate(self):
        rows, columns, dtype = self.between(1, 3), self.pick(*_WIDTHS), self.pick(*self.setting.types)
        for _ in range(3):
            shape = self.pick((rows, columns), (columns,), (rows, columns), (rows, 1), ())
            self.add(f"data({self.pick(dtype, self.pick(*self.setting.types))}, {shape}, {self.between(0, COLUMNS)})")
        return self.finish(self.between(5, 12))

    def number(self):
        return f"({self.pick(*self.pick(_SMALL, _SMALL, _LARGE, _FRACTIONS))})"

    def expression(self):
        return self.pick(self.binary, self.binary, self.unary, self.cast, self.view, self.reduction)(self.tile())

    def binary(self, a):
        a, b = self.pick((a, self.operand()), (self.operand(), a))
        return self.pick(
            *[f"{a} {self.pick(*_OPERATORS)} {b}"] * 4,
            f"{a} {self.pick(*_COMPARISONS)} {b}",
            f"ckw.{self.pick('minimum', 'maximum')}({a}, {b})",
            f"ckw.where({self.tile()}, {a}, {b})",
        )

    def unary(self, a):
        name = self.pick("floor", "ceil", "trunc", "round", "isnan", "isinf", "isfinite")
        seed = self.pick("s", "item", "top")
        flat = f"ckw.random.uniform({seed}, {a}.astype(i64))"
        bell = f"(ckw.random.normal({seed}, {a}.astype(i64) % 64 - 8) * 16).astype(i32)"
        return self.pick(*[f"-{a}", f"~{a}", f"abs({a})", f"ckw.{name}({a})"] * 2, flat, bell, bell)

    def cast(self, a):
        dtype = self.pick(*self.setting.types)
        twin = self.pick(*(each for each in self.setting.types[1:] if each.itemsize == self.value(a).dtype.itemsize))
        # The bits of a NaN differ between processors.
        bits = f"ckw.where({a} == {a}, {a}, False).view({twin})"
        resized = f"ckw.where({a} == {a}, {a}, False).view({self.pick(*model.INTEGERS)})"
        return self.pick(*[f"{a}.astype({dtype})", f"{a}.astype({dtype}, saturate=True)"] * 2, bits, resized)

    def view(self, a):
        reshaped = f"{a}.reshape({self.pick('-1', '2, -1', '-1, 3', '-1, 4')})"
        joined = f"ckw.concatenate([{a}, {self.pick(a, self.tile())}], {self.pick(0, -1)})"
        parts = f"{a}[{self.key(a)}]", f"{a}[{self.key(a)}]"
        return self.pick(*parts, f"{a}.T", f"{a}[None]", f"{a}[..., None]", reshaped, joined, None) or self.lookup(a)

    def lookup(self, a):
        """Stores a tile in a private tensor, and reads that at run-time indices."""
        tile, places = self.value(a), f"{self.tile()}.astype(i64) % 25 - 3"
        if not tile.shape:
            return a
        tensor = f"w.private('private{next(self._numbers)}', {tile.dtype}, {tile.shape})"
        rule = self.pick("fill(1)", "CLAMP", "WRAP", "REFLECT", "SYMMETRIC")
        sampler = self.name(f"{tensor}.sampler({tile.shape}, x=Edge.{rule})")
        self.write(f"{sampler}.store({(0,) * len(tile.shape)}, {a})")
        return f"{sampler}.gather(({'item % 3, ' * (len(tile.shape) - 1)}{places},))"

    def reduction(self, a):
        tile, name = self.value(a), self.pick("sum", "max", "min", "prod", "any", "all", "@", "scan", "position")
        if name == "position":
            options = f"{self.pick(0, -1)}, keepdims={self.pick(False, True)}"
            return f"{a}.{self.pick('argmax', 'argmin')}({options})" if tile.shape else a
        if name == "scan":
            exact = (
                f"{a}.astype(i8).astype({tile.dtype}).cumsum"
                if tile.dtype.kind == "f"
                else f"{a}.{self.pick('cumsum', 'cumprod')}"
            )
            return f"{exact}({self.pick(0, -1)})" if tile.shape else a
        options = f"{self.pick(None, *range(len(tile.shape)))}, keepdims={self.pick(False, True)}"
        if name == "@":
            return f"{a}.astype(i16) @ {a}.T.astype(i16)" if len(tile.shape) == 2 else a
        if tile.dtype.kind != "f" or name in ("any", "all"):
            return f"{a}.{name}({options})"
        # The order of the terms must not matter: sums are of small integers, and adding 0 leaves one kind of zero.
        if name in ("sum", "prod"):
            return f"{a}.astype(i8).astype({tile.dtype}).sum({options}) + 0"
        return f"{a}.{name}({options}) + 0"


class IndexProgram(Arithmetic):
    """Integers whose ranges the compiler knows, and uses to drop tests and to narrow types."""

    def generate(self):
        self.tiles += ["H", "W", "L", "i", "j", "item", "s", "u", "top"]
        self.add(f"data({self.pick(*model.INTEGERS)}, {self.pick((), (4,))}, {self.between(0, COLUMNS)})")
        return self.finish(self.between(8, 16))

    def number(self):
        return f"({self.pick(*self.pick(_SMALL, _SMALL, _LARGE))})"

    def expression(self, depth=0):
        a = self.tile() if depth or self.between(0, 1) else f"({self.expression(1)})"
        a, b = self.pick((a, self.operand()), (a, self.number()), (self.operand(), a))
        test = f"{a} {self.pick(*_COMPARISONS)} {b}"
        return self.pick(
            *[f"{a} {self.pick(*_OPERATORS, '+', '-', '*', '//', '%')} {b}"] * 6,
            f"ckw.{self.pick('minimum', 'maximum')}({a}, {b})",
            f"ckw.where({test}, {self.tile()}, {b})",
            f"({a} % {b} {self.pick(*_COMPARISONS)} {b}).astype(i64)",
            f"({a} + {b}).astype({self.pick(ckw.i64, *model.INTEGERS)}, saturate={self.pick(False, False, True)})",
            f"{self.pick('-', '~', 'abs')}({self.element()})",
        )


class SamplerProgram(Program):
    """Loads through one sampler, and may store through another."""

    def generate(self):
        self.dtype, self.rank = self.pick(ckw.f32, ckw.i32, *self.setting.types), self.pick(2, 1, 2, 3, 4, 5)
        if self.setting.lanes:
            rows, columns = self.pick((1, 4), (2, 2), (4, 1)) if self.rank > 1 else (1, 4)
            run = self.pick(1, 2, 4)
            self.layout = f"Layout.lanes({rows}, {columns}) * Layout.registers(1, {run})"
            rows, columns = max(rows, self.pick(1, 2)), columns * run * self.pick(1, 1 + (run < 4))
        else:
            self.layout, rows, columns = "None", self.between(1, 3), self.pick(*_WIDTHS[:8])
        self.shape = (columns,) if self.rank == 1 or (rows == 1 and self.between(0, 1)) else (rows, columns)
        source = self.sampler("source", written=False)
        self.source = source[1]
        # Work-items would race to store, and so would lanes on different turns of a loop.
        looped = self.between(0, 2)
        stores = self.between(0, 1) and not (looped and self.setting.lanes)
        target = self.sampler("target", written=True) if stores else None
        self.digest = looped and self.name(f"w.var(0, like={source[1]}, dtype=i32)", "digest")
        with contextlib.ExitStack() as blocks:
            for _ in range(looped and self.pick(1, 1, 2)):
                extent, step = (
                    f"{source[0]}.shape[{self.between(0, self.rank - 1)}]",
                    self.pick(1, 1, *self.shape, "j + 1"),
                )
                bounds = self.pick(f"0, {extent}, {step}", f"s, {extent} + 2, {step}", self.short_range(lambda: "item"))
                blocks.enter_context(self.loop(bounds))
            if looped and (guard := self.pick(None, None, None, None, "block", "continue_", "break_")):
                with self.block(f"with w.when(({self.counters[-1]} + item) % 5 == 3):"):
                    self.write(f"w.{guard}()") if guard != "block" else self.load(*source)
            tile = self.load(*source)
            if target and self.dtype.itemsize in self.setting.atomic_bytes and self.between(0, 2) < 2:
                self.update(target[1], self.place(*target[2:]), self.name(f"{tile} + 20"))
            elif target:
                with self.block(f"with w.when(item == {self.between(0, harness.ITEMS - 1)}):"):
                    mask = self.pick("None", "None", f"{tile}.astype(i32) % 3 > 0", "s < j - 4")
                    origin, rows = self.place(*target[2:])
                    if self.between(0, 3) == 3 and "UNCHECKED" not in target[4][-2:]:
                        self.write(f"{target[1]}.scatter({self.indices(origin)}, {tile}, mask={mask})")
                    else:
                        self.write(f"{target[1]}.store({origin}, {tile}{rows}, mask={mask})")
        if looped:
            self.keep(self.digest)
        return self.text()

    def update(self, sampler, place, tile):
        """By all work-items at once, or by one, which keeps what memory held."""
        masks = [f"{tile}.astype(i32) % 3 > 0", "item != 2"] + ["None"] * ("rows=" not in place[1])
        mask = f", mask={self.pick(*masks)}"
        if self.between(0, 2) == 2:
            self.write(self.atomic(sampler, place, tile, mask, only_commuting=True))
            return
        with self.block(f"with w.when(item == {self.between(0, harness.ITEMS - 1)}):"):
            self.keep(self.name(self.atomic(sampler, place, tile, mask)))

    def sampler(self, name, written):
        spans = [*[1] * self.rank, *self.shape][-self.rank :]
        shape = [self.pick(n + 1, 2 * n + 3, n, 2 * n, n + 3, 2 * n + 1, max(n - 1, 1), 1) for n in spans]
        if self.between(0, 15) == 15:
            shape[self.between(0, self.rank - 1)] = 0
        at_run_time = [axis for axis in range(self.rank) if self.between(0, 1)]
        form = self.pick("dense", "dense", "padded", "strided", "transposed", "reversed")
        tensor = self.name(f"tensor({name!r}, {self.dtype}, {shape}, {at_run_time}, {form!r}, {written})", name)
        axes = (["batch"] * self.rank + ["z", "y", "x"])[3:]
        if collapse := self.rank > 2 and self.pick(False, True):
            shape[-3:-1] = [shape[-3] * shape[-2]]
            del axes[-3], spans[-3]
        fills = {"b": (1,), "f": (-3, "-inf", "nan", "-0.0")}.get(self.dtype.kind, (3, 5, 127))
        rules = {}
        for axis in dict.fromkeys(axes):
            fits = all(n >= span for each, n, span in zip(axes, shape, spans, strict=True) if each == axis)
            choices = ["fill(0)", f"fill({self.pick(*fills)})", "CLAMP", "SKIP"] + ["UNCHECKED"] * fits
            choices.append(self.pick("WRAP", "REFLECT", "SYMMETRIC"))
            rules[axis] = self.pick(*choices)
        options = "".join(f", {axis}=Edge.{rule}" for axis, rule in rules.items())
        sampler = self.name(f"{tensor}.sampler({self.shape}{options}, collapse={collapse}, layout={self.layout})")
        return tensor, sampler, shape, spans, [rules[axis] for axis in axes]

    def load(self, _tensor, sampler, *geometry):
        origin, rows = self.place(*geometry)
        tile = self.name(f"{sampler}.load({origin}{rows})")
        self.keep(tile)
        masking = f"mask={self.pick(f'{tile}.astype(i32) % 2 == 0', 'item > 2')}, other={self.pick(0, 1)}"
        if (variety := self.between(0, 5)) == 4:
            self.keep(f"{sampler}.load({origin}{rows}, {masking})")
        elif variety == 5 and "UNCHECKED" not in geometry[2][-2:]:
            self.keep(f"{sampler}.gather({self.indices(origin)}, {self.pick('', masking)})")
        if self.between(0, 2) == 2:
            self.keep(f"{sampler}.valid({origin}{rows})")
        if self.counters:
            # Later turns overwrite what is kept, but all leave their mark here.
            self.write(f"{self.digest}[...] = {self.digest} * 3 + {tile}.astype(i32)")
        elif self.between(0, 2) == 2:
            axis = self.pick(None, *range(len(self.shape)))
            self.keep(f"{tile}.astype({self.pick(ckw.i32, ckw.u8)}).{self.pick('max', 'min', 'sum')}({axis})")
            if axis is not None:
                self.keep(f"{tile}.astype({self.pick(ckw.i32, ckw.u8)}).cumsum({axis})")
                self.keep(f"({tile}.astype(i32) % 5).{self.pick('argmax', 'argmin')}({axis})")
            if self.setting.lanes and self.shape[-1] % 4 == 0:
                # The same lanes, which now take turns along a row.
                self.keep(f"{tile}.to_layout(Layout.lanes(1, 4))")
        return tile

    def indices(self, origin):
        """Those of a tile at the origin, with each axis reversed."""
        places = self.name(f"w.indices({self.source})")
        own = (f"({origin})[{at}] + 2 - {places}[{at}]" for at in range(-len(self.shape), 0))
        return f"(*({origin})[:{-len(self.shape)}], {', '.join(own)})"

    def place(self, extents, spans, rules):
        origin = [self.coordinate(*each) for each in zip(extents, spans, rules, strict=True)]
        rows = ""
        if rules[-2:][0] != "UNCHECKED" and (len(self.shape) == 2 or self.rank == 1):
            layout = f"({self.layout}).T" if self.setting.lanes and self.rank > 1 else self.layout
            indices = f"row_indices({self.shape[0]}, {layout}).astype({self.pick(ckw.i32, ckw.i64, ckw.i8, ckw.u8)})"
            rows = self.pick("", "", f", step={self.pick(2, 3, -1, 's', 'i + 1')}", f", rows={indices}")
        return f"({', '.join(origin)},)", rows

    def coordinate(self, extent, span, rule):
        k, shift = self.pick(*self.counters or ["item"]), self.between(-2, 2)
        moving = self.pick(k, k, f"{k} + {shift}", f"{extent} - {k}", f"2 * {k} - j", f"{k} + s + i", f"{k} // 2")
        if rule == "UNCHECKED":
            return f"({moving}) % {extent - span + 1}"
        inside = self.pick("0", f"{self.between(0, extent)}", f"item % {extent + 1}", "i // 2", "j", f"i + {shift}")
        far = self.pick("L", "-L", "2**31 + j", "-(2**32)", "2**62", "top - 300", "L * 4", "s", "u")
        return self.pick(
            *[inside] * (6 if span == 1 else 3), *[moving] * (10 if self.counters else 4), self.pick(inside, far)
        )


@st.composite
def programs(draw, kind, setting):
    return kind(draw, setting).generate()

"""Random block programs, as Python text that both a BlockWriter and block_model.py can run.

No block touches what another writes, but by atomics that commute. Each program has only some of the features, since
many of the lowerings' paths are open only to plain programs.
"""

import itertools
import random
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

FEATURES = (
    *("shifts", "edges", "indexed", "forms", "types", "transposes", "slices", "positions", "reductions", "products"),
    *("variables", "loops", "branches", "jumps", "updates", "atomics", "masks", "formulas", "gathers", "scans"),
    "rearrangements",
)
_THEMES = (
    *(
        "",
        "reductions",
        "reductions loops",
        "products types forms",
        "products loops types",
        "products loops reductions",
    ),
    *("updates shifts", "transposes forms", "shifts edges", "positions types"),
)
_MOST_AREA = 200_000
# Along a grid's axis that a stored tile does not have, so many blocks get places of their own. The rest fall outside.
_SLOTS = 3
_FLOATS = ("f16", "f32", "f64")


@dataclass(eq=False)
class Axis:
    """An extent of tiles, with the axis of tensors that it runs along."""

    kind: str
    extent: str
    # For a free block size, a guess.
    length: int
    dim: str | int
    dim_length: int
    coordinate: str = "0"
    # The axis that a slice of this one gives, and that slice.
    part: tuple["Axis", str] | None = None

    @property
    def reach(self):
        return max(self.length, self.dim_length)


ONE = Axis("integer", "1", 1, 1, 1)


class Value(NamedTuple):
    text: str
    shape: tuple[Axis, ...]
    dtype: str
    # Whether it is between -3 and 3.
    is_small: bool = False

    def __str__(self):
        return self.text


class Place(NamedTuple):
    """A sampler, with the coordinates before the tile's own. A block keeps to its own part of the `owned` axes."""

    sampler: str
    shape: tuple[Axis, ...]
    dtype: str
    leading: tuple[str, ...]
    owned: tuple[Axis, ...] = ()


def program(seed, most_lines=60, may_be_long=True):
    """A driver's time to build grows much faster than a program's length."""
    texts = (_Generator(f"{seed}:{attempt}", may_be_long).text() for attempt in itertools.count())
    return next(text for text in texts if text.count("\n") < most_lines)


def _tuple(items):
    items = list(map(str, items))
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _extents(shape):
    return _tuple(axis.extent for axis in shape)


class _Generator:
    def __init__(self, seed, may_be_long):
        self.random = random.Random(seed)
        density = self.pick(0.1, 0.3, 0.6)
        self.features = {*self.pick(*_THEMES).split(), *(each for each in FEATURES if self.chance(density))}
        self.dims, self.declarations, self.lines = {}, [], []
        self.depth = self.names = 0
        self.values, self.variables, self.inputs, self.inouts, self.counters = [], [], [], [], []
        self.may_be_long, self.has_free_sizes = may_be_long, False
        self.axes = [self.new_axis(*names) for names in ("mM", "nN", "kK")]
        if self.chance(0.2):
            model, other = self.random.sample(self.axes, 2)
            if model.length and model.reach * other.reach <= _MOST_AREA and other.dim_length <= 20 * model.length:
                other.kind, other.extent, other.length = model.kind, model.extent, model.length
        self.grid = self.axes[: self.pick(1, 2, 2)]
        self.axes += [self.wider(x) for x in self.axes if self.has("slices", 0.7) and x.kind != "whole"]
        if self.chance(0.15):
            self.dims["B"] = 2
            self.grid.insert(0, Axis("integer", "1", 1, "B", 2))

    def text(self):
        sampler = self.declare("input", "i8", [x.dim for x in self.grid], _extents(self.grid[-2:]))
        for axis, name in zip(self.grid[::-1], "jib", strict=False):
            axis.coordinate = name
        origin = ", ".join(axis.coordinate for axis in self.grid)
        self.emit(f"{origin}, = w.grid({sampler})")
        if self.has_free_sizes:
            self.emit(f"report({origin})")
        self.body(self.pick(1, 1, 2, 3, 4))
        lengths = ", ".join(f"{name}={length}" for name, length in self.dims.items())
        first = f"{', '.join(self.dims)}, = dims({self.pick('input', 'inout')!r}, {lengths})"
        return "\n".join([first, *self.declarations, *self.lines])

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def has(self, feature, probability=1.0):
        return feature in self.features and self.chance(probability)

    def weighted(self, options):
        return self.random.choices(list(options), list(options.values()))[0]

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    # Extents

    def new_axis(self, size, dim):
        kind = self.pick("integer", "free", "free", "pinned", "whole", "whole")
        is_long = self.may_be_long and self.chance(0.5 if size == "k" else 0.2)
        if kind in ("integer", "pinned"):
            length = self.pick(100, 257, 300, 1030) if is_long else self.pick(1, 2, 3, 4, 5, 7, 8, 16, 17, 24, 32, 33)
            steps = self.pick(1, 1, 2, 3, *[20] * (size == "k" and not is_long))
            dim_length = max(length * steps + self.pick(0, 0, -1, 1, -length // 2), 1)
        else:
            longest = (130, 257, 600, 1100, *[1024, 2500, 9000, 40000] * (kind == "whole" or size == "k"))
            length = dim_length = self.pick(*longest) if is_long else self.pick(1, 2, 3, 7, 8, 16, 19, 32, 45, 64, 70)
        self.may_be_long &= not is_long
        self.has_free_sizes |= kind == "free"
        self.dims[dim] = dim_length = 0 if self.chance(0.03) else dim_length
        extent = {"integer": str(length), "whole": dim}.get(kind, size)
        if kind in ("free", "pinned"):
            self.declarations.append(f"{size} = block_size({size!r}{f', {length}' * (kind == 'pinned')})")
        length = dim_length if kind == "whole" else length
        if kind != "integer" and self.has("formulas", 0.4):
            formula = self.pick("({} + 1)", "({} // 2 + 1)", *["(2 * {})"] * (kind != "whole"))
            extent, length = formula.format(extent), eval(formula.format(length))
        is_static = extent != dim and dim_length and self.chance(0.2)
        return Axis(kind, extent, length, dim_length if is_static else dim, dim_length)

    def wider(self, axis):
        before, after = self.pick((1, 1), (0, 2), (3, 0), (2, 5))
        length = axis.length + before + after
        extent = str(length) if axis.kind == "integer" else f"({axis.extent} + {before + after})"
        return replace(axis, extent=extent, length=length, part=(axis, f"{before or ''}:{-after or ''}"))

    def axis_beside(self, *others, among=None):
        """One that makes no block too large, or None."""
        fitting = [x for x in among or self.axes if all(x.reach * other.reach <= _MOST_AREA for other in others)]
        fresh = [each for each in fitting if each not in others]
        return self.pick(*(fresh if fresh and self.chance(0.85) else fitting or [None]))

    def grid_fits(self):
        return prod(axis.reach for axis in self.grid) <= _MOST_AREA

    def shape(self):
        if self.chance(0.4) and self.grid_fits():
            return tuple(self.grid[-2:])
        first = self.pick(*self.axes)
        second = self.axis_beside(first) or ONE
        return self.pick(*[(first, second)] * 6, (first,), (first,), (first, ONE), (ONE, first), ())

    def dtype(self):
        return self.pick("f32", "f16", "i32", "i8", "i64", "f64") if self.has("types", 0.7) else "f32"

    # Memory

    def declare(self, access, dtype, dims, extents, edges=""):
        name = self.name("x" if access == "input" else "y")
        forms = ("column-major", "column-major", "strided", "padded", "reversed")
        form = f", {self.pick(*forms)!r}" * self.has("forms", 0.6)
        tensor = f"tensor({name!r}, {access!r}, {dtype}, {_tuple(map(repr, dims))}{form})"
        self.declarations.append(f"{name} = {tensor}.sampler({extents}{edges})")
        return name

    def edges(self, shape, dtype):
        periodic = self.pick("WRAP", "REFLECT", "SYMMETRIC")
        rules = ("CLAMP", periodic, "SKIP", *(["fill(True)"] if dtype == "bool_" else ["fill(2)", "fill(-3)"]))
        return "".join(f", {name}={self.pick(*rules)}" for name in "xy"[: len(shape)] if self.has("edges", 0.6))

    def input(self, shape, dtype):
        alike = [each for each in self.inputs if (each.shape, each.dtype) == (shape, dtype)]
        if alike and self.chance(0.4):
            return self.pick(*alike)
        outer = [self.pick(*self.grid)] if not shape or self.chance(0.15) else []
        dims = [_SLOTS] * len(outer) + [axis.dim for axis in shape]
        sampler = self.declare("input", dtype, dims, _extents(shape), self.edges(shape, dtype))
        self.inputs.append(Place(sampler, shape, dtype, tuple(f"{axis.coordinate} % 4" for axis in outer)))
        return self.inputs[-1]

    def output(self, shape, dtype, access):
        spread = [axis for axis in self.grid if axis.extent != axis.dim]
        owned = tuple(axis for axis in spread if axis in shape and self.chance(0.85))
        others = [axis for axis in spread if axis not in owned]
        dims = [_SLOTS] * len(others) + [axis.dim for axis in shape]
        # Clamping would reach into another block's part.
        edges = "" if owned else self.edges(shape, dtype)
        sampler = self.declare(access, dtype, dims or [1], _extents(shape), edges)
        leading = [f"{axis.coordinate} // {axis.extent}" for axis in others] or ["0"] * (not shape)
        return Place(sampler, shape, dtype, tuple(leading), owned)

    def where_in(self, place, is_written=False):
        """An origin, and any step= or rows=."""
        origin, options = list(place.leading), ""
        for axis in place.shape:
            coordinate = (axis.part[0] if axis.part else axis).coordinate
            if axis not in place.owned and self.has("shifts", 0.5):
                coordinate = f"{coordinate} + {self.pick(-1, 1, -2, 3, 4, -9, *self.counters)}"
            origin.append(coordinate)
        is_free = place.shape and place.shape[0] not in place.owned and (len(place.shape) == 2 or len(origin) == 1)
        if is_free and self.has("indexed", 0.4):
            if self.chance(0.4):
                options = f", step={self.pick(2, 3, -1, self.scalar_argument('i32', 2))}"
            elif is_written:
                # No two rows meet.
                rows = f"w.indices({place.sampler})[0]"
                options = f", rows={self.pick(f'{rows} ^ 1', f'5 - {rows}', f'where({rows} % 3 == 1, -1, {rows})')}"
            else:
                options = f", rows={self.exactly(place.shape[:1], 'i32', 1)}"
        return _tuple(origin), options

    def scalar_argument(self, dtype, number):
        name = self.name("s")
        self.declarations.append(f"{name} = scalar({name!r}, {dtype}, {number})")
        return name

    # Values

    def let(self, text, shape, dtype, is_small=False):
        self.emit(f"{(name := self.name('t'))} = {text}")
        self.values.append(Value(name, shape, dtype, is_small or dtype == "bool_"))
        return self.values[-1]

    def small(self, value):
        if value.is_small:
            return value
        return self.let(self.pick(f"{value} % 7 - 3", f"{value} % 7 - 3", f"clip({value}, -3, 3)"), *value[1:3], True)

    def cast(self, value, dtype):
        if value.dtype == dtype:
            return value
        if dtype == "bool_":
            return self.let(f"{value} {self.pick('>', '<=', '!=')} {self.pick(0, 1)}", value.shape, dtype)
        value = self.small(value) if dtype in ("i8", "f16") or value.dtype == "i64" else value
        return self.let(f"{value}.astype({dtype})", value.shape, dtype, value.is_small)

    def broadcastable(self, shape, dtype, depth):
        if shape and self.chance(0.35):
            shape = self.pick((), shape[-1:], *[(shape[0], ONE), (ONE, shape[1])] * 2 if len(shape) == 2 else ())
        return self.exactly(shape, dtype, depth)

    def exactly(self, shape, dtype, depth):
        known = [each for each in self.values + self.variables * 3 if each.shape == shape]
        is_tile = any(axis is not ONE for axis in shape)
        ways = {
            self.load: 2 if depth else 6,
            self.reused: 6 * bool(known),
            self.position: self.has("positions"),
            self.reloaded: 8 * any(each.shape == shape for each in self.inouts),
        }
        if depth:
            ways |= {
                self.mapped: 6,
                self.scanned: 6 * (self.has("scans") and is_tile),
                self.rearranged: 8 * (self.has("rearrangements") and is_tile),
                self.gathered: 4 * self.has("gathers"),
                self.masked: 5 * (self.has("positions") and is_tile),
                self.stencil: 2 * (self.has("shifts") and len(shape) == 2 and dtype != "bool_"),
                self.transposed: 3 * (self.has("transposes") and len(shape) == 2),
                self.with_new_axis: 4 * (ONE in shape and len(shape) == 2),
                self.sliced: 3 * self.has("slices"),
                self.reduced: 12 * (self.has("reductions") and (len(shape) < 2 or ONE in shape)),
                self.normalised: 3 * (self.has("reductions") and is_tile),
                self.product: 6 * (self.has("products") and len(shape) == 2),
            }
        return self.cast(self.weighted(ways)(shape, dtype, depth - 1) or self.load(shape, dtype, 0), dtype)

    def load(self, shape, dtype, depth):
        place = self.input(shape, dtype if self.chance(0.8) else self.dtype())
        origin, options = self.where_in(place)
        if self.has("positions", 0.3 if dtype == "bool_" else 0.05):
            return self.let(f"{place.sampler}.valid({origin}{options})", shape, "bool_")
        options += self.masking(shape, place.dtype) if depth > 0 else ""
        return self.let(f"{place.sampler}.load({origin}{options})", shape, place.dtype, True)

    def masking(self, shape, dtype):
        if not self.has("masks", 0.5):
            return ""
        other = self.small(self.broadcastable(shape, dtype, 0)) if self.chance(0.3) else self.pick(0, 1)
        return f", mask={self.broadcastable(shape, 'bool_', 0)}, other={other}"

    def gathered(self, shape, dtype, depth):
        place = self.input(self.shape(), dtype)
        indices = [self.exactly(shape, "i32", depth)]
        indices += [self.broadcastable(shape, "i32", 0) for _ in (*place.leading, *place.shape)[1:]]
        self.random.shuffle(indices)
        return self.let(f"{place.sampler}.gather({_tuple(indices)}{self.masking(shape, dtype)})", shape, dtype, True)

    def reloaded(self, shape, dtype, depth):
        place = self.pick(*(each for each in self.inouts if each.shape == shape))
        return self.let("{}.load({}{})".format(place.sampler, *self.where_in(place)), shape, place.dtype)

    def reused(self, shape, dtype, depth):
        found = self.pick(*(each for each in self.values + self.variables * 3 if each.shape == shape))
        return self.let(f"{found}[...]", *found[1:]) if found in self.variables else found

    def position(self, shape, dtype, depth):
        if all(axis.kind == "integer" for axis in shape) and prod(axis.length for axis in shape) < 200:
            numbers = [[self.pick(*range(-3, 4)) for _ in range(shape[-1].length)] for _ in range(200 * bool(shape))]
            table = numbers[: shape[0].length] if len(shape) == 2 else numbers[0] if shape else 2
            if self.chance(0.5):
                return self.let(f"w.constant({table}, i32)", shape, "i32", True)
        if not shape:
            known = [*self.counters, *self.dims, self.scalar_argument("i64", -2)]
            return self.let(self.pick(*known), (), "i64")
        terms = [f"w.indices({self.input(shape, 'i8').sampler})[{at}] * {at + 1}" for at in range(len(shape))]
        seed, place = self.grid[-1].coordinate, " + ".join(terms)
        if self.chance(0.4):
            draw = self.pick(f"uniform({seed}, {place}) * 64", f"normal({seed} % 5, ({place}) % 64) * 16")
            return self.let(f"({draw}).astype(i32)", shape, "i32")
        return self.let(place, shape, "i32")

    def mapped(self, shape, dtype, depth):
        if dtype == "bool_" and self.chance(0.3):
            first, second = self.exactly(shape, dtype, depth), self.broadcastable(shape, dtype, depth)
            return self.let(f"{first} {self.pick('&', '|', '^', '& ~')} {second}", shape, dtype)
        own = self.dtype() if dtype == "bool_" else dtype
        if len(shape) == 2 and self.chance(0.1):
            first, second = self.exactly((shape[0], ONE), own, depth), self.exactly(shape[1:], own, depth)
        else:
            first = self.exactly(shape, own, depth)
            is_square = len(shape) == 2 and shape[0] is shape[1] and self.chance(0.6)
            second = self.let(f"{first}.T", *first[1:]) if is_square else self.broadcastable(shape, own, depth)
        if dtype == "bool_":
            return self.let(f"{first} {self.pick('<', '>=', '==')} {second}", shape, dtype)
        form = self.pick("{} + {}", "{} + {}", "{1} - {0}", "{} * {}", "maximum({}, {})", "minimum({1}, {0})", "", "")
        form = form or self.pick("where({2}, {0}, {1})", "abs({}) - 2 * {}", "multiply_add({0}, {1}, {0})")
        if "*" in form or "multiply" in form:
            first, second = self.small(first), self.small(second)
        condition = self.broadcastable(shape, "bool_", depth) if "where" in form else None
        return self.let(form.format(first, second, condition), shape, dtype)

    def masked(self, shape, dtype, depth):
        source = self.exactly(shape, dtype, depth)
        places = [f"{axis.coordinate} + w.indices({source})[{at}]" for at, axis in enumerate(shape)]
        bounds = [*places, shape[0].dim, shape[-1].dim, 5]
        tests = [f"({each} {self.pick('<', '<', '<=', '>=')} {self.pick(*bounds)})" for each in places]
        condition = self.pick(*tests, self.pick(" & ", " | ", " & ~").join(tests))
        choices = self.pick("{}, {}", "{1}, {0}").format(source, True if dtype == "bool_" else 2)
        return self.let(f"where({condition}, {choices})", *source[1:])

    def stencil(self, shape, dtype, depth):
        place = self.input(shape, dtype)
        y, x = (axis.coordinate for axis in shape)
        origins = [
            (*place.leading, f"{y} + {self.pick(-1, 0, 1, 2)}", f"{x} + {self.pick(0, 0, -1)}") for _ in range(3)
        ]
        return self.let(
            "{} + 2 * {} - {}".format(*(f"{place.sampler}.load({_tuple(x)})" for x in origins)), shape, dtype
        )

    def rearranged(self, shape, dtype, depth):
        """By way of another shape, whose positions leave their mark."""
        source, axis = self.exactly(shape, "i32", depth), self.random.randrange(len(shape))
        kinds, ways = {each.kind for each in shape}, ["view"]
        ways += ["join"] * 2 * (shape[axis].kind == "integer") + ["twice"] * (len(shape) == 2 and axis == 0)
        ways += ["reshape"] * 2 * (len(shape) == 2 and kinds <= {"integer", "whole"})
        match self.pick(*ways):
            case "view":
                narrow = f"{source}.view(i8)"
                text = f"({narrow} ^ (w.indices({narrow})[-1] % 8 == 0).astype(i8)).view(i32)"
            case "join":
                start, other = self.random.randint(0, shape[axis].length), self.exactly(shape, "i32", depth)
                key = f"{':, ' * axis}{start}:{start + shape[axis].length}"
                text = f"concatenate([{source}, {other}], {axis})[{key}]"
            case "twice":
                text = f"concatenate([{source}, {source} - 3], 0)"
                text = f"{source} + ({text} * (w.indices({text})[0] % 3)).max(0)"
            case _:
                text = f"{source}.T.reshape({source}.shape)"
        return self.let(text, shape, "i32")

    def transposed(self, shape, dtype, depth):
        source = self.exactly(shape[::-1], dtype, depth)
        return self.let(f"{source}.T", shape, *source[2:])

    def with_new_axis(self, shape, dtype, depth):
        is_column = shape[1] is ONE
        source = self.exactly(shape[:1] if is_column else shape[1:], dtype, depth + 1)
        return self.let(f"{source}[{':, None' if is_column else 'None'}]", shape, *source[2:])

    def sliced(self, shape, dtype, depth):
        wider = {axis.part[0]: axis for axis in self.axes if axis.part and self.chance(0.8)}
        whole = [wider.get(axis, axis) for axis in shape]
        keys = [wider[axis].part[1] if axis in wider else ":" for axis in shape]
        fixed = [axis for axis in self.axes if axis.kind == "integer"]
        if len(shape) < 2 and (axis := self.axis_beside(*shape, among=fixed or [ONE])):
            whole.insert(at := self.random.randint(0, len(shape)), axis)
            keys.insert(at, str(self.random.randrange(-axis.length, axis.length)))
        source = self.exactly(tuple(whole), dtype, depth + self.chance(0.5))
        return self.let(f"{source}[{', '.join(keys) or '...'}]", shape, *source[2:])

    def reduced(self, shape, dtype, depth):
        keeps, kept = ONE in shape, [axis for axis in shape if axis is not ONE]
        if not (along := self.axis_beside(*kept)):
            return None
        if keeps and len(shape) == 2 and kept:
            at = shape.index(ONE)
            whole = (along, *kept) if at == 0 else (*kept, along)
        elif kept:
            at = self.pick(0, 1)
            whole = (along, *kept) if at == 0 else (*kept, along)
        elif len(shape) == 2 or (not shape and self.chance(0.5)):
            whole, at = (along, self.axis_beside(along) or ONE), None
        else:
            whole, at = (along,), 0
        source = self.exactly(whole, self.dtype() if dtype == "bool_" else dtype, depth + self.chance(0.5))
        return self.reduction(source, at, keeps, shape)

    def reduction(self, source, at, keeps, shape):
        kinds = ["sum", "sum", "sum", "prod", "any", "all"]
        if all(axis.length for axis in (source.shape if at is None else [source.shape[at]])):
            kinds += ["max", "max", "min", *["argmax", "argmin", "softmax"] * (at is not None)]
        kind, options = self.pick(*kinds), f"({at}, keepdims={keeps})"
        if kind == "softmax":
            x = self.small(self.cast(source, "f32"))
            powers = self.let(f"64 * exp2({x} - {x}.max({at}, keepdims=True)).sum{options}", shape, "f32")
            self.values.pop()
            return self.let(f"rint({powers})", shape, "f32")
        if kind == "prod":
            source = self.odd(source)
        elif kind in ("any", "all"):
            source = self.let(f"{source} {'>' if kind == 'any' else '<'} 2", source.shape, "bool_")
        widens = kind.startswith("arg") or (kind in ("sum", "prod") and source.dtype not in _FLOATS)
        return self.let(f"{source}.{kind}{options}", shape, "i64" if widens else source.dtype)

    def scanned(self, shape, dtype, depth):
        source, kind = self.exactly(shape, dtype, depth), self.pick("cumsum", "cumsum", "cumprod")
        source = self.odd(source) if kind == "cumprod" else source
        result = source.dtype if source.dtype in _FLOATS else "i64"
        return self.let(f"{source}.{kind}({self.random.randrange(len(shape))})", shape, result)

    def odd(self, source):
        """Long products of floats are exact only for signs."""
        odd = f"({source} > 2).astype({source.dtype}) * -2 + 1" if source.dtype in _FLOATS else f"{source} | 1"
        return self.let(odd, *source[1:3])

    def normalised(self, shape, dtype, depth):
        """A block that is used again after its own reduction."""
        source = self.exactly(shape, self.dtype() if dtype == "bool_" else dtype, depth)
        at = self.random.randrange(len(shape))
        result = self.reduction(source, at, True, tuple(ONE if n == at else axis for n, axis in enumerate(shape)))
        return self.let(f"{source} - {self.cast(result, source.dtype)}", shape, source.dtype)

    def factors(self, shape, dtype, depth):
        stepping = [axis for axis in self.axes if axis.coordinate in self.counters]
        inner = self.axis_beside(*shape, among=stepping if self.chance(0.8) else None) or ONE
        for frame in ((shape[0], inner), (inner, shape[1])):
            if self.chance(0.5):
                yield self.small(self.exactly(frame, dtype, depth + self.chance(0.5)))
            elif self.chance(0.35):
                yield self.small(self.transposed(frame, dtype, 0))
            else:
                yield self.cast(self.load(frame, dtype, 0), dtype)

    def product(self, shape, dtype, depth):
        dtype = self.dtype() if dtype == "bool_" else dtype
        return self.let("{} @ {}".format(*self.factors(shape, dtype, depth)), shape, dtype)

    def condition(self):
        if self.chance(0.4):
            return self.exactly((), "bool_", 2)
        number = self.pick(*self.counters * 2, *self.dims, self.scalar_argument("i64", 3))
        return f"({number} + {self.pick(*self.grid).coordinate}) % {self.pick(2, 3, 5)} {self.pick('==', '!=')} 1"

    # Statements

    def body(self, count):
        first = len(self.variables)
        for _ in range(count):
            nests = self.depth < 2
            ways = {
                self.keep: 1 if self.depth else 2,
                self.new_variable: 2 * self.has("variables"),
                self.assign: 8 * bool(self.variables),
                self.loop: 5 * (self.has("loops") and nests),
                self.branch: 3 * (self.has("branches") and nests),
                self.jump: 2 * self.has("jumps"),
                self.update: 4 * self.has("updates"),
                self.atomic: 2 * self.has("atomics"),
            }
            self.weighted(ways)()
        for variable in self.variables[first:]:
            if self.chance(0.3):
                other = self.broadcastable(*variable[1:3], 2)
                variable = self.let(f"{variable} + {other}", *variable[1:])
            self.keep(variable)
        if not self.depth and not any(".store" in line or ".scatter" in line for line in self.lines):
            self.keep()

    @contextmanager
    def nested(self, header):
        self.emit(header)
        values, variables = list(self.values), list(self.variables)
        self.depth += 1
        yield
        self.depth -= 1
        self.values, self.variables = values, variables

    def options_of_write(self, place):
        origin, options = self.where_in(place, is_written=True)
        return origin, options + (
            f", mask={self.broadcastable(place.shape, 'bool_', 1)}" if self.has("masks", 0.5) else ""
        )

    def keep(self, value=None):
        shape = value.shape if value else self.shape()
        value = value or self.broadcastable(shape, self.dtype(), self.pick(1, 2, 3))
        self.store(place := self.output(shape, value.dtype, "output"), value)
        if self.has("updates", 0.3):
            self.store(place, self.broadcastable(shape, value.dtype, 0))

    def update(self):
        if not self.inouts or self.chance(0.2):
            self.inouts.append(self.output(self.shape(), self.dtype(), "inout"))
        place = self.pick(*self.inouts)
        old = self.reloaded(place.shape, place.dtype, 0)
        new = self.let(f"{old} + {self.broadcastable(place.shape, place.dtype, 2)}", *old[1:])
        self.store(place, self.small(new))
        if self.chance(0.5):
            self.keep(old if self.chance(0.5) else self.reloaded(place.shape, place.dtype, 0))

    def store(self, place, value):
        if place.shape and self.has("gathers", 0.4):
            # Within the block, each axis is reversed.
            own = [
                f"{axis.coordinate} + {axis.extent} - 1 - w.indices({place.sampler})[{at}]"
                for at, axis in enumerate(place.shape)
            ]
            mask = f", mask={self.broadcastable(place.shape, 'bool_', 1)}" if self.has("masks", 0.5) else ""
            self.emit(f"{place.sampler}.scatter({_tuple([*place.leading, *own])}, {value}{mask})")
            return
        origin, options = self.options_of_write(place)
        self.emit(f"{place.sampler}.store({origin}, {value}{options})")

    def atomic(self):
        shape, dtype = self.shape(), self.pick("i32", "i32", "f32", "i64")
        operation = self.pick("add", "add", "min", "max", *["and", "or", "xor"] * (dtype != "f32"))
        value = self.small(self.broadcastable(shape, dtype, 2))
        if shape and self.chance(0.5):
            sampler = self.declare("output", dtype, [axis.dim for axis in shape], _extents(shape))
            origin, options = self.where_in(Place(sampler, shape, dtype, ()))
            self.emit(f"{sampler}.atomic({operation!r}, {origin}, {value}{options}, mask={value} != 1)")
            return
        alike = [each for each in self.inouts if (each.shape, each.dtype) == (shape, dtype)]
        place = self.pick(*alike) if alike else self.output(shape, dtype, "inout")
        self.inouts.append(place)
        origin, options = self.options_of_write(place)
        operation = self.pick(operation, operation, "exchange", "compare_exchange")
        if operation == "compare_exchange":
            options += f", expected={self.small(self.broadcastable(shape, dtype, 0))}"
        old = self.let(f"{place.sampler}.atomic({operation!r}, {origin}, {value}{options})", shape, dtype)
        if self.chance(0.7):
            self.keep(old)

    def new_variable(self):
        shape = tuple(self.grid[-2:]) if self.has("products", 0.6) and self.grid_fits() else self.shape()
        dtype = {"f16": "f32", "i8": "i32"}.get(found := self.dtype(), found)
        first = self.broadcastable(shape, dtype, 1) if self.chance(0.5) else self.pick(0, 0, 1)
        self.emit(f"{(name := self.name('v'))} = w.var({first}, shape={_extents(shape)}, dtype={dtype})")
        self.variables.append(Value(name, shape, dtype))

    def assign(self):
        variable = _, shape, dtype, _ = self.pick(*self.variables)
        snapshot = self.let(f"{variable}[...]", shape, dtype) if self.chance(0.2) else None
        keys = [self.part_of(axis) for axis in shape]
        if len(shape) == 2 and self.has("products", 0.6):
            narrow = {"f32": "f16", "i32": "i8"}.get(dtype, dtype)
            left, right = self.factors(shape, narrow if self.chance(0.5) else dtype, 1)
            forms = ("{0}.mma({1}, {2})", "{0}.mma({1}, {2})", "{0} += {1} @ {2}", "{0}[...] = {1} @ {2} + {0} % 3")
            self.emit(self.pick(*forms).format(variable, left, right))
        elif any(key != ":" for key, _ in keys):
            part = self.broadcastable(tuple(axis for _, axis in keys if axis), dtype, 2)
            self.emit(f"{variable}[{', '.join(key for key, _ in keys)}] {self.pick('=', '+=')} {self.small(part)}")
        else:
            value = self.broadcastable(shape, dtype, 2)
            value = self.small(value) if self.depth and value.shape == shape and self.chance(0.5) else value
            forms = ("{0} += {1}", "{0} += {1}", "{0} -= {1}", "{0}[...] = {1}", "{0}[...] = maximum({0}, {1})")
            self.emit(self.pick(*forms).format(variable, value))
        if snapshot:
            self.keep(snapshot)

    def part_of(self, axis):
        """A key, and the axis that it leaves."""
        if axis.part and self.chance(0.7):
            return axis.part[::-1]
        if axis.kind == "integer" and self.has("slices", 0.4):
            return str(self.random.randrange(axis.length)), None
        return ":", axis

    def loop(self):
        if not self.variables or self.chance(0.3):
            self.new_variable()
        counter = self.name("p")
        idle = [x for x in self.axes if x.coordinate == "0" and x.extent != x.dim and not x.part]
        axis = self.pick(*idle) if idle and self.chance(0.8) else None
        last = self.grid[-1].coordinate
        if axis:
            bounds = f"{self.pick(0, 0, 0, 1)}, {self.pick(*[axis.dim] * 4, f'minimum({last} + 9, {axis.dim})')}"
            bounds, axis.coordinate = f"{bounds}, {axis.extent}", counter
        else:
            bounds = self.pick(
                "3", "0", "4, -1, -2", f"{last} % 3", "K % 4", "2, unroll=2", *["20"] * (not self.counters)
            )
        is_endless = not axis and self.has("jumps", 0.5)
        self.counters.append(counter)
        with self.nested(f"for {counter} in {'w.loop()' if is_endless else f'w.range({bounds})'}:"):
            if is_endless:
                with self.nested(f"with w.when({counter} > {last} % 3):"):
                    self.emit("w.break_()")
            self.body(self.pick(0, 0, 0, 1, 2))
            self.assign()
        self.counters.pop()
        if axis:
            axis.coordinate = "0"

    def branch(self):
        headers = [f"with w.when({self.condition()}):"]
        headers += [f"with w.elsewhen({self.condition()}):"] if self.chance(0.3) else []
        for header in headers + ["with w.otherwise():"] * self.chance(0.4):
            with self.nested(header):
                self.body(self.pick(0, 1))
                (self.assign if self.variables else self.keep)()

    def jump(self):
        with self.nested(f"with w.when({self.condition()}):"):
            self.emit(f"w.{self.pick('return', *['break', 'continue'] * 2 * bool(self.counters))}_()")

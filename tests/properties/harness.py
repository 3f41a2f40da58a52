"""Runs programs, which are Python text, in the model and on a device. Many share one kernel, as builds are slow."""

import functools
import itertools
import math
import textwrap
from typing import NamedTuple

import numpy as np

import ckw_py as ckw

from . import model, model_writer

# Room for what a program keeps: so many calls, each on so many turns of a loop, each with a tile up to this size.
KEEPS, TURNS, ROWS, COLUMNS = 12, 4, 4, 20
ITEMS = 6
GRID_EXTENTS, GRID_TILE = (5, 7), (2, 4)
SCALARS = {"s": (ckw.i32, -3), "u": (ckw.u8, 200), "top": (ckw.i64, 2**63 - 2)}
# All different, so that no scatter writes one place twice.
_ROW_INDICES = np.array([2, -1, 0, 5, 1, 3, -2, 4, 7, 6, *range(8, 8 + COLUMNS)], np.int32)


class Setting(NamedTuple):
    """What the programs of one kernel share."""

    # The dim L. Past 2**30 it takes the kernel from 32-bit indices to 64-bit ones.
    large: int = 9
    group: int | None = None
    lanes: bool = False
    types: tuple = model.TYPES
    atomic_bytes: tuple = (4, 8)


@functools.cache
def _shuffled_values(dtype):
    values = np.concatenate([model.special_values(dtype), np.arange(-6, 14).astype(dtype.dtype)])
    return np.random.default_rng(0).choice(values, (16, 2 * COLUMNS))


def _filled(dtype, shape, form):
    """Numbers that tell places apart, in an array that lies in memory as `form` says, amid other numbers."""
    outer = {"strided": [2 * n + 1 for n in shape], "padded": [*shape[:-1], 48], "transposed": shape[::-1]}
    outer = outer.get(form, shape)
    numbers = (np.arange(math.prod(outer)) * 7 % 101 + 10).reshape(outer)
    array = (numbers % 3 > 0 if dtype is ckw.bool_ else numbers).astype(dtype.dtype)
    if form == "transposed":
        return array.T
    cut = {"strided": lambda n: slice(1, None, 2), "reversed": lambda n: slice(None, None, -1)}.get(form, slice)
    return array[tuple(map(cut, shape))]


class Bench:
    """The names that a program is given, built on either writer. `arguments` gains what a launch needs."""

    def __init__(self, w, arguments, setting, count):
        self._w, self._arguments, self._count = w, arguments, count
        self._tensors, self.makers = {}, {}
        self._number = 0
        layout = ckw.Layout.lanes(2, 2) if setting.lanes else None
        grid = self._declare("grid", ckw.u8, lambda: np.zeros(GRID_EXTENTS, np.uint8), ("H", "W"))
        self._declare("empty", ckw.u8, lambda: np.zeros((setting.large, 0), np.uint8), ("L", 0))
        i, j = w.grid(grid.sampler(GRID_TILE, layout=layout), group=setting.group)
        self._item = (i + j // 4) % ITEMS
        arguments.update({name: value for name, (_, value) in SCALARS.items()})
        self.names = {
            **{name: w.scalar(name, dtype) for name, (dtype, _) in SCALARS.items()},
            **{name: w.dim(name) for name in "HWL"},
            "w": w,
            "i": i,
            "j": j,
            "item": self._item,
            **{each.__name__: each for each in (self.data, self.row_indices, self.tensor, self.keep)},
        }

    def run(self, number, program, names):
        self._number = number
        scope = names | self.names
        exec(_compiled(program), scope)
        scope["program"]()

    def data(self, dtype, shape, start):
        """Special and small values, which differ between work-items."""
        values = self._declare(f"data_{dtype}", dtype, lambda: _shuffled_values(dtype))
        return values.sampler(shape).load((self._item + start % 5, start))

    def row_indices(self, count, layout):
        table = self._declare("row_indices", ckw.i32, lambda: _ROW_INDICES)
        return table.sampler((count,), layout=layout).load((self._item,))

    def tensor(self, name, dtype, shape, at_run_time, form, written=False):
        name = f"{name}_of_{self._number}"
        extents = [f"{name}_{axis}" if axis in at_run_time else extent for axis, extent in enumerate(shape)]
        return self._declare(name, dtype, lambda: _filled(dtype, shape, form), extents, written)

    def keep(self, slot, tile, turn=0):
        shape = (self._count * KEEPS * ITEMS * TURNS * ROWS, COLUMNS)
        kept = self._declare(f"kept_{tile.dtype}", tile.dtype, lambda: np.full(shape, 85, tile.dtype), written=True)
        row = (((self._number * KEEPS + slot) * ITEMS + self._item) * TURNS + turn % TURNS) * ROWS
        kept.sampler(tile.shape, layout=getattr(tile, "layout", None)).store((row, 0), tile)

    def _declare(self, name, dtype, make, extents=None, written=False):
        if name not in self._arguments:
            self._arguments[name], self.makers[name] = make(), make
        if name not in self._tensors:
            declare = self._w.inout if written else self._w.input
            self._tensors[name] = declare(name, dtype, extents or self._arguments[name].shape)
        return self._tensors[name]


@functools.lru_cache(maxsize=64)
def _compiled(program):
    return compile("def program():\n" + textwrap.indent(program, "    "), "<program>", "exec")


def model_bench(arguments, setting, count=1, origin=(0, 0)):
    return Bench(model_writer.Writer(arguments, origin), arguments, setting, count)


def differences(device, programs, setting):
    """By the number of each program that goes wrong, an element on which the device and the model differ."""
    wanted, found = {}, {}
    origins = itertools.product(*(range(0, extent, tile) for extent, tile in zip(GRID_EXTENTS, GRID_TILE, strict=True)))
    for origin in origins:
        bench = model_bench(wanted, setting, len(programs), origin)
        with np.errstate(all="ignore"):
            for number, program in enumerate(programs):
                bench.run(number, program, model.MODEL_NAMES)

    w = ckw.KernelWriter("programs")
    bench = Bench(w, found, setting, len(programs))
    for number, program in enumerate(programs):
        try:
            bench.run(number, program, model.REAL_NAMES)
        except Exception as error:
            return {number: f"recording raised {error!r}"}
    # What the model never reached must be as it was.
    wanted = {name: make() for name, make in bench.makers.items() if name not in wanted} | wanted
    device.compile(w.finish())(**found)

    report = {}
    for name, array in found.items():
        if name.startswith("kept_"):
            ours, theirs = (each.reshape(-1, KEEPS, ITEMS, TURNS, ROWS, COLUMNS) for each in (array, wanted[name]))
            for at in map(tuple, np.argwhere(model.differing(ours, theirs))[::-1].tolist()):
                report[at[0]] = f"{name} (slot, item, turn, row, column) {at[1:]} is {ours[at]}, not {theirs[at]}"
        # A view's base has the elements around it, too.
        elif "_of_" in name and model.differing(array.base, wanted[name].base).any():
            report[int(name.split("_")[-1])] = f"{name} is\n{array}\nnot\n{wanted[name]}"
    return report


def types_of(device):
    return tuple(each for each in model.TYPES if each is not ckw.f64 or device.target.fp64)

"""The steps of a recurrent layer, in one launch."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import ckw_py as ckw
from ckw_py.library.elementwise.kernels.activations import sigmoid

ACTIVATIONS: dict[str, Callable[[ckw.Tile], ckw.Tile]] = {
    "sigmoid": sigmoid,
    "tanh": ckw.tanh,
    "relu": lambda x: ckw.maximum(0, x),
}


class Cell(NamedTuple):
    """The gates and the activations are in ONNX's order."""

    kind: Literal["rnn", "gru", "lstm"]
    activations: tuple[str, ...]
    # Of a GRU: whether the reset gate scales the state's product, and not the state.
    resets_product: bool = False
    has_peepholes: bool = False

    @property
    def gates(self) -> int:
        return {"rnn": 1, "gru": 3, "lstm": 4}[self.kind]

    @property
    def parts(self) -> int:
        """Of a step's state. The second is an LSTM's cell, or the state after a GRU's reset gate."""
        return 2 if self.kind == "lstm" or (self.kind == "gru" and not self.resets_product) else 1


# Of a step's part of the states with a gate's weights, from a column on.
Product: TypeAlias = Callable[[Any, int, int, Any], ckw.Tile]


def recur(dtype: ckw.DType, cell: Cell) -> ckw.Kernel:
    """A block takes one sequence in one direction."""
    w = ckw.BlockWriter(cell.kind)
    n, width = w.block_sizes("n"), w.dim("H")
    weights = w.input("weights", dtype, ("D", cell.gates, "H", "H")).sampler((n, width))
    layer = _Layer(w, dtype, cell, n)
    d, b, _ = w.grid(layer.active.sampler((1, w.dim("T"))))

    def product(t: Any, part: int, gate: int, j: Any) -> ckw.Tile:
        state: ckw.Tile = layer.states.sampler((1, width)).load((d, t, part, b, 0))
        return (weights.load((d, gate, j, 0)) * state).sum(axis=1)

    layer.take_steps(d, b, n, product, layer.active.sampler())
    return w.finish()


def recur_on_cpu(dtype: ckw.DType, cell: Cell, rows: int, columns: int) -> ckw.Kernel:
    """A work-item takes that many sequences, which share each load from panels of the weights."""
    w, unchecked = ckw.KernelWriter(cell.kind), ckw.Edge.UNCHECKED
    count = (w.dim("H") + (columns - 1)) // columns
    panels = w.input("weights", dtype, ("D", cell.gates, count, "H", columns)).sampler((1, columns), edges=unchecked)
    layer = _Layer(w, dtype, cell, (rows, columns))
    w.launch(((w.dim("B") + (rows - 1)) // rows, "D"), group=(1, 1))
    b, d = w.global_id(0) * rows, w.global_id(1)
    # Clamped rows need no guard in the inner loop, and their sums are never stored.
    sequences = [ckw.minimum(b + row, w.dim("B") - 1) for row in range(rows)]

    def product(t: Any, part: int, gate: int, j: Any) -> ckw.Tile:
        state, acc = layer.states.sampler((1, 1), edges=unchecked), w.var(0, shape=(rows, columns), dtype=dtype)
        for k in w.range(w.dim("H"), unroll=1):
            factors = ckw.concatenate([state.load((d, t, part, each, k)) for each in sequences], 0)
            acc.mma(factors, panels.load((d, gate, j // columns, k, 0)))
        return acc[...]

    layer.take_steps(d, b, columns, product, layer.active.sampler((rows, 1)))
    return w.finish()


class _Layer:
    """Declares all but the weights, and fills in `states` from its first.

    `x` has the inputs' share of each gate. A step that is not `active` copies. The direction that is "backward" takes
    those two from the end.
    """

    def __init__(self, w: ckw.KernelWriter | ckw.BlockWriter, dtype: ckw.DType, cell: Cell, tile: Any) -> None:
        self._w, self._cell, self._tile = w, cell, tile
        self._x = w.input("x", dtype, ("D", "T", cell.gates, "B", "H"))
        self._bias = w.input("bias", dtype, ("D", cell.gates, "H"))
        self._peepholes = w.input("peepholes", dtype, ("D", 3, "H")) if cell.has_peepholes else None
        self.active: Any = w.input("active", ckw.bool_, ("D", "B", "T"))
        self.states: Any = w.inout("states", dtype, ("D", w.dim("T") + 1, cell.parts, "B", "H"))

    def take_steps(self, d: Any, b: Any, n: Any, state_product: Product, active: Any) -> None:
        w, cell, steps = self._w, self._cell, self._w.dim("T")
        x, states = self._x.sampler(self._tile), self.states.sampler(self._tile)
        bias, peepholes = self._bias.sampler(n), self._peepholes and self._peepholes.sampler(n)
        bound, is_backward = w.scalar("bound", self._x.dtype), d == w.scalar("backward", ckw.i32)

        def time(t: ckw.Tile) -> ckw.Tile:
            return ckw.where(is_backward, steps - 1 - t, t)

        def product(t: ckw.Tile, gate: int, j: ckw.Tile, part: int = 0) -> ckw.Tile:
            return state_product(t, part, gate, j) + bias.load((d, gate, j))

        def opened(t: ckw.Tile, gate: int, j: ckw.Tile, activation: int, share: ckw.Tile) -> ckw.Tile:
            total = x.load((d, time(t), gate, b, j)) + share
            return ACTIVATIONS[cell.activations[activation]](ckw.clip(total, -bound, bound))

        def lstm(t: ckw.Tile, j: ckw.Tile) -> list[ckw.Tile]:
            def gate(number: int, memory: ckw.Tile) -> ckw.Tile:
                share = product(t, number, j)
                return opened(t, number, j, 0, share + peepholes.load((d, number, j)) * memory if peepholes else share)

            before = states.load((d, t, 1, b, j))
            after = gate(2, before) * before + gate(0, before) * opened(t, 3, j, 1, product(t, 3, j))
            return [gate(1, after) * ACTIVATIONS[cell.activations[2]](after), after]

        def reset(t: ckw.Tile, j: ckw.Tile) -> ckw.Tile:
            return opened(t, 1, j, 0, product(t, 1, j))

        def gru(t: ckw.Tile, j: ckw.Tile) -> list[ckw.Tile]:
            kept = opened(t, 0, j, 0, product(t, 0, j))
            share = reset(t, j) * product(t, 2, j) if cell.resets_product else product(t + 1, 2, j, 1)
            return [(1 - kept) * opened(t, 2, j, 1, share) + kept * states.load((d, t, 0, b, j))]

        def rnn(t: ckw.Tile, j: ckw.Tile) -> list[ckw.Tile]:
            return [opened(t, 0, j, 0, product(t, 0, j))]

        advance = {"lstm": lstm, "gru": gru, "rnn": rnn}[cell.kind]
        for t in w.range(steps):
            if cell.kind == "gru" and not cell.resets_product:
                for j in w.range(0, w.dim("H"), n):
                    states.store((d, t + 1, 1, b, j), reset(t, j) * states.load((d, t, 0, b, j)))
            for j in w.range(0, w.dim("H"), n):
                is_active, news = active.load((d, b, time(t))), advance(t, j)
                results = [ckw.where(is_active, new, states.load((d, t, part, b, j))) for part, new in enumerate(news)]
                for part, result in enumerate(results):
                    states.store((d, t + 1, part, b, j), result)

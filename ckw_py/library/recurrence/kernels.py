"""The steps of a recurrent layer, in one launch. A block takes one sequence from its start to its end."""

from collections.abc import Callable
from typing import Literal, NamedTuple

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


def recur(dtype: ckw.DType, cell: Cell) -> ckw.Kernel:
    """Fills in `states` from its first. `x` has the inputs' share of each gate. A step that is not `active` copies."""
    w = ckw.BlockWriter(cell.kind)
    n, steps, width = w.block_sizes("n"), w.dim("T"), w.dim("H")
    x = w.input("x", dtype, ("T", "B", cell.gates, "H")).sampler(n)
    weights = w.input("weights", dtype, (cell.gates, "H", "H")).sampler((n, width))
    bias = w.input("bias", dtype, (cell.gates, "H")).sampler(n)
    peepholes = w.input("peepholes", dtype, (3, "H")).sampler(n) if cell.has_peepholes else None
    active = w.input("active", ckw.bool_, ("B", "T"))
    states = w.inout("states", dtype, (steps + 1, "B", cell.parts, "H")).sampler(n)
    bound = w.scalar("bound", dtype)
    b, _ = w.grid(active.sampler((1, steps)))

    def product(t: ckw.Tile, gate: int, j: ckw.Tile, state: tuple[ckw.Tile | int, ...] = ()) -> ckw.Tile:
        whole = states.tensor.sampler((1, width)).load(state or (t, b, 0, 0))
        return (weights.load((gate, j, 0)) * whole).sum(axis=1) + bias.load((gate, j))

    def opened(t: ckw.Tile, gate: int, j: ckw.Tile, activation: int, share: ckw.Tile) -> ckw.Tile:
        return ACTIVATIONS[cell.activations[activation]](ckw.clip(x.load((t, b, gate, j)) + share, -bound, bound))

    def lstm(t: ckw.Tile, j: ckw.Tile) -> list[ckw.Tile]:
        def gate(number: int, memory: ckw.Tile) -> ckw.Tile:
            share = product(t, number, j)
            return opened(t, number, j, 0, share + peepholes.load((number, j)) * memory if peepholes else share)

        before = states.load((t, b, 1, j))
        after = gate(2, before) * before + gate(0, before) * opened(t, 3, j, 1, product(t, 3, j))
        return [gate(1, after) * ACTIVATIONS[cell.activations[2]](after), after]

    def reset(t: ckw.Tile, j: ckw.Tile) -> ckw.Tile:
        return opened(t, 1, j, 0, product(t, 1, j))

    def gru(t: ckw.Tile, j: ckw.Tile) -> list[ckw.Tile]:
        kept = opened(t, 0, j, 0, product(t, 0, j))
        share = reset(t, j) * product(t, 2, j) if cell.resets_product else product(t, 2, j, (t + 1, b, 1, 0))
        return [(1 - kept) * opened(t, 2, j, 1, share) + kept * states.load((t, b, 0, j))]

    def rnn(t: ckw.Tile, j: ckw.Tile) -> list[ckw.Tile]:
        return [opened(t, 0, j, 0, product(t, 0, j))]

    advance = {"lstm": lstm, "gru": gru, "rnn": rnn}[cell.kind]
    for t in w.range(steps):
        if cell.kind == "gru" and not cell.resets_product:
            for j in w.range(0, width, n):
                states.store((t + 1, b, 1, j), reset(t, j) * states.load((t, b, 0, j)))
        for j in w.range(0, width, n):
            is_active = active.sampler().load((b, t))
            results = [
                ckw.where(is_active, new, states.load((t, b, part, j))) for part, new in enumerate(advance(t, j))
            ]
            for part, result in enumerate(results):
                states.store((t + 1, b, part, j), result)
    return w.finish()

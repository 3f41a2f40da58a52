"""RNN, GRU and LSTM. One product gives the inputs' share of every step, and one kernel then takes the steps."""

import math
from functools import partial
from typing import Any

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.graph import calls
from ckw_py.graph.values import Value, constant, positions, where
from ckw_py.library.recurrence.kernels import ACTIVATIONS, Cell
from ckw_py.library.recurrence.op import Recurrence
from ckw_py.onnx.operators.registry import operator

# The step through time of each direction.
_DIRECTIONS = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}


def _other_activations(given: dict[str, Any], _: Any) -> str | None:
    names = [each.decode(errors="replace") for each in given.get("activations", ())]
    return next((f"with the activation {name!r}" for name in names if name.lower() not in ACTIVATIONS), None)


def _layer(
    cell: Cell,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    first_state: Value | None = None,
    first_cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Any = None,
    activation_beta: Any = None,
    activations: Any = None,
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    """The activations that are supported take no alpha or beta."""
    x, ways = x.swap(0, 1) if layout else x, _DIRECTIONS[direction]
    (steps, batch, features), width, real = x.shape, hidden_size or r.shape[-1], dtypes.compute_type(x.dtype)

    def checked(given: Value | None, *shape: int) -> Value:
        if given and given.shape != (len(ways), *shape):
            raise ArgumentError(f"an input has shape {given.shape}, but must have {(len(ways), *shape)}")
        return given.astype(real) if given else constant(0, real).broadcast_to((len(ways), *shape))

    rows, count = cell.gates * width, len(cell.activations)
    firsts = [first_state, first_cell] if cell.kind == "lstm" else [first_state]
    first = calls.concat([checked(s.swap(0, 1) if s and layout else s, batch, width) for s in firsts], 2)
    tensors = (
        checked(w, rows, features),
        checked(r, rows, width),
        checked(bias, 2 * rows),
        checked(peepholes, 3 * width),
    )
    names = [each.decode().lower() for each in activations] if activations else cell.activations * len(ways)
    if len(names) < count * len(ways):
        raise ArgumentError(f"it needs {count * len(ways)} activations, but has {len(names)}")
    ends = lengths.astype(dtypes.i64).reshape(batch, 1) if lengths else None
    active = positions((steps,), 0) < ends if ends else constant(True).broadcast_to((batch, steps))

    outputs, lasts = [], []
    # Directions run side by side, unless their activations differ.
    for start in range(0, len(ways), together := len(ways) if names[:count] == names[count:][:count] else 1):
        own_w, own_r, own_bias, own_peepholes, own_first = (
            t.part(0, start, start + together) for t in (*tensors, first)
        )
        shares = calls.matmul(x.astype(real), own_w.reshape(together * rows, features).swap())
        shares += own_bias.part(1, 0, rows).reshape(together * rows)
        own = Cell(cell.kind, tuple(names[start * count :][:count]), bool(linear_before_reset), bool(peepholes))
        states = calls.call(
            Recurrence(own, clip, ways[start + together - 1] < 0),
            x=shares.reshape(steps, batch, together, cell.gates, width).transpose(2, 0, 3, 1, 4),
            weights=own_r.reshape(together, cell.gates, width, width),
            bias=own_bias.part(1, rows, None).reshape(together, cell.gates, width),
            active=active.broadcast_to((together, batch, steps)),
            first=own_first.reshape(together, 1, batch, len(firsts), width).swap(2, 3),
            **{"peepholes": own_peepholes.reshape(together, 3, width)} if peepholes else {},
        ).transpose(1, 0, 3, 2, 4)
        for n, way in enumerate(ways[start : start + together]):
            own_states = states.part(1, n, n + 1).part(3, 0, 1).part(0, 1, None).part(0, None, None, way)
            outputs.append(own_states.reshape(steps, 1, batch, width))
        lasts.append(states.part(0, steps, None).reshape(*states.shape[1:]))
    y, last = calls.concat(outputs, 1), calls.concat(lasts, 0)
    if ends:  # As in onnxruntime, an empty sequence ends with zeros.
        y = where(active.swap().reshape(steps, 1, batch, 1), y, 0)
        last = where(ends.reshape(batch, 1, 1) > 0, last, 0)
    finals = [last.part(2, n, n + 1).reshape(len(ways), batch, width) for n in range(len(firsts))]
    results = [y.transpose(2, 0, 1, 3), *(each.swap(0, 1) for each in finals)] if layout else [y, *finals]
    return [each.astype(x.dtype) for each in results]


_CELLS = Cell("rnn", ("tanh",)), Cell("gru", ("sigmoid", "tanh")), Cell("lstm", ("sigmoid", "tanh", "tanh"))
_LIMITS: dict[str, Any] = {"only": {"direction": _DIRECTIONS, "input_forget": (0,)}, "lacks": _other_activations}
for _cell in _CELLS:
    operator(_cell.kind.upper(), folds=False, **_LIMITS)(partial(_layer, _cell))

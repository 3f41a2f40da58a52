"""The forms in which a run takes its inputs and returns its outputs."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from onnx.backend.base import namedtupledict

from ckw_py.errors import ArgumentError


def by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(given) != len(names):
        raise ArgumentError(f"the model takes the inputs {list(names)}, but got {len(given)}")
    return dict(zip(names, given, strict=True))


def named_outputs(names: tuple[str, ...], arrays: Sequence[Any]) -> tuple[Any, ...]:
    outputs: tuple[Any, ...] = _outputs_type(names)(*arrays)
    return outputs


@lru_cache
def _outputs_type(names: tuple[str, ...]) -> Any:
    kind: Any = namedtupledict("Outputs", names)
    # Pickle cannot find a class that was made at run time.
    kind.__reduce__ = lambda self: (named_outputs, (names, tuple(self)))
    return kind

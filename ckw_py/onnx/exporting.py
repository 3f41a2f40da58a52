"""A model as C, OpenCL and a weights file."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ckw_py import progress
from ckw_py.errors import ArgumentError, LimitError
from ckw_py.export.c_text import export_name
from ckw_py.export.kernels import as_target
from ckw_py.export.networks import write_network
from ckw_py.onnx import reading
from ckw_py.onnx.covering import Covering
from ckw_py.onnx.model import Model
from ckw_py.onnx.own_operators import Operators
from ckw_py.onnx.session import read_carry
from ckw_py.targets.target import PORTABLE, Target

_BESIDE_PORTABLE = tuple(map(Target.named, ("h100", "a100", "cpu-avx512", "cpu")))


def export(
    model: reading.Source,
    directory: str | os.PathLike[str],
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    target: Target | str | Sequence[Target | str] | None = None,
    name: str | None = None,
    operators: Operators | None = None,
    dims: Mapping[str, Any] | None = None,
    carry: Mapping[str, str] | None = None,
) -> Path:
    """Write the whole model, for a program that has no Python. Returns the manifest's path.

    Each extent that the model leaves open needs its input in `shapes`, or its values in `dims`, as for `warm`.
    `carry` is as for `session`, but a `*` may stand for the same text in both names. `operators` is as for `prepare`.
    `target` may be a list, and defaults to one for CPUs and GPUs. `name` defaults to the file's, or else "model".
    """
    given: Any = target if isinstance(target, list | tuple) else [target] if target else []
    named = list(map(as_target, given))
    if len({each.name for each in named}) < len(named):
        raise ArgumentError(f"each target needs a name of its own, but they are {[each.name for each in named]}")
    if not isinstance(dims or {}, Mapping):
        raise ArgumentError("'dims' must be a dict from the names of dims to their values")
    title = Path(model).name if isinstance(model, str | os.PathLike) else "model"
    export_name(name, title)  # A bad name is refused before the model is read.
    with progress.waiting("exporting", title):
        loaded = Model.load(model, operators)
        covering = Covering(loaded, shapes or {}, dims or {}, read_carry(loaded, _expanded(loaded, carry or {})))
        plans = [covering.plans(each) for each in named or [PORTABLE]]
        for each in () if named else _BESIDE_PORTABLE:
            # Where the model passes one of this target's limits, such devices take the portable plans.
            with suppress(LimitError):
                plans.append(covering.plans(each))
        # `create` takes the first that suits the device.
        plans.sort(key=lambda each: (-each.target.cuda_arch, -each.target.vector_bytes, each.target is PORTABLE))
        return write_network(plans, directory, title, name, covering.dims)


def _expanded(model: Model, carry: Any) -> Any:
    """`read_carry` refuses whatever this leaves wrong."""
    if not isinstance(carry, Mapping):
        return carry
    pairs: dict[Any, Any] = {}
    for output, name in carry.items():
        matches = []
        if output not in model.output_names and isinstance(name, str) and str(output).count("*") == 1:
            pattern = "(.*)".join(map(re.escape, output.split("*")))
            matches = [match for each in model.output_names if (match := re.fullmatch(pattern, each, re.DOTALL))]
        pairs |= {match[0]: name.replace("*", match[1]) for match in matches} or {output: name}
    return pairs

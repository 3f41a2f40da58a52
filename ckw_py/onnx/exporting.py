"""A model as C, OpenCL and a weights file."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ckw_py import progress
from ckw_py.errors import UnsupportedError
from ckw_py.export.c_text import export_name
from ckw_py.export.kernels import as_target
from ckw_py.export.networks import write_network
from ckw_py.onnx import reading
from ckw_py.onnx.model import Model
from ckw_py.onnx.own_operators import Operators
from ckw_py.targets.target import Target


def export(
    model: reading.Source,
    directory: str | os.PathLike[str],
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    target: Target | str | None = None,
    name: str | None = None,
    operators: Operators | None = None,
) -> Path:
    """Write the whole model at fixed shapes, for a program that has no Python. Returns the manifest's path.

    `shapes` needs each input whose shape the model leaves open. `name` defaults to the file's, or else "model".
    `operators` is as for `prepare`.
    """
    target = as_target(target)
    title = Path(model).name if isinstance(model, str | os.PathLike) else "model"
    export_name(name, title)  # A bad name is refused before the model is read.
    with progress.waiting("exporting", title):
        loaded = Model.load(model, operators)
        network = loaded.network(target, shapes or {})
        if network.is_early_stage:
            raise UnsupportedError(
                "a model cannot be exported if a shape, setting or branch depends on what the device works out, "
                f"as here on {network.output_names[0]!r}"
            )
        if loaded.random_keys.input.name in network.input_names:
            raise UnsupportedError(
                "a model that draws random numbers cannot be exported, since every run would draw the same; "
                f"make the noise an input (its random nodes make {', '.join(map(repr, loaded.random_keys.of_node))})"
            )
        return write_network(network, target, directory, title, name)

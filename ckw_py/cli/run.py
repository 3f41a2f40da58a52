"""`ckw run`."""

import io
import os
import re
import zipfile
import zlib
from argparse import ArgumentParser
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.errors import ArgumentError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="an .onnx file")
    parser.add_argument("inputs", nargs="*", help="each NAME=FILE.npy, FILE.npy for the next input, or FILE.npz")
    parser.add_argument("-o", "--output", help="an .npz file for the outputs, or an .npy file if there is only one")
    parser.add_argument("--profile", action="store_true", help="also print the device's time in each kernel")


def run(model: str, inputs: list[str], output: str | None, profile: bool) -> int:
    """Run an ONNX model, and list or save its outputs."""
    from ckw_py import onnx

    prepared = onnx.prepare(model)
    names = prepared.output_names
    if output and not (output.endswith(".npz") or (output.endswith(".npy") and len(names) == 1)):
        raise ArgumentError(f"{output!r} must end in .npz, or in .npy if the model has one output; it has {len(names)}")
    types = prepared.input_types
    arrays = _read_inputs(inputs, prepared.input_names, types)
    arrays = {name: _converted(name, array, types.get(name, array.dtype)) for name, array in arrays.items()}
    results = prepared.run(arrays)
    # A key of an .npz file is a path within a zip file, so the model may choose only plain ones.
    keys = [name if re.fullmatch(r"\w[\w.-]*", name) else f"output {n}" for n, name in enumerate(names)]
    for name, key, result in zip(names, keys, results, strict=True):
        print(f"{name!r}: {result.dtype} {result.shape}" + f", saved as {key!r}" * (bool(output) and key != name))
    if output:
        _save(Path(output), dict(zip(keys, results, strict=True)))
    if profile:
        _print_profile(prepared.profile(arrays))
    return 0


def _read_inputs(arguments: list[str], required: Sequence[str], names: Collection[str]) -> dict[str, NDArray[Any]]:
    named: list[tuple[str, NDArray[Any]]] = []
    unnamed = []
    for argument in arguments:
        name = max((each for each in names if argument.startswith(f"{each}=")), key=len, default=None)
        if name is None and "=" in argument and not os.path.exists(argument):
            name = argument.partition("=")[0]
        loaded = _load(argument if name is None else argument[len(name) + 1 :])
        if isinstance(loaded, dict) and name is None:
            # These are np.savez's keys for the arrays that it is given without names.
            in_order = [key for key in loaded if re.fullmatch(r"arr_\d+", key) and key not in names]
            unnamed += [loaded.pop(key) for key in in_order]
            named += loaded.items()
        elif isinstance(loaded, dict) and name is not None:
            if len(loaded) != 1:
                raise ArgumentError(f"{argument!r}: that file holds {len(loaded)} arrays, so give it without a name")
            named += [(name, array) for array in loaded.values()]
        elif name is None:
            unnamed.append(loaded)
        else:
            named.append((name, loaded))
    left = [name for name in required if name not in dict(named)]
    if len(dict(named)) < len(named) or len(unnamed) > len(left):
        raise ArgumentError(f"some input is given twice, or there are too many; the model takes {list(required)}")
    return dict([*named, *zip(left, unnamed, strict=False)])


def _converted(name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Floats are rounded to the model's float type. Integers take any type that holds them exactly."""
    if array.dtype == dtype:
        return array
    problem = f"the input {name!r} has type {array.dtype.name}, but the model takes {dtype}"
    is_float = array.dtype.kind == "f"
    if array.dtype.kind not in "biuf" or (is_float and dtypes.BY_NUMPY[dtype].kind != "f"):
        savable = "float32" if dtype == dtypes.bf16.dtype else dtype
        raise ArgumentError(f"{problem}; convert it with .astype('{savable}') before you save it")
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        lost = np.isinf(result) > np.isinf(array)
        if not is_float:
            lost |= (result.astype(array.dtype) != array) | ((result < 0) != (array < 0))
    if lost.any():
        raise ArgumentError(f"{problem}, which cannot hold its value {array[lost][0]}; scale or clip it first")
    return np.asarray(result)


def _load(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise ArgumentError(f"{path!r} cannot be read: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise ArgumentError(f"{path!r} is damaged, or is not an .npy or .npz file of numbers") from None


def _save(path: Path, arrays: dict[str, NDArray[Any]]) -> None:
    from ckw_py.runtime.driver.files import replace_whole

    # NumPy's files have no bf16.
    arrays = {key: x.astype(np.float32) if x.dtype == dtypes.bf16.dtype else x for key, x in arrays.items()}
    content = io.BytesIO()
    if path.suffix == ".npy":
        np.save(content, next(iter(arrays.values())))
    else:
        with zipfile.ZipFile(content, "w") as archive:
            for key, array in arrays.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    try:
        replace_whole(path, content.getvalue())
    except OSError as error:
        raise ArgumentError(f"{str(path)!r} cannot be written: {error.strerror}") from None


def _print_profile(kernels: Sequence[Any]) -> None:
    total = sum(each.seconds for each in kernels)
    rows = [
        (f"{each.name} {'x'.join(map(str, each.shape))}", each.launches, each.seconds, each.nodes) for each in kernels
    ]
    print(f"\n{'Kernel and result':<44}{'Launches':>9}{'ms':>11}{'Share':>7}  Nodes")
    for name, launches, seconds, nodes in [*rows, ("Total", sum(each.launches for each in kernels), total, ())]:
        listed = ", ".join(map(repr, nodes[:3])) + f" and {len(nodes) - 3} more" * (len(nodes) > 3)
        print(f"{name:<44}{launches:>9}{seconds * 1e3:>11.3f}{seconds / (total or 1):>7.0%}  {listed}".rstrip())

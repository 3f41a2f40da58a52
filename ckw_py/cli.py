"""The `ckw` command."""

import argparse
import ast
import inspect
import re
import runpy
import sys
from collections.abc import Sequence
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.errors import ArgumentError, CkwError, TuningError


def doctor() -> int:
    """List the devices, try each in a child process, and say how to mend those that fail."""
    from ckw_py.runtime import Device, cache, discovery, health

    print(f"PyOpenCL {metadata.version('pyopencl')}; caches in {cache.directory()}")
    for device in discovery.installed():
        target = discovery.target_of(device)
        print(f"\n{discovery.label(device)}")
        print(
            f"  {target.kind}, {target.compute_units} compute units, {device.global_mem_size / 2**30:.1f} GiB, "
            f"groups of up to {target.max_group_size}, {target.local_memory_bytes // 1024} KiB of local memory",
            flush=True,
        )
        problem = health.problem(device, afresh=True)
        print(f"  FAILED: {problem}" if problem else "  ok: built and ran a kernel")
    try:
        print(f"\nDefault device: {discovery.label(Device.default().queue.device)}")
    except CkwError as error:
        # Each device's own failure is already shown.
        print(f"\nNo default device: {str(error).splitlines()[0] if discovery.installed() else error}")
        return 1
    return 0


def tune(target: str, arguments: list[str], file: str | None, quiet: bool) -> int:
    """Call an operator, a Tunable or any function, and store the fastest kernels for the work that it does."""
    from ckw_py import tuning

    if file is not None:
        tuning.use_file(file)
    function, random = _find(target), np.random.default_rng(0)
    positional, named = [], {}
    for argument in arguments:
        if match := re.fullmatch(r"(\w+)=(.*)", argument):
            named[match[1]] = _value(match[2], random)
        else:
            positional.append(_value(argument, random))
    try:
        inspect.signature(function).bind(*positional, **named)
    except TypeError as error:
        raise ArgumentError(f"{target}: {error}") from None
    with tuning.search(progress=not quiet) as reports:
        function(*positional, **named)
    if not reports:
        raise TuningError(f"{target} called no Tunable, and no operator that has a choice of kernels for this work")
    return 0


def _find(target: str) -> Any:
    place, _, name = target.rpartition(":")
    if place.endswith(".py"):
        if not Path(place).is_file():
            raise ArgumentError(f"there is no file {place}")
        sys.path.insert(0, str(Path(place).absolute().parent))
        names = runpy.run_path(place)
    else:
        sys.path.insert(0, str(Path.cwd()))
        try:
            names = vars(import_module(place or "ckw_py.ops"))
        except ModuleNotFoundError as error:
            raise ArgumentError(f"{place} cannot be imported: {error}") from None
    if not callable(names.get(name)):
        raise ArgumentError(
            f"{place or 'ckw_py.ops'} has no function {name!r}; give an operator's name, module:name or file.py:name"
        )
    return names[name]


def _value(text: str, random: np.random.Generator) -> Any:
    """Random data such as 64x128:f16, the contents of a .npy file, or a Python literal."""
    types = {each.name.rstrip("_"): each for each in dtypes.ALL}
    try:
        if (match := re.fullmatch(r"(\d+(?:x\d+)*):(\w+)", text)) and match[2] in types:
            dtype, shape = types[match[2]], tuple(map(int, match[1].split("x")))
            if dtype.kind == "f":
                return random.standard_normal(shape, np.float32).astype(dtype.dtype)
            return random.integers(0, 2 if dtype.kind == "b" else 100, shape, dtype.dtype)
        if text.endswith(".npy"):
            return np.load(text, allow_pickle=False)
    except (OSError, ValueError, EOFError, MemoryError) as error:
        raise ArgumentError(f"{text} cannot be used: {error}") from None
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        pass
    raise ArgumentError(
        f"{text!r} is neither a shape and type such as 64x128:f16, a .npy file nor a Python literal; "
        f"the types are {', '.join(types)}"
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="ckw", description="Tools for kernels written with ckw_py.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help=doctor.__doc__, description=doctor.__doc__).set_defaults(run=doctor)
    tuner = commands.add_parser("tune", help=tune.__doc__, description=tune.__doc__)
    tuner.set_defaults(run=tune)
    tuner.add_argument("target", help="an operator such as matmul, or module:name, or file.py:name")
    tuner.add_argument(
        "arguments",
        nargs="*",
        help="each [NAME=]VALUE: random data such as 64x128:f16, a .npy file or a Python literal",
    )
    tuner.add_argument("-o", "--file", help="the tuning file; by default CKW_TUNING_FILE, or one in the cache")
    tuner.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    options = vars(parser.parse_args(arguments))
    command, run = options.pop("command"), options.pop("run")
    try:
        return int(run(**options))
    except CkwError as error:
        print(f"ckw {command}: {error}", file=sys.stderr)
        return 1

"""`ckw export`."""

import re
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from ckw_py import export
from ckw_py.cli.calls import read_call
from ckw_py.cli.model_options import read_carry, read_dims, read_shapes
from ckw_py.errors import ArgumentError
from ckw_py.kernel import Kernel
from ckw_py.targets.target import PORTABLE, Target


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", help="model.onnx, or a function that returns a kernel: module:name or file.py:name")
    parser.add_argument("arguments", nargs="*", help="the function's arguments, each [NAME=]VALUE")
    parser.add_argument(
        "-o", "--output", dest="directory", required=True, help="the directory to write to, which is made if need be"
    )
    parser.add_argument(
        "--target",
        action="append",
        default=[],
        help="portable, cpu, cpu-avx512, or a named GPU such as h100, gfx1100 or dg2. A kernel's default is portable. "
        "A model may have several, and by default has them for CPUs and GPUs",
    )
    parser.add_argument("--name", help="what the files and C functions are called; by default after the source")
    for option, example, meaning in (
        ("--shape", "NAME=1x3x224x224", "of a model's input"),
        (
            "--dim",
            "NAME=1..512",
            "the values of a model's free dim: a range, a list such as 1,8, or a formula of others",
        ),
        ("--carry", "OUTPUT=INPUT", "an output that feeds the next run, where * stands for the same text in both"),
    ):
        parser.add_argument(option, action="append", default=[], metavar=example, help=f"{meaning}; may be repeated")


def run(
    source: str,
    arguments: list[str],
    directory: str,
    target: list[str],
    name: str | None,
    shape: list[str],
    dim: list[str],
    carry: list[str],
) -> int:
    """Write a kernel or an ONNX model as OpenCL and C, for a program that has no Python."""
    profiles = list(dict.fromkeys(map(Target.named, target)))
    if not re.search(r":\w+$", source):
        if source.endswith(".py"):
            raise ArgumentError(f"say which function of {source} returns the kernel, as in {source}:name")
        if arguments:
            raise ArgumentError(f"a model takes no argument {arguments[0]!r}; give shapes with --shape")
        if not Path(source).exists():
            raise ArgumentError(f"there is no file {source}; give model.onnx, module:name or file.py:name")
        from ckw_py import onnx

        settings: dict[str, Any] = {"shapes": read_shapes(shape), "dims": read_dims(dim), "carry": read_carry(carry)}
        print(onnx.export(source, directory, **settings, target=profiles, name=name))
        return 0
    if given := [option for option, x in {"--shape": shape, "--dim": dim, "--carry": carry}.items() if x]:
        raise ArgumentError(f"{given[0]} is for models; a kernel takes its sizes and tensors when it runs")
    if len(profiles) > 1:
        raise ArgumentError("a kernel is exported for one target; export it once for each, with --name")
    kernel = read_call(source, arguments, target=profiles[0] if profiles else PORTABLE)()
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"{source} returned {type(kernel).__name__}, not the Kernel that w.finish() returns")
    print(export.write(kernel, directory, target=profiles[0] if profiles else None, name=name))
    return 0

"""`ckw export`."""

import re
from argparse import ArgumentParser
from pathlib import Path

from ckw_py import export
from ckw_py.cli.calls import read_call
from ckw_py.errors import ArgumentError
from ckw_py.kernel import Kernel
from ckw_py.targets.target import Target


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", help="model.onnx, or a function that returns a kernel: module:name or file.py:name")
    parser.add_argument("arguments", nargs="*", help="the function's arguments, each [NAME=]VALUE")
    parser.add_argument(
        "-o", "--output", dest="directory", required=True, help="the directory to write to, which is made if need be"
    )
    parser.add_argument("--target", help="portable (the default), cpu, or a named GPU such as h100, gfx1100 or dg2")
    parser.add_argument("--name", help="what the files and C functions are called; by default after the source")
    parser.add_argument(
        "--shape", action="append", default=[], metavar="NAME=1x3x224x224", help="of a model's input; may be repeated"
    )


def run(
    source: str, arguments: list[str], directory: str, target: str | None, name: str | None, shape: list[str]
) -> int:
    """Write a kernel or an ONNX model as OpenCL and C, for a program that has no Python."""
    profile = Target.named(target or "portable")
    if not re.search(r":\w+$", source):
        if source.endswith(".py"):
            raise ArgumentError(f"say which function of {source} returns the kernel, as in {source}:name")
        if arguments:
            raise ArgumentError(f"a model takes no argument {arguments[0]!r}; give shapes with --shape")
        if not Path(source).exists():
            raise ArgumentError(f"there is no file {source}; give model.onnx, module:name or file.py:name")
        from ckw_py import onnx

        print(onnx.export(source, directory, shapes=_shapes(shape), target=profile, name=name))
        return 0
    if shape:
        raise ArgumentError("--shape is for models; a kernel takes its sizes when it runs")
    kernel = read_call(source, arguments, target=profile)()
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"{source} returned {type(kernel).__name__}, not the Kernel that w.finish() returns")
    print(export.write(kernel, directory, target=target, name=name))
    return 0


def _shapes(given: list[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in given:
        if not (match := re.fullmatch(r"(.+)=(\d+(?:[x,]\d+)*|)", text, re.DOTALL)):
            raise ArgumentError(f"--shape {text!r} must be an input's name and its extents, as in image=1x3x224x224")
        if match[1] in shapes:
            raise ArgumentError(f"--shape is given twice for {match[1]!r}")
        shapes[match[1]] = tuple(map(int, re.findall(r"\d+", match[2])))
    return shapes

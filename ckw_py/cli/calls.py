"""A function and its arguments, as a command line gives them."""

import ast
import inspect
import re
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.errors import ArgumentError


def read_call(target: str, arguments: list[str], /, **offered: Any) -> Callable[[], Any]:
    """`target` is an operator's name, module:name or file.py:name. Each argument is [NAME=]VALUE.

    The function also gets each `offered` value that it has a parameter for.
    """
    function, random = _find(target), np.random.default_rng(0)
    positional, named = [], {}
    for argument in arguments:
        if match := re.fullmatch(r"(\w+)=(.*)", argument):
            named[match[1]] = _value(match[2], random)
        else:
            positional.append(_value(argument, random))
    for at, name in enumerate(inspect.signature(function).parameters):
        if name in offered and at < len(positional):
            positional.insert(at, offered[name])
        elif name in offered:
            named[name] = offered[name]
    try:
        inspect.signature(function).bind(*positional, **named)
    except TypeError as error:
        raise ArgumentError(f"{target}: {error}") from None
    return partial(function, *positional, **named)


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
    """Random data such as 64x128:f16, the contents of a .npy file, a type such as f16, or a Python literal."""
    types = {each.name.rstrip("_"): each for each in dtypes.ALL}
    if text in types:
        return types[text]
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

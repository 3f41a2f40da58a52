"""Types, literals, strings and comments in OpenCL C."""

import math
import struct

import numpy as np

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number

_SCALARS = {
    "bool_": "bool",
    "i8": "char",
    "i16": "short",
    "i32": "int",
    "i64": "long",
    "u8": "uchar",
    "u16": "ushort",
    "u32": "uint",
    "u64": "ulong",
    "f16": "ushort",  # f16 and bf16 are only ever moved and converted, so their bits are enough.
    "bf16": "ushort",
    "f32": "float",
    "f64": "double",
}
_SUFFIXES = {"i32": "", "u32": "u", "i64": "L", "u64": "UL"}


def width_suffix(width: int) -> str:
    return str(width) if width > 1 else ""


def type_name(dtype: DType, width: int = 1) -> str:
    """A vector of bools is a mask of ints, with -1 for true."""
    if width == 1:
        return _SCALARS[dtype.name]
    return f"{'int' if dtype is dtypes.bool_ else _SCALARS[dtype.name]}{width}"


def swizzle(start: int, width: int) -> str:
    return ".s" + "0123456789abcdef"[start : start + width]


def literal(dtype: DType, value: Number, width: int = 1) -> str:
    """Text that gives back every bit of `value`."""
    if dtype is dtypes.bool_:
        return f"(int{width})({-int(value)})" if width > 1 else "true" if value else "false"
    if dtype in dtypes.HALVES:
        text = hex(np.array(value, dtype.dtype).view(np.uint16).item())
    elif dtype.kind == "f":
        text = _float_literal(dtype, value)
    else:
        suffix = _SUFFIXES.get(dtype.name, "")
        # C reads -2147483648 as the negation of a number too large for an int.
        lowest = dtype.kind == "i" and value == dtypes.INTEGER_RANGE[dtype][0]
        text = f"({value + 1}{suffix} - 1)" if lowest else f"{value}{suffix}"
    return f"({type_name(dtype, width)})({text})" if width > 1 or dtype.itemsize < 4 else text


def _float_literal(dtype: DType, value: Number) -> str:
    single = dtype is dtypes.f32
    if math.isfinite(value):
        return f"{np.float32(value)!s}f" if single else repr(value)
    if single and math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    bits = struct.pack(">f" if single else ">d", value).hex()
    return f"as_float(0x{bits}u)" if single else f"as_double(0x{bits}UL)"


def string_body(text: str) -> str:
    """`text` for use between double quotes. A question mark could start a trigraph."""
    return "".join(
        "\\n" if byte == 10 else chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
        for byte in text.encode(errors="backslashreplace")
    )


def comment_lines(text: str) -> list[str]:
    lines = []
    for line in text.splitlines() or [""]:
        line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line).rstrip()
        # Either ending would splice the next line of code into the comment.
        lines.append(f"// {line}{'.' if line.endswith(_SPLICES) else ''}".rstrip())
    return lines


_SPLICES = ("\\", "??/")

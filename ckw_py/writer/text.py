"""Statements made of the author's own text: prints, raw code and preludes."""

from collections.abc import Iterable, Iterator
from string import Template
from typing import Any

from ckw_py.errors import AuthorError, author_location
from ckw_py.ir import build
from ckw_py.ir.expr import Expr, Symbol
from ckw_py.ir.statements import Call
from ckw_py.static.array import StaticallyIndexedArray
from ckw_py.static.buffer import StaticBuffer
from ckw_py.tiles.device_value import DeviceValue
from ckw_py.tiles.variable import Var
from ckw_py.writer import values
from ckw_py.writer.memory.access import guarded
from ckw_py.writer.memory.sampler import Tensor
from ckw_py.writer.operand import as_scalar
from ckw_py.writer.recorder import Recorder

_PRINTF_VALUES = 32  # NVIDIA's limit for one call


def record_print(rec: Recorder, items: tuple[Any, ...]) -> None:
    rec.require_launch("w.print")
    words, scalars = [""], []
    for piece in _pieces(rec, items, " "):
        if isinstance(piece, str):
            words[-1] += piece
        else:
            scalars.append(piece)
            words.append("")
    words[-1] += "\n"
    calls = []
    for start in range(0, max(len(scalars), 1), _PRINTF_VALUES):
        stop = start + _PRINTF_VALUES
        text = words[start:] if stop >= len(scalars) else [*words[start:stop], ""]
        calls.append(Call("print", tuple(scalars[start:stop]), text=tuple(text)))
    for statement in guarded(rec.active, calls):
        rec.emit(statement)


def _pieces(rec: Recorder, items: Iterable[Any], separator: str) -> Iterator[str | Expr]:
    for at, item in enumerate(items):
        yield separator * (at > 0)
        if isinstance(item, DeviceValue):
            value = item._read(rec)
            rows = [[values.join([register]) for register in row] for row in value.rows()]
            item = (rows[0][0], rows[0], rows)[len(value.shape)]
        if isinstance(item, Expr):
            yield item
        elif isinstance(item, list | tuple | StaticallyIndexedArray | StaticBuffer):
            opening, closing = "[]" if isinstance(item, list | StaticBuffer) else "()"
            yield from (opening, *_pieces(rec, item, ", "), closing)
        else:
            yield str(item).replace("\0", "\\0")


def record_prelude(rec: Recorder, code: str) -> None:
    if not isinstance(code, str):
        raise AuthorError(f"a prelude must be a string, not {type(code).__name__}")
    with rec.outside_blocks():
        rec.emit(Call("prelude", text=(code,)))


def record_raw(rec: Recorder, code: str, operands: dict[str, Any]) -> None:
    if not isinstance(code, str):
        raise AuthorError(f"raw code must be a string, not {type(code).__name__}")
    words, args, outputs, position = [""], [], [], 0
    for match in Template.pattern.finditer(code):
        words[-1] += code[position : match.start()]
        position = match.end()
        name = match["named"] or match["braced"]
        if name is None:
            words[-1] += "$"
            continue
        if name not in operands:
            raise AuthorError(f"the raw code mentions ${name}; pass {name}=..., or write $$ for a dollar sign")
        args.append(_raw_operand(rec, name, operands[name]))
        outputs += [args[-1]] if isinstance(args[-1], Symbol) and args[-1].mutable else []
        words.append("")
    words[-1] += code[position:]
    written = tuple(each for each in outputs if isinstance(each, Symbol))
    rec.emit(Call("raw", tuple(args), written, tuple(words)), author_location())


def _raw_operand(rec: Recorder, name: str, given: Any) -> Expr:
    if isinstance(given, Tensor):
        if given._rec is not rec:
            raise AuthorError(f"{given} belongs to another writer")
        return build.address(given._memory, build.index(0))
    if not isinstance(given, DeviceValue):
        return as_scalar(rec, given, f"${name}")
    vectors = given._storage(rec).vectors()
    if len(vectors) > 1:
        raise AuthorError(f"${name} must be one OpenCL scalar or vector; take a row of 1, 2, 4, 8 or 16 elements")
    return vectors[0] if isinstance(given, Var) else rec.bind(vectors[0])

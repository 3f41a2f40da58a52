"""The lines of a function's body, and the variables that they declare."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ckw_py.dtypes import DType
from ckw_py.errors import Location
from ckw_py.ir.expr import Symbol
from ckw_py.opencl.expressions import ATOM, Text
from ckw_py.opencl.names import Names
from ckw_py.opencl.syntax import comment_lines, type_name

_LONGEST_INLINED = 72  # characters


@dataclass
class _Temporary:
    """A value with one reader. Its line stays blank unless it cannot move to that reader."""

    text: Text
    line: int
    depth: int
    effects: int


class Listing:
    def __init__(self, names: Names, uses: Counter[int]) -> None:
        self.inlining = True
        # The author's line that code now comes from, if lines are to say so.
        self.location: Location | None = None
        self._names, self._uses = names, uses
        self._lines: list[str] = []
        self._locations: list[Location | None] = []
        self._depth = 1
        self._variables: dict[int, Text] = {}
        self._temporaries: dict[int, _Temporary] = {}
        self._bare_declarations: dict[int, int] = {}
        # Counts the lines that change something, since no value may move past one.
        self._effects = 0

    def lines(self) -> list[str]:
        return [_located(line, location) for line, location in zip(self._lines, self._locations, strict=True) if line]

    def write(self, code: str) -> None:
        self._append("    " * self._depth + code)
        self._effects += 1

    def join_last_two(self) -> None:
        last = self._lines.pop().lstrip()
        self._lines[-1] += f" {last}"
        self._locations.pop()

    @contextmanager
    def indented(self) -> Iterator[None]:
        self._bare_declarations.clear()
        self._depth += 1
        with self._names.scope():
            yield
        self._depth -= 1
        self._bare_declarations.clear()

    def name(self, symbol: Symbol, dtype: DType) -> str:
        # A temporary may get its name from inside a block that it outlives.
        name = self._names.claim(symbol.name, outermost=symbol.id in self._temporaries or not symbol.name)
        self._variables[symbol.id] = Text(name, ATOM, dtype)
        return name

    def declare(self, symbol: Symbol, text: Text | None) -> None:
        """A variable that later lines may assign."""
        name = self.name(symbol, symbol.dtype)
        if text is None:
            self._bare_declarations[symbol.id] = len(self._lines)
        self.write(f"{type_name(symbol.dtype, symbol.width)} {name}{f' = {text.code}' if text else ''};")

    def define(self, symbol: Symbol, text: Text, if_read: bool = False) -> None:
        """A value that never changes. It may get its line only `if_read`."""
        temporary = _Temporary(text, len(self._lines), self._depth, -1 if if_read else self._effects)
        self._append("")
        if if_read or (self._uses[symbol.id] == 1 and not symbol.name and len(text.code) <= _LONGEST_INLINED):
            self._temporaries[symbol.id] = temporary
        else:
            self._give_line(symbol, temporary)

    def assign(self, symbol: Symbol, elements: str, text: Text) -> None:
        declaration = self._bare_declarations.pop(symbol.id, None)
        prefix = ""
        if declaration is not None and not elements:
            self._lines[declaration] = ""
            prefix = type_name(symbol.dtype, symbol.width) + " "
        self.write(f"{prefix}{self._variables[symbol.id].code}{elements} = {text.code};")

    def read(self, symbol: Symbol) -> Text:
        self._bare_declarations.pop(symbol.id, None)
        if symbol.id not in self._variables:
            temporary = self._temporaries[symbol.id]
            if self.inlining and temporary.effects == self._effects:
                return temporary.text
            self._give_line(symbol, temporary)
        return self._variables[symbol.id]

    def _append(self, line: str) -> None:
        self._lines.append(line)
        self._locations.append(self.location)

    def _give_line(self, symbol: Symbol, temporary: _Temporary) -> None:
        code, _, dtype = temporary.text
        definition = f"const {type_name(dtype, symbol.width)} {self.name(symbol, dtype)} = {code};"
        self._lines[temporary.line] = "    " * temporary.depth + definition


def _located(line: str, location: Location | None) -> str:
    """Oclgrind quotes the line that it finds fault with, and so the author's."""
    return line if location is None or line.endswith("\\") else " ".join([line, *comment_lines(str(location))])

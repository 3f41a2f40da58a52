"""A notebook or a prompt compiles each statement apart, so a block cannot see who will read a global that it rebinds.

Until the kernel is finished, the name holds a stand-in that refuses every use.
"""

from types import FrameType
from typing import Any, NoReturn

from ckw_py.errors import AuthorError, author_frame
from ckw_py.tiles import bytecode
from ckw_py.writer.recorder import Recorder

_BINARY = "add sub mul matmul truediv floordiv mod divmod pow and or xor lshift rshift"
_OTHERS = """
    eq ne lt le gt ge neg pos abs invert bool index int float round hash str format call len iter reversed contains
    getitem setitem setattr enter exit array
"""


class Spoilt:
    def __init__(self, error: AuthorError) -> None:
        vars(self)["_error"] = error

    def __repr__(self) -> str:
        return f"<a value from the device block at {self._error.location}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Python and IPython probe for their own hooks.
            raise AttributeError(name)
        self.refuse()

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise self._error


for _hook in [*_OTHERS.split(), *(side + name for name in _BINARY.split() for side in ("", "r"))]:
    setattr(Spoilt, f"__{_hook}__", Spoilt.refuse)


def spoil(rec: Recorder, frame: FrameType, name: str, error: AuthorError) -> None:
    names, seen = frame.f_globals, frame.f_code
    value, stand_in = names[name], Spoilt(error)
    if isinstance(value, Spoilt):
        return
    names[name] = stand_in

    def check_statement(is_finished: bool) -> bool:
        """`is` has no hook, so each later statement that records is read too. False once the name is rebound."""
        nonlocal seen
        if names.get(name) is not stand_in:
            return False
        top: FrameType | None = author_frame()
        while top and top.f_locals is not names:
            top = top.f_back
        if top and top.f_code is not seen:
            seen = top.f_code
            if bytecode.listing(seen).is_live(name, 0, ()):
                raise error
        if is_finished:
            names[name] = value
        return True

    rec.spoilt.append(check_statement)

"""What a kernel asks of its caller: arguments, preconditions and a launch size."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from ckw_py.dtypes import DType, Number
from ckw_py.ir.expr import Expr

Storage: TypeAlias = Literal["buffer", "image2d"]


@dataclass(frozen=True)
class TensorArgument:
    """A tensor. Each extent is a constant, a dim, or a formula of dims and scalar arguments."""

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    access: Literal["input", "output", "inout"]
    # An image has four-lane texels along the last axis, and all other axes folded into its rows.
    storage: Storage = "buffer"
    # The host fills an output with this before each launch.
    init: Number | None = None


@dataclass(frozen=True)
class ScalarArgument:
    """A number. The kernel takes f16 and bf16 as float, and bool_ as uchar."""

    name: str
    dtype: DType


Argument: TypeAlias = TensorArgument | ScalarArgument


@dataclass(frozen=True)
class Requirement:
    """A formula that must hold, or the launch is refused with `message`."""

    condition: Expr
    message: str


@dataclass(frozen=True)
class Launch:
    """Work-items on up to three axes. The host rounds each count up to whole groups.

    With no `group` the work-items are independent, and the host picks any group size.
    """

    items: tuple[Expr, ...]
    group: tuple[int, ...] | None

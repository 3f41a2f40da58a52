"""A window that slides over NHWC feature maps, as an operator's arguments describe it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ckw_py.errors import ArgumentError, LimitError
from ckw_py.library.arrays import Array
from ckw_py.library.convolution.kernels.windows import Pair
from ckw_py.library.limits import WINDOW_SETTING

PairLike: TypeAlias = int | Sequence[int]
PaddingLike: TypeAlias = int | Sequence[PairLike]


class Window(NamedTuple):
    """Each is for rows and for columns."""

    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    # Padding.
    before: Pair = (0, 0)
    after: Pair = (0, 0)

    @staticmethod
    def of(stride: PairLike, padding: PaddingLike, dilation: PairLike = 1) -> Window:
        sides = padding if isinstance(padding, list | tuple) and len(padding) == 2 else (padding, padding)
        try:
            (top, bottom), (left, right) = (pair("padding", each, 0) for each in sides)
        except ArgumentError:
            raise ArgumentError(
                f"'padding' must be an integer of at least 0, a pair of them, "
                f"or ((top, bottom), (left, right)), not {padding!r}"
            ) from None
        return Window(pair("stride", stride), pair("dilation", dilation), (top, left), (bottom, right))

    @property
    def placement(self) -> dict[str, int]:
        """The scalars of a kernel's `Placement`."""
        return dict(zip(("top", "left", "row_gap", "column_gap"), (*self.before, *self.dilation), strict=True))

    @property
    def strides(self) -> dict[str, int]:
        return {"row_stride": self.stride[0], "column_stride": self.stride[1]}

    def reach(self, size: Sequence[int], positions: Sequence[int] = (1, 1)) -> Pair:
        """The rows and columns that a window of this size covers, over that many positions."""
        rows, columns = ((positions[n] - 1) * self.stride[n] + (size[n] - 1) * self.dilation[n] + 1 for n in (0, 1))
        return rows, columns

    def positions(self, x: Array, size: Sequence[int], source: str) -> Pair:
        """The result's rows and columns. `source` names the argument that gave the size."""
        padded, reach = tuple(x.shape[1 + n] + self.before[n] + self.after[n] for n in (0, 1)), self.reach(size)
        if padded[0] < reach[0] or padded[1] < reach[1]:
            raise ArgumentError(f"the window of {source!r} covers {reach}, but 'x' with its padding is only {padded}")
        rows, columns = ((padded[n] - reach[n]) // self.stride[n] + 1 for n in (0, 1))
        return rows, columns


def pair(name: str, given: Any, least: int = 1) -> Pair:
    both = given if isinstance(given, list | tuple) else (given, given)
    if len(both) != 2 or not all(is_integer(each) and least <= each for each in both):
        raise ArgumentError(f"{name!r} must be an integer of at least {least}, or a pair of them, not {given!r}")
    if max(both) > WINDOW_SETTING:
        raise LimitError(f"{name!r} is {given!r}, past the limit of {WINDOW_SETTING}")
    return int(both[0]), int(both[1])


def is_integer(given: Any) -> bool:
    return isinstance(given, int | np.integer) and not isinstance(given, bool)


def check_feature_maps(x: Array) -> None:
    if len(x.shape) != 4:
        raise ArgumentError(f"'x' has shape {x.shape}, but must be (batch, height, width, channels)")

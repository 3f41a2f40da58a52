"""The product of 8-bit levels, which may be stored in a wider type."""

from ckw_py import dtypes
from ckw_py.library.arrays import Arrays
from ckw_py.library.matmul.op import Matmul


class MatmulOfLevels(Matmul):
    """The factors' values fit in i8, whatever their types. A CPU reads wider ones, and would otherwise copy them."""

    @property
    def name(self) -> str:
        return "matmul"

    def _as_read(self, arrays: Arrays) -> Arrays:
        return arrays | {name: arrays[name]._replace(dtype=dtypes.i8) for name in ("a", "b")}

"""The values to try for each scalar, which depend on what the kernel uses it for."""

from collections.abc import Collection, Iterator, Sequence

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number
from ckw_py.ir.evaluate import evaluate
from ckw_py.ir.expr import Expr
from ckw_py.kernel import Kernel
from ckw_py.launching.allowed import Sizes, names_in
from ckw_py.launching.shapes import tensors_of
from ckw_py.signature import ScalarArgument
from ckw_py.testing.data import Signs
from ckw_py.testing.sources import Sources

_INTEGERS = (1, 2, 7, 37, 100, 1000)
# Every float type holds these exactly. As a factor or a divisor of the data, none overflows the square of an `exp`.
_FLOATS = (17 / 128, 19 / 32, 55 / 32, 21 / 4, 31 / 2)


class Scalars:
    """Those that the caller left to `check`. A case holds their magnitudes, and each run gives them signs."""

    def __init__(self, kernel: Kernel, sources: Sources, conditions: Sequence[Expr], given: Collection[str]) -> None:
        declared = {each.name: each.dtype for each in kernel.arguments if isinstance(each, ScalarArgument)}
        self.types = {name: dtype for name, dtype in declared.items() if name not in given}
        self._sources, self._conditions = sources, conditions
        extents = [extent for tensor in tensors_of(kernel) for extent in tensor.shape]
        with_dims = [each for each in conditions if set(names_in(each)) - declared.keys()]
        self._sizing = {*names_in(*extents, *kernel.launch.items, *with_dims), *sources.in_loop_bounds}
        self._indices = {name for name in sources.indices & declared.keys() if declared[name].kind in "iu"}
        self._required = set(names_in(*conditions))

    def magnitudes(self, name: str) -> set[Number]:
        dtype = self.types[name]
        if dtype.kind == "b":
            return {False, True}
        if dtype.kind == "f":
            return {0.5, 1, 2, 4} if name in self._sizing else {*_FLOATS, *[1] * (name in self._required)}
        if name in self._sizing:
            return {1, 2, 3, 7}
        return set(_INTEGERS[:-1] if dtype.itemsize < 4 or name in self._sources.in_addresses else _INTEGERS)

    def signed(self, case: Sizes, signs: Signs) -> Sizes:
        names = [name for name, dtype in self.types.items() if self._may_be_negative(name, dtype, case)]
        for name in {"negative": names, "mixed": names[1::2], "positive": []}[signs]:
            if self._allowed(negated := case | {name: -case[name]}):
                case = negated
        return case

    def tamer(self, case: Sizes) -> Iterator[Sizes]:
        """The case with positive scalars, and then with ever smaller ones. Only an index goes down to 0."""
        last = case
        while True:
            if self._allowed(lower := last | {name: abs(last[name]) for name in self.types}) and lower != last:
                yield (last := lower)
            lower = last
            for name, dtype in self.types.items():
                half = lower[name] / 2 if dtype.kind == "f" else int(lower[name] / 2)
                if (abs(half) >= _FLOATS[0] or name in self._indices) and self._allowed(lower | {name: half}):
                    lower = lower | {name: half}
            if lower == last:
                return
            yield (last := lower)

    def _may_be_negative(self, name: str, dtype: DType, case: Sizes) -> bool:
        if dtype.kind in "ub" or name in self._sizing or name in self._indices:
            return False
        # `w.require(s < 32)` is no invitation to try negative values; `s != 0` and `s > -32` are.
        lows = 0, dtypes.INTEGER_RANGE.get(dtype, (-(2**15),))[0]
        return name not in self._required or not all(self._allowed(case | {name: low}) for low in lows)

    def _allowed(self, case: Sizes) -> bool:
        return all(evaluate(condition, case) for condition in self._conditions)

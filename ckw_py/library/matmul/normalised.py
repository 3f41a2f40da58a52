"""A norm of one row and its product with a matrix, in one launch."""

from dataclasses import dataclass

from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.elementwise.kernels.maps import Fusion
from ckw_py.library.matmul import thin_schedules
from ckw_py.library.matmul.kernels import thin
from ckw_py.library.matmul.op import Matmul, product_setting
from ckw_py.library.normalisation.op import Normalise
from ckw_py.library.op import TensorType
from ckw_py.library.planning import Planner, recorded


@dataclass(frozen=True, kw_only=True)
class NormalisedMatvec(Matmul):
    """epilogue(norm(a) @ b, *operands). Every group works out the norm, which takes less time than a launch.

    The operands of the norm's own epilogue come after `b`, with names that begin with "norm".
    """

    norm: Normalise
    # Stretches of the result that are further results, such as a KV cache's new rows: each one's start and shape.
    copies: tuple[tuple[int, tuple[int, ...]], ...] = ()

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        whole = super().results(arrays)
        return whole | {f"out{n}": whole["out"]._replace(shape=shape) for n, (_, shape) in enumerate(self.copies)}

    def schedule(self, planner: Planner, arrays: Arrays, out: Array, *copies: Array) -> None:
        def row(array: Array) -> Array:
            return array.with_rank(max(len(array.shape), 2)).take([-2, -1])

        of_norm = {name: row(each).take([-1]) for name, each in arrays.items() if name.startswith("norm")}
        _, b, *extras = map(row, (read := self._as_read(arrays)).values())
        work = thin_schedules.Product(row(arrays["a"]), b, row(out), extras, *product_setting(read, out, self.epilogue))
        given, bindings = thin_schedules.operands(work, work.a, b.T)
        vectors = tuple((each.dtype, each.shape != (1,)) for each in of_norm.values())
        norm = thin.Norm(self.norm.kind, self.norm.epilogue or Fusion(b.dtype), vectors)
        for n, (copy, (start, _)) in enumerate(zip(copies, self.copies, strict=True)):
            bindings |= {f"copy{n}": copy.take([0, 1, None]), f"start{n}": start}
        planner.run(recorded(thin.matvec, given, 1, norm, None, len(copies)), **bindings, **of_norm, eps=self.norm.eps)

    def _as_read(self, arrays: Arrays) -> Arrays:
        read = {name: each for name, each in arrays.items() if not name.startswith("norm")}
        return read | {"a": read["a"]._replace(dtype=read["b"].dtype)}

"""How a CPU multiplies by 4-bit weights: few rows unpack them in registers, and more share a chunk of floats."""

from math import prod

from ckw_py.dtypes import f32
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.matmul import cpu_schedules as products
from ckw_py.library.matmul.kernels.epilogue import Factor, Result
from ckw_py.library.matmul.kernels.matmul_cpu import Blocking
from ckw_py.library.matmul.kernels.panels import Form, Right
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.quantisation import kernels_cpu
from ckw_py.library.quantisation.kernels import Format
from ckw_py.library.reduction.kernels.summation import LONGEST_PLAIN
from ckw_py.sizes import capacity

# With more rows, a chunk of floats pays for its stores.
_FEW_ROWS = 8
# Of a strip, which stays in the first cache.
_STRIP_SUMS = 4096
# A strip has no compensation, but its sums are rounded only once for a step of 16 or 32 terms.
_LONGEST_STRIP = 4 * LONGEST_PLAIN


def multiply(planner: Planner, a: Array, form: Format, result: Result, bindings: Arrays) -> None:
    target, inner, shape = planner.target, a.shape[-1], bindings["c"].shape
    batch, rows, columns = map(capacity, (prod(shape[:-2]), *shape[-2:]))
    if a.dtype is not f32 or not a.has_contiguous_rows:
        a = planner.copy(a, f32)
    if rows <= _FEW_ROWS and inner <= _LONGEST_STRIP:
        # The sums take up to half of the registers.
        height = max(rows, 1) if rows <= 4 or target.vector_bytes >= 64 else -(-rows // 2)
        width = 2 * max(target.vector_bytes // 4, 1)
        blocking = Blocking(height, width, 1, _STRIP_SUMS // (height * width))
        strips = products.shares(target, blocking, batch, rows, columns, True)["strips"]
        planner.run(recorded(kernels_cpu.in_strips, form, result, blocking), a=a, one=1, strips=strips, **bindings)
        return
    default = products.widened(products.blocking_for(target, f32, columns, capacity(inner)))
    blocking = planner.choose(default, lambda: products.other_blockings(target, f32, rows))
    product = products.product_of(target, Right(Form(f32, blocking.columns), Factor()), blocking, rows, inner)
    depth = -(-products.chunk_depth(product, inner, product.depth) // form.step) * form.step
    scalars = products.shares(target, blocking, batch, rows, columns, False)
    kernel = recorded(kernels_cpu.in_panels, form, product, result)
    planner.run(kernel, a=a, one=1, depth=depth, **scalars, **bindings)

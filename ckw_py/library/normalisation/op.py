"""Softmax, layer norm and RMS norm."""

from dataclasses import dataclass, field
from typing import Literal

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.library.arrays import Array, Arrays, as_lines, common_type
from ckw_py.library.elementwise.kernels.maps import Fusion
from ckw_py.library.normalisation.kernels import Normalisation, normalise
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner, recorded, source_of


@dataclass(frozen=True)
class Normalise(Op):
    """The arrays are "x", then "weight" and "bias" if any, and the epilogue's operands."""

    kind: Literal["softmax", "layer_norm", "rms_norm"]
    axis: int
    eps: float = 0.0
    epilogue: Fusion | None = None
    # Whether halves give f32. It changes no schedule, so the tuning file leaves it out.
    widens: bool = field(default=False, repr=False)
    keeps_order = True

    @property
    def name(self) -> str:
        return self.kind

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        for each in arrays.values():
            each.spans(arrays["x"].shape)
        dtype = normalised_type({name: each.dtype for name, each in arrays.items()})
        dtype = dtypes.compute_type(dtype) if self.widens else dtype
        return single(self.epilogue.dtype if self.epilogue else dtype, arrays["x"].shape)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        planner.choose_group_limit()
        x, *extras = (each.broadcast_to(out.shape) for each in arrays.values())
        x, out, *extras = as_lines([x, out, *extras], self.axis)
        sources, extras = [source_of(each)[0] for each in extras], [source_of(each)[1] for each in extras]
        fusion = self.epilogue or Fusion(out.dtype)
        what = Normalisation(self.kind, fusion.for_any_numbers, "weight" in arrays, "bias" in arrays)
        kernel = recorded(normalise, what, x.dtype, tuple(sources), len(x.shape))
        scalars = fusion.numbers.bindings | ({} if self.kind == "softmax" else {"eps": self.eps})
        planner.run(kernel, x=x, out=out, **{f"extra{n}": each for n, each in enumerate(extras)}, **scalars)


def normalised_type(types: dict[str, DType]) -> DType:
    dtype = types["x"] if types["x"].kind == "f" else dtypes.f32
    return common_type({"x": dtype} | {name: types[name] for name in ("weight", "bias") if name in types})

"""Why a launch did not get the tightest variant: each fact that its arguments lack, and that would change the code."""

from collections.abc import Iterator

from ckw_py.ir.variant import ALIGNMENT_BYTES, COMPACT_LIMIT, TensorForm, Variant
from ckw_py.launching import shapes
from ckw_py.launching.commands import Launch
from ckw_py.opencl.program import Program
from ckw_py.runtime.session import Session

_LACKS = {
    "contiguous": "is not contiguous along its last axis",
    "aligned": f"has a start or a stride that is not aligned to {ALIGNMENT_BYTES} bytes",
    "joined": "has gaps between the axes that its sampler collapses",
    "forward": "is empty, or has a stride that is not positive",
    "whole_chunks": f"has rows that are not a multiple of {ALIGNMENT_BYTES} bytes long",
}
_IDEAL = TensorForm(*[True] * len(TensorForm._fields))


def describe(launch: Launch) -> str:
    variant, forms = launch.variant, list(zip(shapes.tensors_of(launch.kernel), launch.variant.forms, strict=True))
    kinds: dict[str, list[str]] = {}
    for tensor, form in forms:
        kind = "aligned" if form.aligned else "contiguous" if form.contiguous else "strided"
        kinds.setdefault(kind if tensor.storage == "buffer" else "image", []).append(tensor.name)
    parts = [f"{kind} {', '.join(names)}" for kind, names in kinds.items()]
    return "; ".join([*parts, f"{32 if variant.compact else 64}-bit indices", *["checked"] * variant.checked])


def reasons(session: Session, launch: Launch) -> Iterator[str]:
    kernel, target, tensors = launch.kernel, session.target, shapes.tensors_of(launch.kernel)
    ideal = Variant(tuple(_IDEAL if x.storage == "buffer" else TensorForm() for x in tensors), compact=True)

    def lowered(variant: Variant) -> Program:
        return session.lower(kernel, target, kernel._useful(variant, target))

    if (best := lowered(ideal)).source == launch.program.source:
        return
    trials = {}
    for at, tensor in enumerate(tensors):
        layout = launch.layouts[tensor.name]
        form = layout.normalised().form()
        for fact, words in _LACKS.items():
            # Alignment implies contiguity, and only three axes or more can be joined.
            is_moot = (fact == "aligned" and not form.contiguous) or (fact == "joined" and len(layout.shape) < 3)
            if tensor.storage == "buffer" and not getattr(form, fact) and not is_moot:
                lacking = _IDEAL._replace(**{fact: False} | {"aligned": fact not in ("contiguous", "aligned")})
                reason = f"{tensor.name!r} {words} (shape {layout.shape}, strides of {layout.byte_strides} bytes)"
                reason += "; a CPU gains little from alignment" * (fact == "aligned" and target.kind == "cpu")
                trials[reason] = ideal._replace(forms=(*ideal.forms[:at], lacking, *ideal.forms[at + 1 :]))
    if not launch.variant.compact:
        trials[f"an extent, a stride or the launch size is over {COMPACT_LIMIT:,}"] = ideal._replace(compact=False)
    if launch.variant.checked:
        trials["it is a checked build"] = ideal._replace(checked=True)
    for reason, variant in trials.items():
        if (program := lowered(variant)).source != best.source:
            lost = ", ".join(sorted(best.paths - program.paths))
            yield f"{reason}, which rules out {lost}" if lost else reason

"""A kernel to its manifest's record, and back."""

from collections.abc import Callable
from dataclasses import replace

from ckw_py import dtypes
from ckw_py.export import formulas, manifest
from ckw_py.export.builds import ANY_STRIDES, Build, StoredKernel, choose_builds
from ckw_py.export.formulas import TYPES, type_name
from ckw_py.export.manifest import Record
from ckw_py.export.stored_plans import StoredPlans
from ckw_py.ir.build import TRUE, conjuncts
from ckw_py.ir.evaluate import describe
from ckw_py.ir.expr import Param
from ckw_py.ir.variant import TensorForm, Variant
from ckw_py.kernel import Kernel, KernelPlan, Launches
from ckw_py.launching.shapes import tensors_of
from ckw_py.signature import Argument, Launch, Requirement, ScalarArgument, TensorArgument
from ckw_py.targets.target import Target


def store(kernel: Kernel, target: Target, name: str) -> tuple[Record, dict[str, Build]]:
    """With the build that each .cl file holds."""
    files: dict[Build, str] = {}

    def file_of(build: Build) -> str:
        return files.setdefault(build._replace(assumes=Variant()), f"{name}.{len(files)}.cl")

    *plans, last = kernel._plans(target)
    # What the last plan cannot take is refused, so every other call finds a plan.
    limits = [Requirement(x, f"this export needs {describe(x)}") for x in conjuncts(last.condition) if x != TRUE]
    extents = [extent for tensor in tensors_of(kernel) for extent in tensor.shape]
    record = {
        "kind": "kernel",
        "name": kernel.name,
        "c_name": name,
        "target": target.name,
        "dims": list(dict.fromkeys(each.name for each in extents if isinstance(each, Param) and each.kind == "dim")),
        "arguments": [_store_argument(each) for each in kernel.arguments],
        "preconditions": [
            {"condition": formulas.store(each.condition), "message": each.message}
            for each in (*kernel.requirements, *limits)
        ],
    }
    record |= _shortened([_store_plan(each, target, file_of) for each in (*plans, last._replace(condition=TRUE))])
    return record, {file: build for build, file in files.items()}


def _shortened(plans: list[Record]) -> Record:
    """One launch alone is written with the keys that manifests have always had."""
    first, *others = (launch for plan in plans for launch in plan["launches"])
    if others or plans[0]["temporaries"]:
        return {"plans": plans}
    return {"launch": {"items": first["items"], "group": first["group"]}, "variants": first["variants"]}


def _plans_in(record: Record) -> list[Record]:
    if "plans" in record:
        return list(record["plans"])
    launch = {"arguments": [x["name"] for x in record["arguments"]], **record["launch"], "variants": record["variants"]}
    return [{"condition": formulas.store(TRUE), "aligned": [], "temporaries": [], "launches": [launch]}]


def _store_plan(plan: KernelPlan, target: Target, file_of: Callable[[Build], str]) -> Record:
    return {
        "condition": formulas.store(plan.condition),
        "aligned": sorted(plan.aligned),
        "temporaries": [
            {"name": each.name, "type": type_name(each.dtype), "shape": list(map(formulas.store, each.shape))}
            for each in plan.launches.temporaries
        ],
        "launches": [
            {
                "arguments": [each.name for each in kernel.arguments],
                "items": [formulas.store(count) for count in kernel.launch.items],
                "group": list(kernel.launch.group) if kernel.launch.group else None,
                "variants": [
                    {"assumes": _store_assumptions(build.assumes, tensors_of(kernel))}
                    | manifest.store_program(build, file_of(build))
                    for build in choose_builds(kernel, target, plan.usually_aligned)
                ],
            }
            for kernel in plan.launches.kernels
        ],
    }


def _store_argument(argument: Argument) -> Record:
    record = {"name": argument.name, "type": type_name(argument.dtype)}
    if isinstance(argument, ScalarArgument):
        return record | {"kind": "scalar"}
    return record | {
        "kind": argument.storage,
        "access": argument.access,
        "shape": [formulas.store(extent) for extent in argument.shape],
        "init": None if argument.init is None else formulas.store_number(argument.dtype, argument.init),
    }


def _store_assumptions(variant: Variant, tensors: list[TensorArgument]) -> Record:
    flags = [[flag for flag, holds in form._asdict().items() if holds] for form in variant.forms]
    return {"compact": variant.compact, "tensors": {each.name: own for each, own in zip(tensors, flags, strict=True)}}


def numbers_of(record: Record) -> dict[str, Param]:
    """The dims and scalars."""
    numbers = {name: Param(dtypes.i64, 1, None, "dim", name) for name in record["dims"]}
    for each in record["arguments"]:
        if each["kind"] == "scalar":
            numbers[each["name"]] = Param(dtypes.compute_type(TYPES[each["type"]]), 1, None, "scalar", each["name"])
    return numbers


def restore(record: Record, build_of: Callable[[Record], Build]) -> StoredPlans:
    """`build_of` gives the build for a variant's record."""
    numbers = numbers_of(record)
    signature = Kernel(
        name=record["name"],
        arguments=tuple(_restore_argument(each, numbers) for each in record["arguments"]),
        launch=Launch((), None),
        requirements=tuple(
            Requirement(formulas.load(each["condition"], numbers), each["message"]) for each in record["preconditions"]
        ),
        target=None,
        body=(),
        names=(),
        tiles=(),
    )
    blank = StoredKernel(**vars(signature), builds=(), exported_for=record["target"])
    plans = tuple(_restore_plan(each, blank, numbers, build_of) for each in _plans_in(record))
    if not plans or plans[-1].condition != TRUE or plans[-1].aligned:
        raise ValueError("the last plan must take every call")
    return StoredPlans(**vars(signature), plans=plans, exported_for=record["target"])


def _restore_plan(
    record: Record, blank: StoredKernel, numbers: dict[str, Param], build_of: Callable[[Record], Build]
) -> KernelPlan:
    """`blank` has all that the export's launches share, and all of its arguments."""
    temporaries = tuple(
        TensorArgument(x["name"], TYPES[x["type"]], tuple(formulas.load(n, numbers) for n in x["shape"]), "inout")
        for x in record["temporaries"]
    )
    declared, kernels = {each.name: each for each in (*blank.arguments, *temporaries)}, []
    if not record["launches"]:
        raise ValueError("a plan must have a launch")
    for launch in record["launches"]:
        arguments = tuple(declared[name] for name in launch["arguments"])
        tensors = [each for each in arguments if isinstance(each, TensorArgument)]
        # An output is filled only once.
        declared |= {each.name: replace(each, init=None) for each in tensors}
        builds = tuple(
            build_of(each)._replace(assumes=_restore_assumptions(each["assumes"], [x.name for x in tensors]))
            for each in launch["variants"]
        )
        if not builds or builds[-1].assumes != Variant((ANY_STRIDES,) * len(tensors)):
            raise ValueError("the last variant must assume nothing")
        items = tuple(formulas.load(count, numbers) for count in launch["items"])
        group = None if launch["group"] is None else tuple(map(int, launch["group"]))
        kernels.append(replace(blank, arguments=arguments, launch=Launch(items, group), builds=builds))
    condition = formulas.load(record["condition"], numbers)
    return KernelPlan(Launches(tuple(kernels), temporaries), condition, frozenset(record["aligned"]))


def _restore_argument(record: Record, numbers: dict[str, Param]) -> Argument:
    dtype = TYPES[record["type"]]
    if record["kind"] == "scalar":
        return ScalarArgument(record["name"], dtype)
    if record["kind"] not in ("buffer", "image2d") or record["access"] not in ("input", "output", "inout"):
        raise ValueError(f"{record['name']!r} has an unknown kind or access")
    shape = tuple(formulas.load(extent, numbers) for extent in record["shape"])
    init = None if record["init"] is None else formulas.load_number(dtype, record["init"])
    return TensorArgument(record["name"], dtype, shape, record["access"], record["kind"], init)


def _restore_assumptions(record: Record, tensors: list[str]) -> Variant:
    forms: list[TensorForm] = [ANY_STRIDES._replace(**dict.fromkeys(record["tensors"][name], True)) for name in tensors]
    return Variant(tuple(forms), bool(record["compact"]))

"""From recorded statements to a program for one target and variant."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from math import prod

from ckw_py import dtypes
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Const, Expr, Facts, Op, Param
from ckw_py.ir.passes.hoist import hoist_barriers, may_skip_barrier
from ckw_py.ir.passes.overlap import overlap_loads
from ckw_py.ir.passes.peel import peel
from ckw_py.ir.passes.pipeline import Pipeliner
from ckw_py.ir.passes.private import private_bytes
from ckw_py.ir.passes.prune import prune
from ckw_py.ir.passes.rewrite import Rewriter
from ckw_py.ir.statements import Barrier, Block, Call, Check, If, Line, Product, Stage, flatten, is_raw
from ckw_py.ir.variant import ALIGNMENT_BYTES, COMPACT_LIMIT, TensorForm, Variant
from ckw_py.opencl.interface import ALL_SLOTS, FAULTS, POOL, SCRATCH, Interface, local_bytes
from ckw_py.opencl.names import Names
from ckw_py.opencl.preamble import Preamble
from ckw_py.opencl.program import EXACT_DIVISION, EXTENSIONS, Leg, Parameter, Program
from ckw_py.opencl.statements import Statements
from ckw_py.signature import Argument, Launch, Requirement, TensorArgument
from ckw_py.targets.capabilities import Capabilities
from ckw_py.targets.target import Target

_FIRST_NEW_ID = 2**40  # above any that a recording uses
# Whether the kernel has been warp-specialised. It is the one feature that no target has by itself.
_PRODUCER = build.feature("producer")
_NEED_PRAGMAS = "fp64", "int64_atomics", "fp16"


def lower_kernel(
    name: str,
    arguments: Sequence[Argument],
    launch: Launch,
    requirements: Sequence[Requirement],
    body: Block,
    symbol_names: Mapping[int, str],
    target: Target,
    variant: Variant,
    withheld: tuple[str, ...],
) -> Program:
    """`withheld` features are taken to be absent."""
    tensors = {each.name: each for each in arguments if isinstance(each, TensorArgument)}
    forms = dict(zip(tensors, variant.forms or [TensorForm()] * len(tensors), strict=True))
    recorded = list(flatten(body))
    has_raw = any(map(is_raw, recorded))

    @cache
    def resolve(param: Param) -> Expr:
        if param.kind == "feature" and param.name in withheld:
            return build.FALSE
        if build.shuffled_lanes(param):
            return _can_shuffle(param, target.capabilities, prod(launch.group or ()), has_raw)
        return _specialise(_bounded(param, requirements), tensors, forms, target, variant)

    ids, split, capabilities = count(_FIRST_NEW_ID), None, target.capabilities
    # Without asynchronous copies, nothing is gained by running more than one step ahead.
    most_slots = ALL_SLOTS if capabilities.async_copies else 2
    dropped = [kind for kind, kept in ((Check, variant.checked), (Line, not target.vector_swizzles)) if not kept]
    if any(type(statement) is Stage for statement in recorded):
        if resolve(build.feature("bulk_copy")) == build.TRUE:
            inputs = {name for name, tensor in tensors.items() if tensor.access == "input"}
            rewriter = Rewriter(ids, lambda x: build.TRUE if x == _PRODUCER else resolve(x), symbol_names, dropped)
            split = capabilities.specialise(rewriter.block(body), launch.group or (), inputs, ids)
        resolved = Rewriter(ids, resolve, symbol_names, dropped)
        body = split.body if split else Pipeliner(ids, most_slots, resolved.block(body)).run()
    rewriter = Rewriter(ids, resolve, symbol_names, [*dropped, Product])
    body = rewriter.block(peel(_without_maps(body), on_cpu=target.kind == "cpu"))
    if not target.cuda_arch and may_skip_barrier(body):
        body = _fit_for_pocl(body, target, ids)
    body, uses = prune(body)
    if target.kind == "gpu" and not target._has_few_registers:
        body = overlap_loads(body, most_bytes=target.registers)  # A quarter of them.

    preludes = dict.fromkeys(each.text[0] for each in recorded if is_raw(each) and each.name == "prelude")
    shuffles = any(type(each) is Call and each.name == "shuffle_xor" for each in flatten(body))
    names, preamble = (
        Names(" ".join(preludes)),
        Preamble(target, launch.group if shuffles and not capabilities.fixed_sub_groups else None),
    )
    entry = names.claim(name)
    shares_writes = has_raw or any(type(each) is Barrier and "global" in each.text for each in recorded)
    interface = Interface(arguments, forms, names, shares_writes)
    code = Statements(target, interface, preamble, names, uses, variant.checked)
    code.block(body)

    parameters, declarations = interface.parameters(), interface.declarations()
    if code.check_sites:
        parameters.append(Parameter("faults", FAULTS, dtypes.i64))
        declarations.append(f"__global long *{FAULTS}")
    needs = preamble.needs | {"images" for each in parameters if each.kind == "image"}
    arrays = interface.local_arrays | interface.private_arrays
    if dtypes.f64 in [each.dtype for each in parameters] + [each.dtype for each in arrays]:
        needs.add("fp64")
    if split:
        parameters.append(Parameter("scratch", SCRATCH, dtypes.u8))
        declarations.append(f"__global uchar *{SCRATCH}")
    size = (prod(launch.group or ()) + split.extra_items,) if split else launch.group
    group = f"__attribute__((reqd_work_group_size{(*size, 1, 1)[:3]})) " if size else ""
    local_size = local_bytes(list(interface.local_arrays), most_slots)
    twice = capabilities.second_build(entry, preamble.intrinsics, local_size)
    pragmas = [f"#pragma OPENCL EXTENSION {EXTENSIONS[need][0]} : enable" for need in _NEED_PRAGMAS if need in needs]
    opening = (
        [*twice.opening, *interface.opening(most_slots, twice.pool)] if twice else interface.opening(most_slots, None)
    )
    function = [
        f"__kernel {group}void {twice.first_entry if twice else entry}("
        + ",".join(f"\n    {line}" for line in declarations)
        + ")",
        "{",
        *(f"    {line}" for line in (*opening, *preamble.opening())),
        *code.listing.lines(),
        "}",
    ]
    # Fusing a * b + c unasked would make results differ from NumPy's, and between devices.
    sections = ["\n".join([*pragmas, "#pragma OPENCL FP_CONTRACT OFF"])]
    sections += [*preamble.written_out("\n".join(function)), *preamble.definitions.values(), *preludes]
    paths, leg = capabilities.paths(preamble.intrinsics), None
    # Raw code may ask for the launch's size.
    if capabilities.relays and not (has_raw or paths or twice or code.check_sites or "images" in needs):
        lines = [*(f"    {line}" for line in interface.opening(most_slots, POOL)), *code.listing.lines()]
        helpers = (sections[0], sections[0]), *preamble.definitions.items()
        leg = Leg(helpers, interface.leg_parameters(), local_size, "\n".join(lines))
    return Program(
        entry=entry,
        source="\n\n".join([*sections, "\n".join(function)]) + "\n",
        options=(
            *_language_option(needs),
            # Clang warns, on the process's stderr, of each vector that is wider than the CPU's registers.
            *["-w"] * (target.kind == "cpu"),
            *[EXACT_DIVISION] * target.exact_division,
        ),
        parameters=tuple(parameters),
        local_memory_bytes=local_size,
        needs=frozenset(needs),
        check_sites=tuple(code.check_sites),
        has_barriers=any(type(each) is Barrier or is_raw(each) for each in flatten(body)),
        private_bytes=private_bytes(body, uses, interface.private_arrays, prod(size or ()))
        if target.kind == "cpu"
        else 0,
        paths=paths,
        extra_items=split.extra_items if split else 0,
        scratch_bytes_per_group=split.scratch_bytes_per_group if split else 0,
        second_build=twice.edits if twice else (),
        leg=leg,
    )


def _fit_for_pocl(body: Block, target: Target, ids: Iterator[int]) -> Block:
    """Code for a GPU may be exported to PoCL too. It holds both ways, and the preprocessor picks."""
    hoisted = hoist_barriers(body, ids)
    return hoisted if target.kind == "cpu" else (If(build.ON_POCL, hoisted, Rewriter(ids).block(body)),)


def _language_option(needs: set[str]) -> list[str]:
    if needs & {"sub_group_shuffles", "integer_dot_product"}:
        return ["-cl-std=CL3.0"]
    # PoCL 7 hides its image functions when 1.2 is named.
    return [] if "images" in needs else ["-cl-std=CL1.2"]


def _can_shuffle(feature: Param, capabilities: Capabilities, group_size: int, has_raw: bool) -> Expr:
    """A constant, or the feature itself if only the running kernel can tell."""
    lanes = build.shuffled_lanes(feature)
    if lanes == 1 or lanes > capabilities.shuffle_lanes:
        return build.const(dtypes.bool_, lanes == 1)
    if capabilities.fixed_sub_groups:
        return build.const(dtypes.bool_, group_size % capabilities.shuffle_lanes == 0)
    # Raw code may call get_local_id, which would not agree with numbers that come from sub-groups.
    return build.FALSE if has_raw else feature


def _without_maps(body: Block) -> Block:
    """Tensor maps that no producer has taken over are of no use."""
    return tuple(each for each in body if not (type(each) is Call and each.name == "tensor_map"))


def _bounded(param: Param, requirements: Sequence[Requirement]) -> Param:
    """A dim with the constant bounds that are required of it, which may decide guards."""
    if param.kind != "dim":
        return param
    known = facts.of(param)
    for term in (term for each in requirements for term in build.conjuncts(each.condition)):
        if type(term) is Op and term.name in ("less", "less_equal"):
            (left, right), gap = term.args, int(term.name == "less")
            if left == param and type(right) is Const:
                known = known._replace(high=min(known.high, int(right.value) - gap))
            elif right == param and type(left) is Const:
                known = known._replace(low=max(known.low, int(left.value) + gap))
    return replace(param, facts=known) if known.low <= known.high else param


def _specialise(
    param: Param, tensors: dict[str, TensorArgument], forms: dict[str, TensorForm], target: Target, variant: Variant
) -> Expr:
    """`param` with all that the target and the variant say about it."""
    if param.kind == "feature":
        if param.name == "integer_dot_product":
            return build.const(dtypes.bool_, target.integer_dot_product)
        if param.name == "cpu":
            return build.const(dtypes.bool_, target.kind == "cpu")
        if param.name == "avx":
            return build.const(dtypes.bool_, target._may_have_avx)
        usable = param.name != "bulk_copy" or variant.compact  # Bulk copies take coordinates of 32 bits.
        return build.const(dtypes.bool_, usable and param.name in target.capabilities.features)
    if param.kind in TensorForm._fields:
        return build.const(dtypes.bool_, getattr(forms[param.name], param.kind))
    if param.kind in ("scalar", "offset"):
        return param
    low, high, multiple, _ = facts.of(param)
    if param.kind == "stride":
        tensor, form = tensors[param.name], forms[param.name]
        if param.axis == len(tensor.shape) - 1 and form.contiguous:
            return build.index(1)
        multiple = ALIGNMENT_BYTES // tensor.dtype.itemsize if form.aligned else 1
    if variant.compact:
        # Rounding up to whole groups takes work-item ids a little past the limit.
        limit = COMPACT_LIMIT + (2**20 if param.kind == "global_id" else 0)
        low, high = max(low, -limit), min(high, limit)
    return replace(param, facts=Facts(low, high, multiple))

"""The variants of a kernel that an export holds, and the kernel that they make when they are loaded."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations
from typing import NamedTuple

from ckw_py.errors import ArgumentError, LimitError
from ckw_py.ir.variant import TensorForm, Variant
from ckw_py.kernel import Kernel, lower
from ckw_py.launching import limits, shapes
from ckw_py.opencl.program import EXACT_DIVISION, Program
from ckw_py.signature import TensorArgument
from ckw_py.targets.nvidia import cuda
from ckw_py.targets.target import Target

ANY_STRIDES = TensorForm(contiguous=False)
# Up to this many matrices, a GPU gets a variant for each choice of which are aligned.
_MOST_MIXED = 3


class Build(NamedTuple):
    program: Program
    # The least and the greatest NVIDIA compute capability that run it; None if it is plain OpenCL.
    cuda_archs: tuple[int, int] | None
    # Each flag that is set has to hold for a launch.
    assumes: Variant = Variant()
    # Code for CPUs uses Clang's extensions, and does not avoid the faults of GPU drivers.
    cpu_only: bool = False

    @staticmethod
    def of(kernel: Kernel, target: Target, variant: Variant) -> "Build":
        program = lower(kernel, target, variant)
        limits.check_program(kernel, program, target)
        # Even with no PTX in it, code for NVIDIA may leave out what avoids another driver's fault.
        plain = replace(target, cuda_arch=0)
        if not target.cuda_arch or (not program.paths and program == lower(kernel, plain, variant)):
            return Build(program, None, variant, cpu_only=target.kind == "cpu")
        return Build(program, cuda.archs_that_run(target.cuda_arch, program.paths, bool(program.second_build)), variant)

    def serves(self, variant: Variant) -> bool:
        forms = variant.forms or [TensorForm()] * len(self.assumes.forms)
        flags = [pair for both in zip(self.assumes.forms, forms, strict=True) for pair in zip(*both, strict=True)]
        return all(holds or not assumed for assumed, holds in [*flags, (self.assumes.compact, variant.compact)])


def choose_builds(kernel: Kernel, target: Target, usually_aligned: frozenset[str] | None) -> list[Build]:
    """Fastest first. The last assumes nothing. `usually_aligned` is as in KernelPlan."""

    @cache
    def build(variant: Variant) -> Build:
        return Build.of(kernel, target, variant)

    # Assumptions that the fastest code makes no use of are dropped from all, so that more launches qualify.
    variants = list(_variants(kernel, target, usually_aligned))
    for at, form in enumerate(variants[0].forms):
        for flag in ("joined", "forward", "whole_chunks", "aligned"):
            if getattr(form, flag) and build(_without(variants[0], at, flag)).program == build(variants[0]).program:
                variants = [_without(each, at, flag) for each in variants]

    builds: list[Build] = []
    for variant in variants:
        if not any(each.serves(variant) for each in builds):
            new = build(variant)
            if builds and builds[-1].program == new.program and new.serves(builds[-1].assumes):
                builds.pop()
            builds.append(new)
    return [each for build in builds for each in (build, *_without_tma(kernel, target, build))]


def _without_tma(kernel: Kernel, target: Target, build: Build) -> list[Build]:
    """What stands in for `build` on a driver that is too old for it."""
    return [Build.of(kernel, replace(target, tma=False), build.assumes)] if "tma" in build.program.paths else []


def _without(variant: Variant, tensor: int, flag: str) -> Variant:
    forms = list(variant.forms)
    forms[tensor] = forms[tensor]._replace(**{flag: False})
    return variant._replace(forms=tuple(forms))


def _variants(kernel: Kernel, target: Target, usually_aligned: frozenset[str] | None) -> Iterator[Variant]:
    tensors, bulk = shapes.tensors_of(kernel), target.capabilities.bulk_copies
    buffers = [each for each in tensors if each.storage == "buffer"]
    if usually_aligned is None:
        choices = [({each.name for each in buffers} - set(names), bulk) for names in _unaligned(buffers, target)]
    else:
        # Rows that are padded or broadcast are aligned too, but not all bulk copies take them.
        choices = [(set(usually_aligned), bulk), (set(usually_aligned), False)]
    for names, copied in choices:
        forms = []
        for each in tensors:
            aligned = each in buffers and each.name in names
            forms.append(TensorForm(True, aligned, each in buffers and len(each.shape) > 2, *[aligned and copied] * 2))
        yield Variant(tuple(forms), compact=True)
    yield Variant((TensorForm(),) * len(tensors))
    yield Variant((ANY_STRIDES,) * len(tensors))


def _unaligned(buffers: list[TensorArgument], target: Target) -> list[tuple[str, ...]]:
    """The sets of unaligned tensors that are worth a variant, from none to all."""
    matrices = [each.name for each in buffers if len(each.shape) > 1]
    mixed: list[tuple[str, ...]] = []
    # A CPU gains little from alignment. On a GPU, an odd width often leaves just some of the tensors unaligned.
    if target.kind == "gpu" and len(matrices) <= _MOST_MIXED:
        mixed += [names for count in range(1, len(matrices)) for names in combinations(matrices, count)]
    elif target.kind == "gpu":
        mixed.append(tuple(each.name for each in buffers if each.access != "input"))
    return [(), *mixed, tuple(each.name for each in buffers)]


@dataclass(frozen=True, eq=False, repr=False)
class StoredKernel(Kernel):
    """It has no statements, only the programs that were exported."""

    builds: tuple[Build, ...]
    exported_for: str

    @cached_property
    def source(self) -> str:
        return next(each for each in self.builds if each.serves(Variant())).program.source

    def _useful(self, variant: Variant, target: Target) -> Variant:
        return variant

    def _lower(self, target: Target, variant: Variant) -> Program:
        if variant.checked:
            raise ArgumentError(f"{self.name} was loaded from an export, which holds no checked build")
        usable = (each for each in self.builds if target.tma or "tma" not in each.program.paths)
        program, archs, _, cpu_only = next(each for each in usable if each.serves(variant))
        if cpu_only and target.kind != "cpu":
            raise LimitError(
                f"{self.name} was exported for CPUs, and {target.name} is not one; export it for the target portable"
            )
        if archs and not archs[0] <= target.cuda_arch <= archs[1]:
            raise LimitError(f"{self.name} was exported for {self.exported_for}, whose PTX {target.name} cannot run")
        if EXACT_DIVISION in program.options and not target.exact_division:
            raise LimitError(f"{self.name} needs correctly rounded division, which {target.name} lacks")
        if target.exact_division and EXACT_DIVISION not in program.options:
            return replace(program, options=(*program.options, EXACT_DIVISION))
        return program

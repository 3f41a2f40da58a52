"""Plants mistakes in the samples and in small kernels, and counts those that `check` finds."""

import argparse
import runpy
from collections import Counter

import numpy as np

import ckw_py as ckw
from benchmarks.planted import kernels, mistakes
from benchmarks.samples import KERNELS, SAMPLES
from ckw_py.launching.allowed import names_in, shapes_at
from ckw_py.launching.shapes import tensors_of
from ckw_py.testing import CheckError, check, oclgrind

_SMALLER = {"softmax": ("softmax", {"lanes": 8, "per_lane": 2})}
# For the verdict that is independent of `check`: the sizes that the dims take in turn, and the element that each
# input's values lie around.
_SIZES = [(1, 1, 1, 1), (3, 37, 2, 5), (37, 3, 19, 2), (2, 5, 37, 3), (16, 32, 8, 4), (5, 201, 3, 2), (150, 2, 3, 9)]
_CENTRES = 0, -120, 3


def subjects():
    for name, (function, settings) in (KERNELS | _SMALLER).items():
        sample = runpy.run_path(str(SAMPLES / f"{name}.py"))
        yield name, sample[function], settings, sample["reference"]
    for name, reference in vars(kernels).items():
        if name.endswith("_reference"):
            family = name.removesuffix("_reference")
            yield family, getattr(kernels, family), {}, reference


def fails_check(kernel, reference):
    try:
        with oclgrind() as device:
            check(kernel, reference, device=device)
    except CheckError:
        return True
    return False


def is_wrong(kernel, reference):
    """Whether plain runs on other sizes and values give a wrong result, or a finding."""
    tensors, rng = tensors_of(kernel), np.random.default_rng(1)
    dims = names_in(*(extent for tensor in tensors for extent in tensor.shape))
    try:
        with oclgrind() as device:
            for number, sizes in enumerate(_SIZES):
                shapes = shapes_at(kernel, dict(zip(dims, sizes, strict=False)))
                centre = _CENTRES[number % len(_CENTRES)] if len(tensors) == 2 else 0
                given = {
                    each.name: _values(each.dtype.dtype, shapes.get(each.name, ()), centre, rng)
                    for each in kernel.arguments
                }
                (output,) = (each.name for each in tensors if each.access == "output")
                exact = [x.astype(np.float64) if x.dtype.kind == "f" else x for n, x in given.items() if n != output]
                got, expected = device.compile(kernel, checked=True)(**given), reference(*exact)
                tolerance = {"float16": 1e-2, "float32": 1e-3}.get(got.dtype.name, 0)
                if not np.allclose(got, expected, tolerance, tolerance * np.abs(expected).mean()):
                    return True
    except (CheckError, ckw.OutOfBoundsError):
        return True
    return False


def _values(dtype, shape, centre, rng):
    if dtype.kind == "u":
        return rng.integers(0, 256, shape).astype(dtype)
    return np.asarray((centre if shape else 0) + (1 if dtype.kind == "f" else 9) * rng.standard_normal(shape)).astype(
        dtype
    )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.planted", description=__doc__)
    parser.add_argument("kernels", nargs="*", help="all by default")
    chosen, counts = parser.parse_args().kernels, Counter()
    for name, function, settings, reference in subjects():
        if chosen and name not in chosen:
            continue
        counts["no mistake", "false alarm" if fails_check(function(**settings), reference) else "harmless"] += 1
        for mistake in mistakes.planted_in(function):
            try:
                kernel = mistake.function(**settings)
            except ckw.AuthorError:
                counts[mistake.kind, "refused"] += 1
                continue
            verdicts = fails_check(kernel, reference), is_wrong(kernel, reference)
            outcome = [["harmless", "missed"], ["false alarm", "found"]][verdicts[0]][verdicts[1]]
            counts[mistake.kind, outcome] += 1
            if outcome != "found":
                print(f"{outcome}: {name}, line {mistake.line}: {mistake.code}", flush=True)
    outcomes = "refused", "found", "missed", "harmless", "false alarm"
    print(f"\n| Mistake | {' | '.join(map(str.capitalize, outcomes))} |\n|{'---|' * (len(outcomes) + 1)}")
    for kind in sorted({kind for kind, _ in counts}):
        print(f"| {kind} | {' | '.join(str(counts[kind, each]) for each in outcomes)} |")
    found, missed = (sum(n for (_, outcome), n in counts.items() if outcome == each) for each in ("found", "missed"))
    print(f"\ncheck finds {found} of the {found + missed} that record and do harm: {found / (found + missed):.1%}")


main()

"""Every operation on every type's special values: on the device, folded, and as a formula on the host."""

import functools
import itertools

import ml_dtypes
import numpy as np
import pyopencl as cl
import pytest

import ckw_py as ckw
from ckw_py.ir.evaluate import evaluate, is_formula
from ckw_py.ir.expr import Const

from . import model
from .effort import IS_LONG
from .harness import types_of
from .model import MODEL_NAMES, REAL_NAMES, TYPES

OPERATORS = ("+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>", "<", "<=", ">", ">=", "==", "!=")
EXACT = [
    *(f"a {operator} b" for operator in OPERATORS),
    *("-a", "~a", "abs(a)", "ckw.maximum(a, b)", "ckw.minimum(a, b)", "ckw.clip(a, b, 7)"),
    *("ckw.where(a, a, b)", "ckw.where(a < b, b, a)", "np.logical_and(a, b)", "np.logical_or(a, b)"),
    *("np.logical_not(a)", "np.copysign(a, ckw.where(b == b, b, 1))"),
    *(f"ckw.{name}(a)" for name in ("floor", "ceil", "trunc", "round", "isnan", "isinf", "isfinite")),
    *("a // 4", "a % 4", "a // 7", "a % 7", "a // -1", "a % -2", "a // 0", "a << 3", "a >> 3", "a << 64", "a >> 64"),
    *("a + 1", "a - 1", "1 - a", "a * 1", "a * 0", "a + 0.0", "a - a", "a == a", "a < 300", "a >= -1", "a != 2**70"),
    *(f"a.astype({dtype}{option})" for dtype in TYPES for option in ("", ", saturate=True")),
]
EXACT_ON_INTEGERS = ["a ** b", "ckw.multiply_add(a, b, a)"]
INEXACT = ["a / b", "ckw.sqrt(a)"]
INEXACT_ON_FLOATS = [
    *(f"ckw.{name}(a)" for name in (*model.INEXACT_UNARY, "rsqrt", "erf") if name != "sqrt"),
    *(f"np.{name}(a)" for name in model.INEXACT_UFUNCS),
    *("a ** b", "a ** 2", "np.arctan2(a, b)", "np.hypot(a, b)"),
]
# Fused or fast forms promise nothing at the extremes.
LOOSE_ON_FLOATS = [
    *(f"ckw.fast_{name}(ckw.clip(ckw.where(a == a, a, 3), 2, 7))" for name in ("exp", "exp2", "log")),
    "ckw.fast_divide(3, ckw.clip(ckw.where(a == a, a, 3), 2, 7))",
    "ckw.multiply_add(ckw.clip(a, 0, 7), ckw.clip(b, 0, 7), 1)",
]
WIDTHS = (2, 4, 8, 16)


def cases_of(dtype):
    """Each text that has a meaning for `dtype`, with the error allowed in units of the last place."""
    cases = dict.fromkeys(EXACT, 0) | dict.fromkeys(INEXACT, 3)
    cases |= {f"ckw.where(a == a, a, b > b).view({each})": 0 for each in TYPES if each.itemsize == dtype.itemsize}
    if dtype.kind != "f":
        return cases | dict.fromkeys(EXACT_ON_INTEGERS, 0)
    # The halves call the functions of f32.
    if IS_LONG or dtype not in model.HALVES:
        cases |= dict.fromkeys(INEXACT_ON_FLOATS, 16) | dict.fromkeys(LOOSE_ON_FLOATS, 8192)
    return cases


def pairs_of(dtype):
    pairs = np.array(list(itertools.product(model.special_values(dtype), repeat=2)), dtype.dtype)
    return np.resize(pairs, (-(-len(pairs) // 16) * 16, 2)).T.copy()


@functools.cache
def modelled(dtype):
    results = {}
    with np.errstate(all="ignore"):
        a, b = (model.Tile(each, dtype) for each in pairs_of(dtype))
        for text in cases_of(dtype):
            try:
                results[text] = eval(text, MODEL_NAMES, {"a": a, "b": b})
            except model.Refused:
                results[text] = None
    return results


def meaningful(dtype):
    return {text: result for text, result in modelled(dtype).items() if result is not None}


def computed(device, dtype, width):
    """The device's results by text, in two rows: from scalars, and from vectors."""
    pairs, wanted = pairs_of(dtype), meaningful(dtype)
    count = pairs.shape[1]
    texts = {kind: [text for text in wanted if wanted[text].dtype is kind] for kind in types_of(device)}
    w = ckw.KernelWriter(f"table_{dtype}")
    source = w.input("pairs", dtype, pairs.shape)
    outputs = {kind: w.output(f"as_{kind}", kind, (len(texts[kind]), 2, count)) for kind in texts if texts[kind]}
    w.launch(count)

    def record(row, lanes, x):
        operands = {name: source.sampler(lanes).load((at, x)) for at, name in enumerate("ab")}
        for kind, output in outputs.items():
            for at, text in enumerate(texts[kind]):
                result = eval(text, REAL_NAMES, operands)
                assert result.dtype is kind, text
                output.sampler(lanes).store((at, row, x), result)

    record(0, 1, w.global_id())
    with w.when(w.global_id() < count // width):
        record(1, width, w.global_id() % (count // width) * width)
    arrays = device.compile(w.finish())(pairs=pairs)
    return {
        text: rows
        for kind, array in zip(outputs, arrays, strict=True)
        for text, rows in zip(texts[kind], array, strict=True)
    }


def usual_width(dtype):
    return WIDTHS[TYPES.index(dtype) % len(WIDTHS)]


def complaints(text, pairs, found, wanted, ulps=0):
    wrong = model.differing(found, wanted)
    if ulps:
        limits = ml_dtypes.finfo(found.dtype)
        ulps = ulps if found.itemsize > 2 else 1
        slack = {"rtol": ulps * float(limits.eps), "atol": ulps * float(limits.smallest_subnormal)}
        with np.errstate(all="ignore"):
            wrong &= ~np.isclose(np.float64(found), np.float64(wanted), **slack)
    return [
        f"{text} with a, b = {pairs[:, at].tolist()} gives {found[at]}, not {wanted[at]}"
        for at in np.flatnonzero(wrong)[:3]
    ]


@pytest.mark.parametrize(
    ("dtype", "width"),
    [(dtype, width) for dtype in TYPES for width in (WIDTHS if IS_LONG else [usual_width(dtype)])],
    ids=str,
)
def test_the_device_agrees_with_numpy(device, dtype, width):
    found, pairs, cases, wrong = computed(device, dtype, width), pairs_of(dtype), cases_of(dtype), []
    may_flush = not device.queue.device.single_fp_config & cl.device_fp_config.DENORM
    for text, result in meaningful(dtype).items():
        if result.dtype not in types_of(device):
            continue
        with np.errstate(all="ignore"):
            wanted = result.stored()
        ulps = 0 if text in INEXACT and device.target.exact_division else cases[text]
        for form, row in zip(("scalar", "vector"), found[text], strict=True):
            if ulps and row.dtype == np.float32 and may_flush:
                row = np.where((row == 0) & (np.abs(wanted) < np.finfo(np.float32).smallest_normal), wanted, row)
            wrong += complaints(f"{form} {text}", pairs, row, wanted, ulps)
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_folding_and_host_formulas_agree_with_numpy(dtype):
    w = ckw.KernelWriter("formulas")
    scalars = {name: w.scalar(name, dtype) for name in "ab"}
    pairs, wrong, formulas = pairs_of(dtype), [], 0
    numbers = [dict(zip("ab", pair, strict=True)) for pair in pairs.T.tolist()]
    constants = [{name: w.constant(number, dtype) for name, number in pair.items()} for pair in numbers]
    for text, result in meaningful(dtype).items():
        code = compile(text, text, "eval")
        (formula,) = eval(code, REAL_NAMES, scalars)._value.vectors()
        if not is_formula(formula):
            continue
        formulas += 1
        # The diagonal holds every value once.
        chosen = np.arange(0, len(numbers), 1 if "b" in code.co_names else len(model.special_values(dtype)) + 1)
        found = np.array([evaluate(formula, numbers[at]) for at in chosen], result.array.dtype)
        wrong += complaints(f"formula {text}", pairs[:, chosen], found, result.array[chosen])

        chosen = chosen[:: 1 if IS_LONG else len(chosen) // 12 + 1]
        folded = [eval(code, REAL_NAMES, constants[at])._value.vectors()[0] for at in chosen]
        assert all(type(each) is Const for each in folded), text
        found = np.array([each.value for each in folded], result.array.dtype)
        wrong += complaints(f"folded {text}", pairs[:, chosen], found, result.array[chosen])
    assert formulas > 50
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_what_numpy_refuses_is_refused(dtype):
    w = ckw.KernelWriter("refusals")
    scalars = {name: w.scalar(name, dtype) for name in "ab"}
    refused = modelled(dtype).keys() - meaningful(dtype).keys()
    assert refused
    for text in refused:
        with pytest.raises(ckw.AuthorError):
            eval(text, REAL_NAMES, scalars)


def test_literals_and_scalar_arguments_keep_every_bit(device):
    w = ckw.KernelWriter("literals")
    w.launch(1)
    values = {dtype: model.special_values(dtype) for dtype in types_of(device)}
    for dtype, array in values.items():
        output = w.output(f"as_{dtype}", dtype, (2, len(array) + 1))
        output.sampler(len(array)).store((0, 0), w.constant(array))
        for at, number in enumerate(array.tolist()):
            output.sampler().store((1, at), number)
        output.sampler((2, 1)).store((0, len(array)), w.scalar(f"given_{dtype}", dtype))
    outputs = device.compile(w.finish())(**{f"given_{dtype}": array[-1].item() for dtype, array in values.items()})
    for output, array in zip(outputs, values.values(), strict=True):
        assert output.tobytes() == 2 * np.concatenate([array, array[-1:]]).tobytes(), array.dtype

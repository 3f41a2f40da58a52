"""What the tests of the memory-bound operators share."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

import ckw_py as ckw
from ckw_py.ops import calling
from ckw_py.runtime.kept import Kept

H100 = ckw.Target.named("h100")
TOLERANCE = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 4e-6, "float64": 1e-13}


def normal(shape, dtype=np.float32, seed=0):
    values = np.random.default_rng(seed).standard_normal(shape)
    return np.asarray(values if np.dtype(dtype).kind in "fV" else (40 * values).astype(np.int64)).astype(dtype)


def assert_close(result, exact, dtype, slack=1):
    assert (result.dtype, result.shape) == (np.dtype(dtype), np.shape(exact))
    if tolerance := slack * TOLERANCE.get(result.dtype.name, 0):
        scale = np.median(np.abs(exact[np.isfinite(exact)])) if np.isfinite(exact).any() else 0
        np.testing.assert_allclose(result.astype(np.float64), exact, rtol=tolerance, atol=tolerance * scale)
    else:
        np.testing.assert_array_equal(result, exact)


@contextmanager
def planned_for(target):
    """Operators plan for `target`, whichever device runs them; None leaves them alone. Yields the plans."""
    plans = []

    def compiled(device, kind, signature, settings):
        arrays = {each[0]: calling.describe(*each) for each in signature}
        plans.append(kind(*settings).plan(target or device.target, arrays))
        return device.compile(plans[-1], checked=True, fits=target)

    with mock.patch.object(calling, "_compiled", compiled), mock.patch.object(calling, "_repeats", Kept(1)):
        yield plans


def kernels_of(plans):
    return {step.kernel for plan in plans for step in plan.steps}

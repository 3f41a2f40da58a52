"""Input past a limit is refused, and huge windows cost only the pixels that they meet."""

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import ops
from ckw_py.library import limits
from tests.ops.memory_bound import planned_for

X = np.ones((1, 1, 1, 1), np.float32)
TOO_MUCH = {
    "elementwise": lambda: ops.elementwise(lambda *tiles: sum(tiles), *[X] * 500),
    "epilogue": lambda: ops.matmul(X, X, epilogue=lambda *tiles: sum(tiles), operands=[X] * 17),
    "concat": lambda: ops.concat([X] * (limits.CONCAT_ARRAYS + 1)),
    "phases": lambda: ops.conv_transpose2d(X, np.ones((1, 100, 100, 1), np.float32), stride=100),
    "window": lambda: ops.max_pool2d(X, 2**29 + 1, padding=2**28),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_a_refusal_names_the_limit(name):
    with pytest.raises(ckw.LimitError, match=r"limit of \d+"):
        TOO_MUCH[name]()


def test_a_gpu_has_the_same_limit_of_phases():
    with planned_for(ckw.Target.named("portable")), pytest.raises(ckw.LimitError, match=r"limit of \d+"):
        TOO_MUCH["phases"]()


def test_a_window_far_larger_than_its_input(device):
    assert ops.max_pool2d(3 * X, 100_001, padding=50_000, device=device) == 3
    assert ops.avg_pool2d(3 * X, 100_001, padding=50_000, device=device) == 3


@pytest.mark.parametrize("call", [lambda a, b: ops.concat([a, b]), ops.matmul, lambda a, b: ops.matmul(a, a, bias=b)])
def test_types_that_no_type_holds_are_refused(call):
    with pytest.raises(ckw.ArgumentError, match=r"u64.*i64"):
        call(np.ones(2, np.uint64), np.ones(2, np.int64))

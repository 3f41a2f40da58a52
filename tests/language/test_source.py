"""What the generated source looks like, and what it takes to get it."""

import dataclasses
import inspect
import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py.ir import build as ir
from ckw_py.ir.variant import TensorForm, Variant
from ckw_py.kernel import lower

from .harness import Runner, numbered


def matmul(shape=("M", "K", "N")):
    m, k, n = shape
    w = ckw.KernelWriter("matmul")
    a = w.input("a", ckw.f32, (m, k)).sampler((2, 4))
    b = w.input("b", ckw.f32, (k, n)).sampler((4, 4))
    c = w.output("c", ckw.f32, (m, n)).sampler((2, 4))
    row, column = w.grid(c)
    running_sum = w.var(0, like=c)
    for depth in w.range(0, a.tensor.shape[1], 4):
        running_sum.mma(a.load((row, depth)), b.load((depth, column)))
    c.store((row, column), running_sum)
    return w.finish()


def check_product(device, kernel, m, k, n):
    a, b = numbered(m, k), numbered(k, n)
    Runner(device, kernel).check({"a": a, "b": b}, dense=True, c=a @ b)


def first_block(source, opening):
    match = re.search(rf"^( +){opening}.*\{{\n((?:\1 .*\n)+)", source, re.MULTILINE)
    return match[2]


def test_other_processes_write_the_same_source_without_pyopencl():
    script = (
        f"import sys, ckw_py as ckw\n{inspect.getsource(matmul)}\nprint(matmul().source, 'pyopencl' in sys.modules)"
    )
    for seed in ("1", "2"):
        output = subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        )
        assert output == f"{matmul().source} False\n"


def test_source_does_not_depend_on_earlier_kernels():
    def gather():
        w = ckw.KernelWriter("gather")
        a = w.inout("a", ckw.f32, ("M", "N")).sampler((1, 4))
        at = w.grid(a)
        a.store(at, a.load(at, rows=w.scalar("row", ckw.i32)))
        return w.finish().source

    script = f"import ckw_py as ckw\nif True:\n{inspect.getsource(gather)}\nprint(gather(), end='')"
    ir.index.cache_clear()
    assert gather() == subprocess.check_output([sys.executable, "-c", script], text=True)


def test_a_kernel_is_frozen_and_can_be_pickled(device):
    kernel = matmul()
    copy = pickle.loads(pickle.dumps(kernel))
    assert (copy.source, copy.arguments) == (kernel.source, kernel.arguments)
    with pytest.raises(dataclasses.FrozenInstanceError):
        kernel.name = "other"
    check_product(device, copy, 3, 5, 7)


def test_source_keeps_the_authors_names():
    assert {"matmul", "row", "column", "depth", "running_sum_0", "K"} <= set(re.findall(r"\w+", matmul().source))


def test_whole_tiles_have_no_guards(device):
    main_loop = first_block(matmul().source, "for")
    assert main_loop.count("vload4") == 6
    assert not re.search(r"\bif\b|\?", main_loop)
    whole_store = first_block(matmul().source.rpartition("for (")[2].partition("\n    }\n")[2], "if")
    assert (whole_store.count("vstore4"), whole_store.count("if")) == (2, 0)

    static = matmul((4, 8, 8))
    assert re.findall(r"\bif\b.*", static.source)[1:] == []  # The one test is for work-items that pad the launch.
    check_product(device, static, 4, 8, 8)


def test_aligned_tensors_get_aligned_accesses(device):
    kernel = matmul()
    aligned = lower(kernel, device.target, Variant((TensorForm(aligned=True),) * 3)).source
    assert first_block(aligned, "for").count("float4 *)") == 6
    assert "vload" not in aligned and "float4 *)" not in kernel.source
    check_product(device, kernel, 3, 8, 12)


def test_only_what_is_used_is_passed(device):
    w = ckw.KernelWriter("sparse")
    w.input("unused", ckw.f32, ("M", "N"))
    w.launch(1)
    w.output("out", ckw.i64, ()).sampler().store((), w.dim("N"))
    kernel = w.finish()
    assert [each.name for each in lower(kernel, device.target, Variant()).parameters] == ["out", "out", "N"]
    Runner(device, kernel).check({"unused": np.zeros((2, 3))}, out=3)


def test_required_bounds_on_a_dim_remove_the_guards_that_they_decide(device):
    w = ckw.KernelWriter("bounded")
    x, out = w.input("x", ckw.f32, "N").sampler(), w.output("out", ckw.f32, 3).sampler()
    w.require((w.dim("N") > 4) & (w.dim("N") <= 6))
    w.launch(1)
    for at in range(3):
        out.store(at, x.load(4 + at))
    kernel = w.finish()
    assert kernel.source.count("< N") == 1
    run = device.compile(kernel)
    assert [run(np.arange(n, dtype=np.float32)).tolist() for n in (5, 6)] == [[4, 0, 0], [4, 5, 0]]

"""Prints, comments, raw code and names."""

import ctypes

import numpy as np
import pytest

import ckw_py as ckw

from .harness import numbered

AWKWARD = ["two\nlines", "*/ end /*", "%n %s 100%", 'a "quote"', "backslash\\", "trigraph??/", "naïve ✓", "tab\t1"]


def printed(capfd):
    ctypes.CDLL(None).fflush(None)  # A driver may print through C's own buffer.
    return capfd.readouterr().out


def test_print(build, capfd):
    w = ckw.KernelWriter("printing")
    a = w.input("a", ckw.f32, ("M", 2)).sampler((2, 2))
    at = w.grid(a, group=4)
    tile = a.load(at)
    w.print("tile", tile, "of", w.dim("M"), 7)
    w.print(tile[0] > 1, tile[1].astype(ckw.f16), w.constant(2**64 - 1, ckw.u64), w.var(-3, dtype=ckw.i8))
    w.print("at", at + (1, 2), [tile[0, 0], "text"])  # noqa: RUF005
    w.print(w.constant(np.arange(40)))
    for words in AWKWARD:
        w.print(words)
    build(w).run({"a": [[0.5, 2], [-3, 4]]})
    lines = [
        "tile [[0.5, 2], [-3, 4]] of 2 7",
        f"[0, 1] [-3, 4] {2**64 - 1} -3",
        "at (1, 2) [0.5, text]",
        str(list(range(40))),
    ]
    assert printed(capfd) == "\n".join([*lines, *AWKWARD, ""])


def test_comments_stay_comments(build):
    w = ckw.KernelWriter("comments")
    total = w.output("total", ckw.i32, ()).sampler()
    w.launch(1)
    count = w.var(0, dtype=ckw.i32)
    for words in [*AWKWARD, "space after\\ ", "carriage\rreturn;", "nul\0", ""]:
        w.comment(words)
        count += 1
    total.store((), count)
    run = build(w)
    run.check({}, total=len(AWKWARD) + 4)
    assert "// two\n    // lines\n" in run.kernel.source


def test_raw_code(build):
    w = ckw.KernelWriter("raw")
    tensor = w.input("a", ckw.u32, "N")
    a = tensor.sampler(4)
    at = w.grid(a)
    bits = w.var(0, like=a)
    before = bits[...]
    w.raw(
        "// costs $$0\n$bits = popcount($tile) * (uint)$scale + ${a}[0];",
        bits=bits,
        tile=a.load(at) + 1,
        scale=10,
        a=tensor,
    )
    w.output("out", ckw.u32, "N").sampler(4).store(at, bits + before)
    x = numbered(7, dtype=np.uint32)
    build(w).check({"a": x}, out=np.bitwise_count(x + 1) * 10 + 1)


def test_names_that_opencl_reserves(build):
    names = [
        "kernel",
        "local",
        "half",
        "float4",
        "min",
        "NAN",
        "get_global_id",
        "a b",
        "a_b",
        "1",
        "_",
        "é",
        "self",
        "t1",
        *AWKWARD[:5],
    ]
    w = ckw.KernelWriter("names")
    out = w.output("global", ckw.f32, "int").sampler(2)
    at = w.grid(out, group=2)
    shared = w.local("barrier", ckw.f32, (2, 2)).sampler(2)
    double = w.var(w.scalar("const", ckw.f32), like=out)
    for name in names:
        vload2 = w.input(name, ckw.f32, "int").sampler(2).load(at)
        double += vload2
    shared.store((w.local_id(), 0), double)
    out.store(at, shared.load((w.local_id(), 0)))
    given = {name: numbered(3) * 2**at for at, name in enumerate(names)}
    build(w).check(given | {"const": 1}, **{"global": sum(given.values()) + 1})


@pytest.mark.parametrize("name", ["kernel", "dot", "main", '2 */\n"\\', "✓", "long" * 100], ids=range(6))
def test_kernel_names(build, name):
    w = ckw.KernelWriter(name)
    w.launch(1)
    w.output(name, ckw.i32, ()).sampler().store((), 7)
    build(w).check({}, **{name: 7})


def test_a_prelude_serves_raw_code_and_keeps_its_names(build):
    w = ckw.KernelWriter("twice")
    x = w.inout("x", ckw.i32, "N").sampler()
    twice = w.var(x.load(at := w.grid(x)))
    for step in w.loop():
        for _ in range(2):
            w.prelude("#define N 2\nint twice(int x) { return N * x; }")
            w.raw("$value = twice($value);", value=twice)
        with w.when(twice > 20):
            x.store(at, twice + step.astype(ckw.i32))
            w.return_()
    build(w).check({"x": [1, 2, 6]}, x=[64 + 2, 32 + 1, 24])

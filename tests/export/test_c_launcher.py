import itertools
import runpy
import sys
import time
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

import ckw_py as ckw
from ckw_py import export
from ckw_py.export import c_text
from ckw_py.export.c_formulas import Statements, helpers
from ckw_py.ir.evaluate import evaluate
from ckw_py.ir.expr import Const, Op
from ckw_py.ir.semantics import compute
from tests.cases import slow

from .harness import STRICT, Library, Refusal, build, download, driver_environment, run, tensor, upload, write_source
from .kernels import scaled_sum, scaled_sum_reference
from .spy import Spied

pytestmark = pytest.mark.c_tools
SAMPLES = Path(__file__).parents[2] / "samples"
RANDOM = np.random.default_rng(0)


def sample(name):
    return runpy.run_path(str(SAMPLES / f"{name}.py"))


@pytest.fixture(scope="module")
def library(device, tmp_path_factory):
    result = Spied(export.write(scaled_sum(), tmp_path_factory.mktemp("scaled"), target=device.target), "-O2")
    yield result.create(device)
    result.release()


def placed(device, array, offset, strides):
    """A tensor in a buffer of canaries, and a function from that buffer's contents to the tensor."""
    steps = strides or (array.shape[-1], 1)[-array.ndim :]

    def view(memory):
        return np.lib.stride_tricks.as_strided(memory[offset:], array.shape, [4 * step for step in steps])

    memory = np.full(2000, 99, np.float32)
    view(memory)[...] = array
    return tensor(upload(device, memory) if array.size else None, offset, strides), view


@pytest.mark.parametrize(
    ("rows", "columns", "spare", "offset", "x_strides", "y_strides"),
    [
        (6, 8, 1, 4, None, None),
        (7, 13, 2, 0, None, None),
        (5, 8, 0, 3, None, None),
        (1, 1, 1, 1, None, None),
        (0, 5, 1, 0, None, None),
        (3, 0, 0, 0, None, None),
        (9, 6, 1, 8, (12, 1), (8, 1)),
        (9, 6, 1, 500, (1, 9), (-20, 3)),
        (4, 5, 1, 500, (-5, 1), (1, 4)),
    ],
)
def test_any_size_offset_and_strides_match_numpy(device, library, rows, columns, spare, offset, x_strides, y_strides):
    x, bias = RANDOM.standard_normal((rows, columns), np.float32), RANDOM.standard_normal(columns, np.float32)
    wanted = scaled_sum_reference(x, bias, 1.5, spare)
    y, view = placed(device, np.zeros_like(wanted), offset, y_strides)
    tensors = {"x": placed(device, x, offset, x_strides)[0], "bias": placed(device, bias, offset, None)[0], "y": y}
    library.enqueue(library.arguments(M=rows, N=columns, alpha=1.5, spare=spare, **tensors)).wait()
    memory = np.full(2000, 99, np.float32)
    view(memory)[...] = wanted
    if wanted.size:
        np.testing.assert_array_equal(download(device, y.owner), memory)


def usual(device, **changes):
    ones = {name: tensor(upload(device, np.ones(64, np.float32))) for name in ("x", "bias", "y")}
    return {"M": 4, "N": 8, "alpha": 2, "spare": 1} | ones | changes


def test_the_tightest_variant_that_is_proved_runs(device, library):
    def kernel_for(**changes):
        library.enqueue(library.arguments(**usual(device, **changes))).wait()
        return library.pointer("last_kernel")

    ones = upload(device, np.ones(64, np.float32))
    aligned, odd, strided = kernel_for(), kernel_for(N=7), kernel_for(x=tensor(ones, 0, (1, 4)))
    assert len({aligned, odd, strided}) == 3
    assert kernel_for(x=tensor(ones, 4, (12, 1))) == aligned
    assert kernel_for(x=tensor(ones, 1)) not in (aligned, strided)


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("rows", [4, 0])
def test_a_run_waits_for_its_events_and_gives_its_own(device, library, in_order, rows):
    context = device.queue.context
    queue = cl.CommandQueue(
        context, properties=0 if in_order else cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    )
    values, gate = usual(device, M=rows, spare=rows // 4), cl.UserEvent(context)
    empty = {} if rows else {"x": tensor(None), "y": tensor(None)}
    library.enqueue(library.arguments(**usual(device))).wait()  # Now no build can pass for waiting.
    try:
        event = library.enqueue(library.arguments(**values | empty), queue=queue, after=[gate])
        queue.flush()
        time.sleep(0.05)
        early = event.command_execution_status
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    event.wait()
    assert early != cl.command_execution_status.COMPLETE
    assert download(device, values["y"].owner).tolist() == ([3] * 16 + [-7] * 16 + [1] * 32 if rows else [1] * 64)


def test_each_bad_argument_has_its_status_and_nothing_is_written(device, library):
    data, flags = np.ones(1024, np.float32), cl.mem_flags
    whole, other = upload(device, data), cl.Context([device.queue.device])
    part = whole.get_sub_region(2048, 1024)
    cases = {
        "BAD_ARGUMENT: the dim M is negative": {"M": -1},
        "BAD_ARGUMENT: the dim M is 0, which makes 'y' empty": {"M": 0, "spare": 0, "x": tensor(None)},
        "BAD_ARGUMENT: the memory of 'x' is NULL": {"x": tensor(None)},
        "BAD_ARGUMENT: 'x' belongs to another context": {"x": tensor(cl.Buffer(other, flags.READ_WRITE, 4096))},
        "BAD_ARGUMENT: 'y' is written, but .* read-only": {"y": tensor(upload(device, data, flags.READ_ONLY))},
        "BAD_ARGUMENT: 'x' is read, but .* write-only": {"x": tensor(upload(device, data, flags.WRITE_ONLY))},
        r'PRECONDITION_FAILED: alpha must be "small" \*/ 100%s \?\?/$': {"alpha": 50},
        "PRECONDITION_FAILED: 'y' would have an extent of -2": {"spare": -2},
        "TOO_LARGE: a formula .* overflows": {"spare": 2**63 - 1},
        "TOO_LARGE: 'x' passes the limit": {"M": 2**32, "N": 2**32},
        "TOO_LARGE: 'bias' passes the limit": {"bias": tensor(whole, 2**64 - 1)},
        "TOO_LARGE: 'y' passes the limit": {"y": tensor(whole, 0, (-(2**63), 1))},
        "BUFFER_TOO_SMALL: 'x' reaches from byte 0 to 288 of a buffer that has 256": {"M": 9},
        "BUFFER_TOO_SMALL: 'y' reaches from byte 3972 to 4100": {"y": tensor(whole, 993)},
        "BUFFER_TOO_SMALL: 'y' reaches from byte -4 ": {"y": tensor(whole, 23, (-8, 1))},
        "OVERLAP: 'y' is written, and overlaps 'x'": {"x": tensor(whole), "y": tensor(whole, 31)},
        "OVERLAP: 'y' is written, and overlaps 'bias'": {"bias": tensor(part), "y": tensor(whole, 481)},
        "OVERLAP: 'y' is written, but its strides": {"y": tensor(whole, 0, (7, 1))},
    }
    for words, changes in cases.items():
        values = usual(device, **changes)
        with pytest.raises(Refusal, match=words):
            library.enqueue(library.arguments(**values))
        assert (download(device, values["y"].owner) == 1).all()
    with pytest.raises(Refusal, match="BAD_ARGUMENT: the queue belongs to another context"):
        library.enqueue(library.arguments(**usual(device)), queue=cl.CommandQueue(other))
    with pytest.raises(Refusal, match="OPENCL_FAILED: clEnqueueFillBuffer gave the OpenCL error -"):
        foreign = cl.UserEvent(other)
        foreign.set_status(cl.command_execution_status.COMPLETE)
        library.enqueue(library.arguments(**usual(device)), after=[foreign])
    # Neighbours in one buffer do not overlap.
    library.enqueue(library.arguments(**usual(device, bias=tensor(part), y=tensor(whole, 480)))).wait()
    assert download(device, whole)[479:513].tolist() == [1] + [3] * 16 + [-7] * 16 + [1]


def test_a_dim_that_is_left_at_0_is_refused_unless_its_tensors_are_passed_as_empty(device, tmp_path):
    library = Library(export.write(sample("embedding/product")["product"](1, 4, 1), tmp_path)).create(device)
    values = {"M": 2, "K": 3, "N": 4} | {name: tensor(upload(device, np.ones(12, np.float32))) for name in "abc"}
    for dim, emptied in {"M": "ac", "K": "ab", "N": "bc"}.items():
        for at, name in enumerate(emptied):
            changes = {dim: 0} | dict.fromkeys(emptied[:at], tensor(None))
            with pytest.raises(Refusal, match=f"BAD_ARGUMENT: the dim {dim} is 0, which makes '{name}' empty"):
                library.enqueue(library.arguments(**values | changes))
    assert (download(device, values["c"].owner) == 1).all()
    library.enqueue(library.arguments(**values | {"K": 0, "a": tensor(None), "b": tensor(None)})).wait()
    assert download(device, values["c"].owner).tolist() == [0] * 8 + [1] * 4


def test_an_empty_image_needs_no_memory(device, tmp_path):
    w = ckw.KernelWriter("count_rows")
    rows = w.input("rows", ckw.f32, ("H", 4), storage="image2d").sampler((1, 4))
    out = w.output("out", ckw.f32, (1, 4)).sampler((1, 4))
    at, total = w.grid(out), w.var(5, like=out)
    for row in w.range(w.dim("H")):
        total += rows.load((row, 0))
    out.store(at, total)
    library, out = Library(export.write(w.finish(), tmp_path)).create(device), upload(device, np.zeros(2))
    library.enqueue(library.arguments(H=0, rows=tensor(None), out=tensor(out))).wait()
    assert download(device, out).tolist() == [5] * 4


def test_an_image_is_checked_and_used_in_place(device, tmp_path):
    halving = sample("image2d")
    library = Library(export.write(halving["halve_height"](), tmp_path, target=device.target)).create(device)
    tall, short = RANDOM.standard_normal((7, 12), np.float32), np.empty((4, 12), np.float32)
    texel, flags = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT), cl.mem_flags.READ_WRITE
    images = [cl.create_image(device.queue.context, flags, texel, (3, rows)) for rows in (7, 4)]
    cl.enqueue_copy(device.queue, images[0], tall, origin=(0, 0), region=(3, 7))
    tensors = {"tall": tensor(images[0]), "short_": tensor(images[1])}
    library.enqueue(library.arguments(H=7, W=12, **tensors))
    cl.enqueue_copy(device.queue, short, images[1], origin=(0, 0), region=(3, 4))
    np.testing.assert_allclose(short, halving["reference"](tall), atol=1e-6)
    with pytest.raises(Refusal, match="BAD_ARGUMENT: 'tall' must be an RGBA image of 3x8 float texels"):
        library.enqueue(library.arguments(H=8, W=12, **tensors))


def test_awkward_names_stay_text_and_exports_link_together_from_cpp(tmp_path):
    manifests = []
    for title in ("../../timer", "cl", 'a"*/\n#error b\\'):
        w = ckw.KernelWriter(title)
        names = ["class", "class_", "EOF", "1 */ ??/", "é\n", "size_t", "I", "$name", "st_mtime"]
        inputs = [w.input(name, ckw.i8, ("NULL",)).sampler((1,)) for name in names]
        out = w.output("errno", ckw.i8, ("NULL",)).sampler((1,))
        origin = w.grid(out)
        out.store(origin, sum(each.load(origin) for each in inputs))
        manifests.append(export.write(w.finish(), tmp_path / "out"))
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    lines = [f"#include <{header}>" for header in ("cerrno", "cstdio", "sys/stat.h")]
    lines += [f'#include "{each.stem}.h"' for each in manifests]
    calls = [f"{each.stem}_create(NULL, NULL, NULL, NULL)" for each in manifests]
    lines += ["int main() {", *(f"std::puts(ckw_status_text({call}));" for call in calls), "}"]
    run("cc", "-std=c99", *STRICT, "-c", *(each.with_suffix(".c") for each in manifests), cwd=tmp_path)
    main = write_source(tmp_path, "main.cpp", "\n".join(lines))
    run("c++", *STRICT, "-Iout", main, *(f"{each.stem}.o" for each in manifests), "-lOpenCL", cwd=tmp_path)
    assert run(tmp_path / "a.out") == "an argument is not valid\n" * 3


def test_formulas_mean_the_same_in_c(tmp_path):
    binary = (
        "add subtract multiply divide floor_divide remainder power minimum maximum bitwise_xor left_shift right_shift"
    )
    numbers = {
        ckw.i64: [0, -1, 3, -7, 2**63 - 1, -(2**63)],
        ckw.u64: [0, 3, 2**64 - 2],
        ckw.i8: [-128, -1, 5],
        ckw.f32: [-2.5, 0.0, 2.0**70, float("nan")],
    }
    formulas = []
    for dtype, values in numbers.items():
        constants = [Const(dtype, 1, None, value) for value in values]
        for pair in itertools.product(constants, repeat=2):
            formulas += [Op(dtype, 1, None, name, pair) for name in binary.split()]
            formulas.append(Op(ckw.bool_, 1, None, "less", pair))
        for one in constants:
            formulas += [
                Op(dtype, 1, None, name, (one,)) for name in ("negative", "absolute", "invert", "rint", "floor")
            ]
            for name, result in itertools.product(("cast", "saturate"), (*numbers, ckw.u32, ckw.bool_)):
                formulas.append(Op(result, 1, None, name, (one,)))
    formulas = [each for each in formulas if compute(each.name, each.dtype, [1] * len(each.args)) is not None]
    statements = Statements({})
    for each in formulas:
        statements.lines.append("overflow = 0;")
        form = "%a" if each.dtype.kind == "f" else "%lld"
        value = f"({'double' if each.dtype.kind == 'f' else 'long long'}){statements.value(each)}"
        statements.lines.append(f'printf("%d {form}\\n", overflow, {value});')
    write_source(tmp_path, "formulas.h", c_text.header("types"))
    opening = [c_text.support("formulas", 1), *helpers(statements.lines), "int main(void) { int overflow, wrapped = 0;"]
    source = write_source(tmp_path, "formulas.c", "\n".join([*opening, *statements.lines, "return 0; }\n"]))
    printed = run(build(tmp_path / "formulas", source, "-Wno-unused-function")).splitlines()
    exact = {"add": lambda a, b: a + b, "subtract": lambda a, b: a - b, "multiply": lambda a, b: a * b}
    for each, line in zip(formulas, printed, strict=True):
        (overflow, text), wanted = line.split(), evaluate(each, {})
        got = float.fromhex(text) if each.dtype.kind == "f" else int(text) % 2**64
        assert repr(got) == repr(wanted if each.dtype.kind == "f" else wanted % 2**64), each
        if each.name in exact:
            wraps = each.dtype is ckw.i64 and exact[each.name](*(arg.value for arg in each.args)) != wanted
            assert int(overflow) == wraps, each


def test_the_sample_builds_with_cmake_and_matches_numpy(device, tmp_path):
    run("cmake", "-S", SAMPLES / "embedding", "-B", tmp_path, f"-DPython3_EXECUTABLE={sys.executable}")
    run("cmake", "--build", tmp_path)
    a, b = RANDOM.standard_normal((37, 21), np.float32), RANDOM.standard_normal((21, 45), np.float32)
    a.tofile(tmp_path / "a")
    b.tofile(tmp_path / "b")
    run(tmp_path / "multiply", 37, 21, 45, "a", "b", "c", cwd=tmp_path, env=driver_environment(device, tmp_path))
    np.testing.assert_allclose(np.fromfile(tmp_path / "c", np.float32).reshape(37, 45), np.maximum(a @ b, 0), atol=1e-5)


@pytest.mark.parametrize("target", ["h100", slow("a100")])
def test_a_tensor_core_export_compiles_and_refuses_other_devices(device, tmp_path, target):
    if device.target.cuda_arch:
        pytest.skip("this device may run it")
    kernel = sample("matmul_tensor_cores")["linear"](ckw.Target.named(target), 64, 32, 32, 3)
    manifest = export.write(kernel, tmp_path)
    with pytest.raises(Refusal, match=r"UNSUPPORTED_DEVICE: .* NVIDIA GPU of compute capability [89]0"):
        Library(manifest).create(device)
    with pytest.raises(ckw.LimitError, match=f"exported for {target}, whose PTX .* cannot run"):
        device.compile(export.load(manifest))


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["h100", "a100"])
def test_tensor_cores_run_from_c(device, tmp_path, target):
    if device.target.cuda_arch not in ([90] if target == "h100" else range(80, 1000)):
        pytest.skip(f"this device cannot run code for {target}")
    layer = sample("matmul_tensor_cores")
    blocks = () if target == "h100" else (64, 32, 32, 3)
    manifest = export.write(layer["linear"](ckw.Target.named(target), *blocks), tmp_path)
    library, loaded = Library(manifest).create(device), device.compile(export.load(manifest))
    fastest = library.record["variants"][0]
    assert fastest["instructions"] == (["tma", "wgmma"] if target == "h100" else ["cp.async", "mma.sync"])
    assert target == "a100" or (
        fastest["second_build"] and fastest["extra_items"] and fastest["scratch_bytes_per_group"]
    )
    for m, n, k, offset in [(301, 328, 200, 0), (700, 520, 64, 8), (130, 259, 72, 0), (65, 67, 69, 1), (1, 8, 8, 0)]:
        x, weights, bias = (RANDOM.standard_normal(shape).astype(np.float16) for shape in [(m, k), (n, k), (n,)])
        arrays = {"x": x, "weights": weights, "bias": bias, "y": np.zeros((m, n), np.float16)}
        tensors = {name: tensor(upload(device, np.pad(a.ravel(), (offset, 0))), offset) for name, a in arrays.items()}
        library.enqueue(library.arguments(M=m, N=n, K=k, **tensors)).wait()
        y, wanted = download(device, tensors["y"].owner, np.float16)[offset:], layer["reference"](x, weights, bias)
        np.testing.assert_allclose(y.reshape(m, n), wanted, rtol=1e-3, atol=1e-3)
        np.testing.assert_allclose(loaded(x, weights, bias), wanted, rtol=1e-3, atol=1e-3)

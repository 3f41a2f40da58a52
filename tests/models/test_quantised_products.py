import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import ckw_py as ckw
from ckw_py.ops import tuned
from tests.cases import slow, slow_but
from tests.models.building import Graph, assert_agree, check, launches, network, reference, refusal
from tests.models.single_nodes import Fixed, agrees, draws, node, run
from tests.retargeting import emitting_for

f32 = np.float32


def kernels(model, inputs, target):
    return [step.kernel.name for step in network(model, inputs, target).plan.steps]


def levels(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def packed(bits=4, zeros=None, inner=80, columns=24, block=32, rows=(2, 3)):
    """The arguments and attributes of a MatMulNBits."""
    normal, blocks = draws(), -(-inner // block)
    zero = {None: None, "u1": levels("u1", columns, -(-blocks * bits // 8)), "f4": normal(columns, blocks) + 8}[zeros]
    weights = levels("u1", columns, blocks, block * bits // 8), normal(columns, blocks), zero, None, normal(columns)
    arguments = "MatMulNBits", normal(*rows, inner), *(each if each is None else Fixed(each) for each in weights)
    return arguments, {"K": inner, "N": columns, "bits": bits, "block_size": block, "domain": "com.microsoft"}


@pytest.mark.parametrize(("bits", "zeros"), [(4, "u1"), slow(4, None), slow(4, "f4"), slow(8, "u1"), slow(2, None)])
def test_packed_weights(bits, zeros, device):
    arguments, attributes = packed(bits, zeros)
    agrees(device, *arguments, **attributes)


@pytest.mark.slow
def test_large_packed_weights_are_prepared_on_the_device(device):
    arguments, attributes = packed(4, "u1", 1024, 600)
    agrees(device, *arguments, **attributes)


@pytest.mark.parametrize("target", ["cpu", "h100"])
@pytest.mark.parametrize("rows", [(1, 1), (2, 3)])
def test_a_run_with_four_bit_weights_is_one_launch(target, rows):
    arguments, attributes = packed(4, "u1", 1024, 600, rows=rows)
    steps = network(*node(*arguments, **attributes), target).plan.steps
    assert [step.kernel.name for step in steps] == ["matmul_4bit"]


def test_packed_weights_that_are_reordered_or_short_are_refused(device):
    arguments, attributes = packed()
    assert "with 'g_idx'" in refusal(node(*arguments[:5], np.zeros(80, np.int32), **attributes)[0])
    with pytest.raises(ckw.ArgumentError, match="cannot take the shape"):
        run(device, *arguments, **attributes | {"N": 25})


@pytest.mark.parametrize(
    ("types", "shapes"),
    [
        slow("u1 i1", [(2, 5, 70), (70, 9)]),
        slow("i1 u1", [(70,), (2, 70, 9)]),
        slow("u1 u1", [(5, 70), (70, 9)]),
    ],
)
def test_an_integer_product_is_exact(types, shapes, device):
    a, b = (levels(dtype, *shape) for dtype, shape in zip(types.split(), shapes, strict=True))
    a_zero, b_zero = levels(a.dtype, 1), levels(b.dtype, 9)
    expected = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    np.testing.assert_array_equal(run(device, "MatMulInteger", a, Fixed(b), a_zero, Fixed(b_zero))[0], expected)


def test_integer_products_read_eight_bits():
    model, inputs = node("MatMulInteger", levels("i1", 256, 256), levels("i1", 256, 256))
    product = network(model, inputs, "h100").plan.steps[-1].kernel
    assert "m16n8k32" in (source := product.emit(ckw.Target.named("h100"))) or ".s8.s8" in source
    assert len(launches(model, inputs)) <= 3


def quantised(x, w, count, w_zero):
    scales = f32(np.linspace(0.01, 0.02, count))
    return x, Fixed(0.05, f32), Fixed(97, x.dtype), *map(Fixed, (w, scales, w_zero, f32(0.4), np.array(100, x.dtype)))


def assert_within_a_level(model, inputs, device):
    """A product that falls on a tie may be rounded either way."""
    (got,), (wanted,) = ckw.onnx.run_model(model, inputs, device), reference(model, inputs)
    assert got.dtype == wanted.dtype and len(np.unique(wanted)) > 20 and (got != wanted).mean() < 0.01
    assert_agree([got.astype(f32)], [wanted.astype(f32)], 1.01 / abs(wanted.astype(f32)).max())


@pytest.mark.slow
def test_a_quantised_product(device):
    arguments = quantised(levels("u1", 2, 9, 40), levels("u1", 40, 12), 12, levels("u1", 12))
    assert_within_a_level(*node("QLinearMatMul", *arguments), device)


@pytest.mark.parametrize(
    ("group", "w_zero", "settings"),
    [
        (1, 128, {"pads": [1, 2, 0, 1]}),
        slow(1, 120, {"strides": [2, 1]}),
        slow(2, 120, {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        slow(8, 131, {"pads": [1, 1, 1, 1], "dilations": [2, 1]}),
    ],
)
@pytest.mark.parametrize("kind", slow_but(["cpu", "gpu"], "cpu"))
def test_a_quantised_convolution_pads_with_its_zero_point(group, w_zero, settings, kind, device):
    device = as_a_gpu(device) if kind == "gpu" else device
    arguments = quantised(levels("u1", 2, 8, 7, 6), levels("u1", 8, 8 // group, 3, 3), 8, np.full(8, w_zero, "u1"))
    bias = Fixed(levels("i4", 8) * 20)
    assert_within_a_level(*node("QLinearConv", *arguments, bias, group=group, **settings), device)


@pytest.mark.parametrize(("channels", "size"), [(18, 3), slow(17, 3), slow(10, 5), slow(11, 5)])
@pytest.mark.parametrize("zeros", [(0, 0), slow((255, 128)), slow((128, 7))])
def test_an_integer_convolution_is_exact(channels, size, zeros, device):
    x, w = levels("u1", 2, channels, 7, 6), levels("u1", 5, channels, size, size)
    x[0], w[0] = 255 - zeros[0], 255
    model, inputs = node("ConvInteger", x, Fixed(w), *(Fixed(np.uint8(each)) for each in zeros), pads=[1, 2, 0, 1])
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x.astype(np.int32) - zeros[0], [(0, 0), (0, 0), (1, 0), (2, 1)]), (size, size), (2, 3)
    )
    expected = np.einsum("nchwij,ocij->nohw", windows, w.astype(np.int32) - zeros[1])
    np.testing.assert_array_equal(ckw.onnx.run_model(model, inputs, device)[0], expected, strict=True)


def as_a_gpu(device):
    """A GPU corrects for the zero points afterwards, where with few channels a CPU takes them off first."""
    return emitting_for(device, kind="gpu", local_memory_bytes=32768, vector_bytes=16, max_group_size=256)


def chain(kind, w_zero=0):
    """Between one quantiser and one dequantiser: three QLinearMatMul, or three QLinearConv of one pixel."""
    g, shape, weights = Graph(21), *{"MatMul": ((9, 32), (32, 32)), "Conv": ((1, 32, 1, 9), (32, 32, 1, 1))}[kind]
    factors = 0.03, np.uint8(110)
    x = g.QuantizeLinear(g.input(g.normal(*shape)), *factors)
    for _ in range(3):
        x = getattr(g, f"QLinear{kind}")(x, *factors, levels("i1", *weights), 0.002, np.int8(w_zero), *factors)
    return g.model(g.DequantizeLinear(x, *factors)), g.inputs


@pytest.mark.parametrize("target", slow_but(["cpu", "h100", "mali-g52"], "cpu"))
def test_each_quantised_product_is_stored_as_the_next_one_reads_it(target):
    assert kernels(*chain("MatMul"), target) == ["elementwise", "matmul", "matmul", "matmul"]
    assert kernels(*chain("MatMul", 3), target) == ["elementwise", *["sum_along_axis", "matmul"] * 3]
    # The model's input and output have their channels first.
    assert kernels(*chain("Conv"), target)[-4:] == ["matmul", "matmul", "matmul", "elementwise"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["MatMul", "Conv"])
def test_a_chain_of_quantised_products(kind, device):
    """Without VNNI, onnxruntime's sums of u8 times i8 saturate."""
    model, inputs = chain(kind, 3)
    assert_agree(ckw.onnx.run_model(model, inputs, device), ReferenceEvaluator(model).run(None, inputs), 0.02)


def looked_up(axis):
    g = Graph(21)
    shape = () if axis is None else (levels("u1", 3000, 24).shape[axis],)
    table = g.DequantizeLinear(levels("u1", 3000, 24), g.normal(*shape), levels("u1", *shape, 1)[..., 0], axis=axis)
    return g.model(g.Gather(table, g.input(np.int64([[5, -1, 2999], [0, 7, 7]])))), g.inputs


@pytest.mark.parametrize("axis", [0, slow(1), slow(None)])
def test_only_the_rows_that_are_looked_up_are_dequantised(axis, device):
    assert network(*looked_up(axis)).setup == ()
    check(*looked_up(axis), device)


def paired(kind, shape, weights, axis, **attributes):
    """A product of a quantise-dequantise pair and dequantised weights, whose scale varies along `axis`."""
    g = Graph(21)
    x = g.input(g.normal(*shape), dims=[None] * len(shape))
    x = g.DequantizeLinear(g.QuantizeLinear(x, 0.03, np.uint8(110)), 0.03, np.uint8(110))
    count = weights[axis]
    w = g.DequantizeLinear(levels("i1", *weights), abs(g.normal(count)), levels("i1", count) // 16, axis=axis)
    bias = [] if kind == "MatMul" else [g.normal(weights[0])]
    return g.model(getattr(g, kind)(x, w, *bias, **attributes)), g.inputs


PAIRS = {
    "MatMul": lambda: paired("MatMul", (2, 5, 40), (40, 12), 1),
    "Gemm": lambda: paired("Gemm", (5, 300), (260, 300), 0, transB=1),
    "Conv": lambda: paired("Conv", (1, 8, 9, 6), (4, 8, 3, 3), 0, pads=[1, 1, 1, 1]),
    "scales along the sum": lambda: paired("MatMul", (5, 12), (12, 12), 0),
    "a sum too long for i32": lambda: paired("MatMul", (2, 40_000), (40_000, 2), 1),
}


@pytest.mark.parametrize("case", slow_but(PAIRS, "MatMul"))
def test_a_product_of_dequantised_factors(case, device):
    check(*PAIRS[case](), device)


@pytest.mark.parametrize("case", PAIRS)
def test_a_pair_takes_the_integer_kernels_where_that_is_exact(case, monkeypatch):
    types, planning = set(), tuned.plan

    def plan(target, op, arrays):
        types.update([next(iter(arrays.values())).dtype] if op.name in ("matmul", "conv2d") else [])
        return planning(target, op, arrays)

    monkeypatch.setattr(tuned, "plan", plan)
    network(*PAIRS[case](), "h100")
    assert types == {ckw.i8 if case in ("MatMul", "Gemm", "Conv") else ckw.f32}

"""onnxruntime's own operators, against onnxruntime."""

from functools import partial

import numpy as np
import onnxruntime
import pytest

import ckw_py as ckw
from ckw_py.graph import building
from ckw_py.onnx.model import Model
from tests.cases import slow, slow_but
from tests.models import single_nodes
from tests.models.building import Graph, assert_agree, branch, check, network, reference, refusal
from tests.models.single_nodes import Fixed, draws, finished

agrees, node = (partial(each, domain="com.microsoft") for each in (single_nodes.agrees, single_nodes.node))
i32 = np.int32
ANGLES = np.arange(40)[:, None] * 0.7 ** np.arange(8)
TABLES = Fixed(np.cos(ANGLES), np.float32), Fixed(np.sin(ANGLES), np.float32)


def grouped(length, kept, totals, *more, width=16, is_packed=False, **attributes):
    """Four heads share two. `kept` is the cache's length, and each of `totals` is a sequence's."""
    normal, batch = draws(), len(totals)
    projections = [normal(batch, length, heads * width) for heads in (4, 2, 2)]
    if is_packed:
        projections = [np.concatenate(projections, 2), None, None]
    past = [None if kept is None else normal(batch, 2, kept, width) for _ in "kv"]
    arguments = *projections, *past, i32(totals) - 1, Fixed(max(totals), i32), *more
    return node("GroupQueryAttention", *arguments, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


GROUPED = {
    "ragged step": lambda: grouped(1, 6, [7, 4], *TABLES, do_rotary=1),
    "prompt": lambda: grouped(5, None, [5, 5], scale=0.3),
    "prompt with an empty cache": lambda: grouped(5, 0, [5], *TABLES, do_rotary=1, is_packed=True),
    "prompt into a long cache": lambda: grouped(5, 9, [5], local_window_size=2),
    "step into a long cache": lambda: grouped(1, 9, [5, 3], local_window_size=3),
    "second prompt": lambda: grouped(3, 4, [7], *TABLES, width=32, do_rotary=1, rotary_interleaved=1),
    "given places": lambda: grouped(1, 4, [5, 5], *TABLES, np.int64([[9], [2]]), draws()(2, 1, 1, 5), do_rotary=1),
    "prompt at given places": lambda: grouped(3, 0, [3], *TABLES, np.int64([[9, 2, 5]]), do_rotary=1),
}


@pytest.mark.parametrize("case", slow_but(GROUPED, "ragged step"))
def test_grouped_query_attention(case, device):
    model, inputs = GROUPED[case]()
    assert_agree(ckw.onnx.run_model(model, inputs, device), reference(model, inputs))


@pytest.mark.slow
def test_a_padded_prompt_agrees_where_it_has_tokens(device):
    model, inputs = grouped(5, 0, [5, 3], *TABLES, do_rotary=1)
    got, expected = ckw.onnx.run_model(model, inputs, device)[0], reference(model, inputs)[0]
    assert_agree([got[0], got[1, :3]], [expected[0], expected[1, :3]])


@pytest.mark.parametrize("last", [-1, slow(7), slow(2**31 - 1)])
def test_a_length_that_the_cache_cannot_have_is_out_of_range(last, oclgrind):
    model, inputs = grouped(1, 6, [7])
    with pytest.raises(ckw.OutOfBoundsError):
        ckw.onnx.run_model(model, inputs | {"x5": i32([last])}, oclgrind)


def generator():
    g = Graph(21)
    x = g.input(g.normal(1, 1, 128), "x", ["batch", "new", 128])
    past = [g.input(g.normal(1), name, ["batch", 2, "past", 16]) for name in "kv"]
    mask = g.input(np.int64([1]), "mask", ["batch", "total"])
    last, total = g.Cast(g.Sub(g.ReduceSum(mask, [1]), [1]), to=6), g.Cast(g.Gather(g.Shape(mask), 1), to=6)
    settings = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "domain": "com.microsoft"}
    g.GroupQueryAttention(
        x, "", "", *past, last, total, *(t.data for t in TABLES), outputs=["y", "keys", "values"], **settings
    )
    return g, finished(g, "y", "keys", "values")


def test_a_session_appends_to_sequences_of_unequal_lengths_in_place(device):
    g, model = generator()
    session = ckw.onnx.prepare(model, device).session({"keys": "k", "values": "v"})
    past, rooms = {name: g.normal(2, 2, 17, 16) for name in "kv"}, set()
    for step in range(4):
        inputs = {"x": g.normal(2, 1, 128), "mask": np.int64(np.arange(18 + step) < [[18 + step], [9 + step]])}
        y, *present = reference(model, inputs | past)
        if step == 2:  # It would shorten the second sequence, but the first has no token.
            with pytest.raises(ckw.OutOfBoundsError):
                session.run(inputs | {"mask": np.int64(np.arange(20) < [[0], [5]])})
        assert_agree(session.run(inputs if step else inputs | past), [y])
        past = dict(zip(past, present, strict=True))
        rooms.add(session._held["k"].array.base_data)
    assert len(rooms) == 1


@pytest.mark.slow
def test_generation_takes_its_lengths_from_the_mask_and_shares_plans(device):
    g, model = generator()
    prepared, plans = ckw.onnx.prepare(model, device), []
    k = v = np.zeros((1, 2, 0, 16), np.float32)
    with pytest.MonkeyPatch.context() as patch:
        build = building.build
        patch.setattr(building, "build", lambda *given: plans.append(made := build(*given)) or made)
        for new in (18, 1, 1, 1, 1, 1):
            inputs = {"x": g.normal(1, new, 128), "k": k, "v": v, "mask": np.ones((1, k.shape[2] + new), np.int64)}
            _, k, v = outputs = prepared.run(inputs)
            assert_agree(outputs, reference(model, inputs))
    assert len(plans) == 2


def test_grouped_query_attention_is_planned_for_a_gpu():
    names = [step.kernel.name for step in network(*GROUPED["second prompt"](), "h100").plan.steps]
    assert names.count("append") == 2 and any("attention" in name for name in names)


def test_what_grouped_query_attention_lacks_is_listed():
    message = refusal(grouped(1, 4, [5], *[None] * 4, draws()(4), None, None, draws()(16), softcap=30.0)[0])
    assert all(each in message for each in ("softcap = 30", "'head_sink'", "'q_norm_weight'"))


PADDINGS = {"none": None, "counts": i32([7, 3]), "flags": i32([[1] * 7, [0, 0, 1, 1, 1, 0, 1]])}


@pytest.mark.parametrize("padding", slow_but(PADDINGS, "flags"))
def test_multi_head_attention_with_a_past(padding, device):
    normal = draws()
    qkv, past = [normal(2, 3, 32) for _ in "qkv"], [normal(2, 2, 4, 16) for _ in "kv"]
    arguments = *qkv, Fixed(normal(96)), PADDINGS[padding], normal(1, 2, 3, 7), *past
    agrees(device, "MultiHeadAttention", *arguments, outputs=3, num_heads=2, unidirectional=1)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2, 7, 32), (2, 2, 7, 16)])
def test_cross_attention(shape, device):
    normal = draws()
    agrees(
        device, "MultiHeadAttention", normal(2, 3, 32), normal(*shape), normal(*shape), Fixed(normal(96)), num_heads=2
    )


@pytest.mark.slow
def test_attention_with_its_projections(device):
    normal = draws()
    arguments = "Attention", normal(2, 3, 8), Fixed(normal(8, 48) / 3), Fixed(normal(48))
    agrees(device, *arguments, i32([3, 2, 0, 1]), num_heads=2, qkv_hidden_sizes=[8, 8, 32])
    agrees(device, *arguments, PADDINGS["flags"], normal(2, 2, 2, 4, 8), outputs=2, num_heads=2, unidirectional=1)


@pytest.mark.parametrize(
    ("shape", "places", "settings"),
    [
        ((2, 3, 32), [[4, 0, 9], [1, 2, 3]], {}),
        slow((2, 2, 3, 16), [5], {"interleaved": 1}),
        slow((1, 3, 48), [[4, 0, 9]], {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(shape, places, settings, device):
    agrees(device, "RotaryEmbedding", draws()(*shape), np.int64(places), *TABLES, **settings)


@pytest.mark.parametrize(
    ("kind", "count"), [slow("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)]
)
def test_a_norm_of_a_residual_sum(kind, count, device):
    normal = draws()
    weights = [Fixed(normal(24)) for _ in range(count)]
    agrees(device, kind, normal(2, 3, 24), normal(2, 3, 24), *weights, outputs=4, epsilon=0.01)


@pytest.mark.slow
def test_the_other_fused_operators(device):
    normal = draws()
    x, row = normal(2, 3, 24), Fixed(normal(24))
    single_nodes.agrees(device, "SimplifiedLayerNormalization", x, row, axis=-1, epsilon=0.1, stash_type=1)
    for arguments in (("Gelu", x), ("BiasGelu", x, row), ("FastGelu", x, row), ("QuickGelu", x)):
        agrees(device, *arguments)
    agrees(device, "FusedMatMul", x, normal(2, 5, 24), transB=1, alpha=0.5)
    tokens, flags, tables = (
        i32([[3, 0, 4], [1, 1, 2]]),
        i32([[1, 1, 0], [1, 0, 0]]),
        [Fixed(normal(5, 24)) for _ in "tps"],
    )
    agrees(device, "EmbedLayerNormalization", tokens, flags, *tables, row, row, flags, outputs=3)


def with_microsoft(model):
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def test_operators_that_run_through_their_definitions_take_their_results(device):
    g = Graph()
    first = g.HardSwish(g.Gelu(g.input(g.normal(2, 8)), domain="com.microsoft"))
    second = g.QuickGelu(g.Neg(first), domain="com.microsoft")
    check(with_microsoft(g.model(second, g.HardSwish(second))), g.inputs, device)


@pytest.mark.slow
def test_their_results_have_types_within_a_branch_and_after_it(device):
    g = Graph()
    x, gelu = g.input(g.normal(2, 8)), {"domain": "com.microsoft"}
    then = branch(("Gelu", [x], "a", gelu), ("HardSwish", ["a"], "b"), ("Gelu", ["b"], "c", gelu))
    chosen = g.If(g.input(np.array(True)), then_branch=then, else_branch=branch(("Gelu", [x], "d", gelu)))
    check(with_microsoft(g.model(g.HardSwish(chosen))), g.inputs, device)


def test_each_result_has_the_type_that_onnxruntime_gives_it():
    g = Graph()
    table, row, own = g.normal(4, 8).astype(np.float16), np.ones(8, np.float16), {"domain": "com.microsoft"}
    embedded = g.EmbedLayerNormalization(
        g.input(i32([[1, 2]])), "", table, table, "", row, row, outputs=["y", "counts", "sum"], **own
    )
    normed = g.SkipLayerNormalization("y", "sum", row, outputs=["z", "mean", "inverse", "total"], **own)
    model = with_microsoft(g.model(*embedded, *normed))
    for output in model.graph.output:
        output.ClearField("type")
    expected = onnxruntime.InferenceSession(model.SerializeToString()).get_outputs()
    names = {ckw.f16: "tensor(float16)", ckw.f32: "tensor(float)", ckw.i32: "tensor(int32)"}
    assert {name: names[x] for name, x in Model.load(model).output_types.items()} == {x.name: x.type for x in expected}

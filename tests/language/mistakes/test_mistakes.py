"""Each mistake gets an error of ours, with the author's line and the fix."""

import math

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import Edge, Layout
from tests.language.refusal import Scene, assert_refused, refused

SPREAD = Layout.lanes(2, 4)

# One a line, since the error must point at that line.
# fmt: off
MISTAKES = [
    # Python looks at a device value.
    ("w.when", lambda w, s: 1 if s.flag else 0),
    ("ckw.maximum", lambda w, s: max(s.n, 1)),
    ("&", lambda w, s: 0 < s.n < 4),
    ("w.range", lambda w, s: range(s.n)),
    ("w.range", lambda w, s: list(s.n)),
    ("w.range", lambda w, s: [1, 2][s.n]),
    ("ckw's math", lambda w, s: math.exp(s.tile[0, 0])),
    (".astype", lambda w, s: float(s.n)),
    ("ckw's math", lambda w, s: round(s.tile)),
    ("no length", lambda w, s: len(s.n)),
    ("cannot become an array", lambda w, s: np.asarray(s.tile)),
    ("ckw's functions", lambda w, s: np.add.reduce(s.tile)),
    ("ckw's functions", lambda w, s: np.sum(s.tile)),
    ("ckw's functions", lambda w, s: np.where(s.flag, s.tile, 0)),
    ("ckw's functions", lambda w, s: np.concatenate([s.tile, s.tile])),
    ("w.constant", lambda w, s: s.tile + np.ones(4)),
    ("w.constant", lambda w, s: s.tile * [1, 2, 3, 4]),
    ("w.constant", lambda w, s: ckw.exp(1.0)),
    ("sampler", lambda w, s: s.tile + s.a),
    ("sampler", lambda w, s: s.tensor[0, 0]),
    ("sampler", lambda w, s: s.tensor.__setitem__((0, 0), 1)),
    ("another writer", lambda w, s: s.tile + Scene().tile),
    ("another writer", lambda w, s: s.out.store(Scene().at, 1)),
    ("another writer", lambda w, s: w.raw("$a;", a=Scene().tensor)),
    # Shapes and registers
    ("do not broadcast", lambda w, s: s.tile + s.tile.T),
    ("does not fit", lambda w, s: s.out.store(s.at, s.tile.T)),
    ("does not fit", lambda w, s: w.var(s.tile, shape=4)),
    (".T", lambda w, s: s.tile @ s.tile),
    ("accumulator", lambda w, s: w.var(s.tile).mma(s.tile, s.tile.T)),
    ("scale with *", lambda w, s: s.tile @ 2),
    ("scale with *", lambda w, s: 2 @ s.tile),
    ("w.private", lambda w, s: s.tile[s.n]),
    ("w.private", lambda w, s: s.tile[0, : s.n]),
    ("w.private", lambda w, s: w.var(s.tile).__setitem__(s.n, 0)),
    ("w.private", lambda w, s: ckw.StaticBuffer(4)[s.n]),
    ("w.private", lambda w, s: s.at[s.n]),
    ("out of range", lambda w, s: s.tile[2]),
    ("too many indices", lambda w, s: s.tile[0, 0, 0]),
    ("takes nothing", lambda w, s: s.tile[:, 4:]),
    ("at most two axes", lambda w, s: s.tile[None]),
    ("no axis 2", lambda w, s: s.tile.sum(2)),
    ("no axis", lambda w, s: s.tile.sum("rows")),
    ("w.var(tile)", lambda w, s: s.tile.__setitem__(0, 1)),
    ("index or reduce", lambda w, s: w.when(s.tile > 0)),
    ("equal length", lambda w, s: w.constant([[1, 2], [3]])),
    ("equal length", lambda w, s: w.constant([np.ones((2, 2)), np.ones((2, 3))])),
    ("array or a constant", lambda w, s: w.constant([s.n, 1])),
    ("array or a constant", lambda w, s: w.constant(s.tile)),
    ("at least 1", lambda w, s: w.constant([])),
    ("a sampler or a tile", lambda w, s: w.var(0, like=s.tensor)),
    ("a sampler or a tile", lambda w, s: w.indices((2, 4))),
    # Types
    (".astype(ckw.i32)", lambda w, s: s.counts.store(0, s.tile[0, 0])),
    (".astype(ckw.i32)", lambda w, s: s.counts.store(0, s.n)),
    (".astype(ckw.f32)", lambda w, s: s.out.store(s.at, s.tile.astype(ckw.f64))),
    (".astype(ckw.i64)", lambda w, s: w.var(0).__iadd__(s.tile[0, 0])),
    (".astype(ckw.bool_)", lambda w, s: s.out.store(s.at, 1, mask=s.tile)),
    ("does not fit in i32", lambda w, s: s.counts.store(0, 0.5)),
    ("does not fit in u8", lambda w, s: s.tile.astype(ckw.u8) + 256),
    ("no type holds both", lambda w, s: s.n + s.n.astype(ckw.u64)),
    (".view", lambda w, s: s.tile & 1),
    ("same size", lambda w, s: s.tile[0, 0].view(ckw.i64)),
    ("a multiple of 2, and it is 3", lambda w, s: s.tile[:, :3].view(ckw.i64)),
    ("as many elements", lambda w, s: s.tile.reshape(3, -1)),
    ("only one extent", lambda w, s: s.tile.reshape(-1, -1)),
    ("at most two axes", lambda w, s: s.tile.reshape(2, 2, 2)),
    ("other axes must agree", lambda w, s: ckw.concatenate([s.tile, s.tile.T])),
    ("one or more tiles", lambda w, s: ckw.concatenate([s.tile, 1])),
    ("no minus", lambda w, s: -s.flag),
    ("negative powers", lambda w, s: s.n**-1),
    ("not a supported type", lambda w, s: s.tile.astype(complex)),
    ("use //", lambda w, s: s.a.load((s.n / 2, 0))),
    ("use //", lambda w, s: w.range(0, s.n, 0.5)),
    # Arguments and the launch
    ("choose another", lambda w, s: w.scalar("a", ckw.f32)),
    ("choose another", lambda w, s: w.input("N", ckw.f32, 4)),
    ("is an argument", lambda w, s: w.input("b", ckw.f32, "a")),
    ("check its spelling", lambda w, s: w.dim("n")),
    ("not empty", lambda w, s: w.input("", ckw.f32, 4)),
    ("between 0 and", lambda w, s: w.input("b", ckw.f32, -1)),
    ("known before the launch", lambda w, s: w.output("b", ckw.f32, s.at[0])),
    ("known before the launch", lambda w, s: w.require(s.flag)),
    ("can never hold", lambda w, s: w.require(s.n < 0)),
    ("fits in u8", lambda w, s: w.output("b", ckw.u8, 4, init=-1)),
    ("set once", lambda w, s: w.grid(s.a)),
    ("this writer's samplers", lambda w, s: w.grid(s.tensor)),
    ("one to three axes", lambda w, s: w.launch((1, 2), group=4)),
    ("both must be spread", lambda w, s: w.grid(s.a, axes=0, band=2)),
    ("no axis 2", lambda w, s: w.grid(s.a, axes=2)),
    ("no axis 1", lambda w, s: w.global_id(1)),
    ("w.grid or w.launch", lambda w, s: ckw.KernelWriter("k").finish()),
    ("w.grid or w.launch", lambda w, s: ckw.KernelWriter("k").print("padding would print this too")),
    ("w.grid or w.launch", lambda w, s: ckw.KernelWriter("k").output("b", ckw.f32, 4).sampler().store(0, 1)),
    ("start a new one", lambda w, s: (w.finish(), s.tile + 1)),
    ("start a new one", lambda w, s: (w.finish(), w.require(True))),
    ("ckw.Target", lambda w, s: ckw.KernelWriter("k", "gpu")),
    ("group=", lambda w, s: w.barrier()),
    ("group=", lambda w, s: w.local_id()),
    ("group=", lambda w, s: s.tensor.sampler((2, 4), layout=SPREAD).load(s.at)),
    ("bytes of local memory", lambda w, s: w.local("big", ckw.f32, (128, 65))),
    ("Python integer", lambda w, s: w.local("shared", ckw.f32, s.n)),
    # Samplers and helpers
    ("w.inout", lambda w, s: s.a.store(s.at, 1)),
    ("w.inout", lambda w, s: s.a.atomic("add", s.at, 1)),
    ("w.inout", lambda w, s: s.out.load(s.at)),
    ("needs 2 coordinates", lambda w, s: s.a.load(0)),
    ("Python integer", lambda w, s: s.tensor.sampler((s.n, 4))),
    ("has no z axis", lambda w, s: s.tensor.sampler(4, z=Edge.CLAMP)),
    ("ckw.Edge.fill(0)", lambda w, s: s.tensor.sampler(4, x="clamp")),
    ("three or more axes", lambda w, s: s.tensor.sampler(4, collapse=True)),
    ("more axes than", lambda w, s: s.counts.tensor.sampler((2, 4))),
    ("does not fit", lambda w, s: s.counts.tensor.sampler(4, x=Edge.fill(-math.inf))),
    ("sampler.valid", lambda w, s: Edge.fill(s.n)),
    ("multiples of the layout's", lambda w, s: s.tensor.sampler((3, 4), layout=SPREAD)),
    ("w.grid gave", lambda w, s: s.tensor.sampler((2, 4), x=Edge.OVERLAPPING_MIN).load(s.at)),
    ("only one", lambda w, s: s.a.load(s.at, step=2, rows=w.constant([0, 1]))),
    ("integer tile of shape", lambda w, s: s.a.load(s.at, rows=w.constant([0, 1, 2]))),
    ("init=0", lambda w, s: s.out.atomic("add", s.at, 1)),
    ("init=0", lambda w, s: s.out.store(s.at, 1, rows=w.constant([0, 5]))),
    ("init=0", lambda w, s: s.out.store((s.counts.load(0), 0), 1)),
    ("mask=sampler.valid", lambda w, s: s.counts.atomic("add", s.tile[0, 0].astype(ckw.i32) + 1, 1)),
    ("mask=sampler.valid", lambda w, s: s.counts.atomic("add", w.var(s.counts.load(0)), 1)),
    ("one of", lambda w, s: s.counts.atomic("sub", 0, 1)),
    ("init=0", lambda w, s: s.out.scatter(s.at, 1)),
    ("needs 2 coordinates", lambda w, s: s.a.gather(s.tile.astype(ckw.i32))),
    ("must be an integer", lambda w, s: s.a.gather((0, s.tile))),
    ("tile of indices", lambda w, s: s.counts.scatter(0, s.tile.astype(ckw.i32))),
    (".astype(ckw.i32)", lambda w, s: s.counts.load(0, s.flag, s.tile.sum())),
    ("does not fit", lambda w, s: s.a.gather((0, 0), s.flag, s.tile)),
    ("needs expected=", lambda w, s: s.counts.atomic("compare_exchange", 0, 1)),
    ("no other atomic", lambda w, s: s.counts.atomic("add", 0, 1, expected=0)),
    ("no atomic xor", lambda w, s: s.out.atomic("xor", s.at, 1)),
    ("use a buffer", lambda w, s: w.input("b", ckw.i32, 4, storage="image2d")),
    ("whole texels", lambda w, s: w.output("b", ckw.f32, 8, storage="image2d").sampler(3).store(0, 1)),
    ("whole texels", lambda w, s: w.output("b", ckw.f32, 8, storage="image2d").sampler(4).store(s.n, 1)),
    ("image memory", lambda w, s: ckw.MemoryOpImage2dHelper(s.a, "load")),
    ("initialize first", lambda w, s: ckw.MemoryOpBufferHelper(s.a, "load").write_row(0, 0)),
    ("call finalize()", lambda w, s: ckw.MemoryOpBufferHelper(s.out, "store").initialize(s.tile, 0)),
    ("into a Var", lambda w, s: ckw.MemoryOpBufferHelper(s.a, "load").initialize(s.tile, 0)),
    ("like=sampler", lambda w, s: ckw.MemoryOpBufferHelper(s.a, "load").initialize(w.var(0.0), 0)),
    ("axes before y", lambda w, s: ckw.MemoryOpBufferHelper(s.a, "load").initialize(None, 0, 1)),
    # Control flow and text
    ("cannot be 0", lambda w, s: w.range(0, 4, 0)),
    ("negative step", lambda w, s: reversed(w.range(4))),
    ("inside a w.range", lambda w, s: w.break_()),
    ("inside a w.range", lambda w, s: w.continue_()),
    ("a string", lambda w, s: w.prelude(None)),
    ("a seed or a counter", lambda w, s: ckw.random.uniform(1, s.tile)),
    ("a seed or a counter", lambda w, s: ckw.random.normal(2**64, s.n)),
    ("no axis 2", lambda w, s: s.tile.cumsum(2)),
    ("pass x=", lambda w, s: w.raw("$x;")),
    ("take a row", lambda w, s: w.raw("$x;", x=s.tile)),
    ("a string", lambda w, s: w.raw(["a;", "b;"])),
]
IN_GROUPS_OF_EIGHT = [
    ("same layout=", lambda w, s: s.tensor.sampler((2, 4), layout=SPREAD).load((0, 0)) + s.tile),
    ("same layout=", lambda w, s: s.out.store(s.at, w.var(s.tensor.sampler((2, 4), layout=SPREAD).load((0, 0))))),
    ("to_layout", lambda w, s: s.tensor.sampler((2, 4), layout=SPREAD).load((0, 0))[0]),
    ("reduction axis", lambda w, s: s.tensor.sampler((2, 4), layout=SPREAD).load((0, 0)) @ s.tile.T),
    ("make them equal", lambda w, s: s.tensor.sampler((4, 4), layout=Layout.lanes(4, 4)).load((0, 0))),
    ("make them equal", lambda w, s: w.var(1, like=s.tensor.sampler((4, 4), layout=Layout.lanes(4, 4))).sum()),
    ('"sum", "prod"', lambda w, s: w.group_reduce("mean", s.tile)),
    ("layout=tile.layout", lambda w, s: s.counts.store(0, w.var(1, layout=SPREAD, dtype=ckw.i32).max())),
    ("only one of them", lambda w, s: s.counts.tensor.sampler(layout=SPREAD).atomic("add", 0, 1) + 1),
    ("only one of them", lambda w, s: s.counts.tensor.sampler(layout=SPREAD).atomic("add", 0, 1, step=2) + 1),
    ("pad the launch", lambda w, s: s.counts.atomic("add", w.local_id(), 1)),
    ("pad the launch", lambda w, s: s.counts.atomic("add", 0, 1, mask=w.local_id() == 7)),
    ("pad the launch", lambda w, s: s.counts.atomic("add", 0, 1, mask=(w.local_id() + 1) % 8 == 0)),
    ("pad the launch", lambda w, s: s.counts.atomic("add", 0, w.local("t", ckw.i32, 8).sampler().load(w.local_id()))),
    ("pad the launch", lambda w, s: s.out.store(s.at - w.local_id(), 1)),
    ("pad the launch", lambda w, s: s.out.tensor.sampler((2, 4), layout=SPREAD).store((w.group_id(), 0), 1)),
]
# fmt: on


@pytest.mark.parametrize(("words", "mistake"), MISTAKES)
def test_mistake(words, mistake):
    assert_refused(mistake, words)


@pytest.mark.parametrize(("words", "mistake"), IN_GROUPS_OF_EIGHT)
def test_mistake_in_a_group(words, mistake):
    assert_refused(mistake, words, group=8)


@refused("pad the launch", group=8)
def test_the_last_lane_may_be_padding(w, s):
    with w.when(w.local_id() == 7):
        s.counts.store(w.group_id(), 1)


@refused("pad the launch", group=8)
def test_a_flush_in_a_loop_would_lose_bins(w, s):
    for at in w.range(w.local_id(), 256, 8):
        s.counts.atomic("add", at, 1)


def test_padding_may_skip_its_own_writes_and_the_first_lanes():
    s = Scene(group=8)
    w, lane = s.w, s.w.local_id()
    with w.when(lane < 4):
        s.out.store(s.at, lane.astype(ckw.f32))
    total = w.group_reduce("max", s.tile.max())
    with w.when(lane == 0):
        s.counts.store(w.group_id(), total.astype(ckw.i32))
    s.counts.store(s.counts.atomic("add", 0, 1), 1)
    assert repr(w.finish()) == "<Kernel scene(a, out, counts)>"


@refused("never ends")
def test_a_loop_needs_a_way_out_of_its_own(w, s):
    for _ in w.loop():  # here
        for _ in w.range(3):
            w.break_()


@refused("move it out")
def test_a_requirement_cannot_be_conditional(w, s):
    with w.when(s.n > 4):
        w.require(s.n % 4 == 0)


def test_a_tile_has_a_length():
    assert len(Scene().tile) == 2


def test_emit_takes_a_target():
    with pytest.raises(ckw.ArgumentError, match=r"Target\.named"):
        Scene().w.finish().emit("h100")


@refused("already written")
def test_row_written_twice(w, s):
    helper = ckw.MemoryOpBufferHelper(s.a, "load")
    helper.initialize(None, 0)
    helper.write_row(0, 0)
    helper.write_row(0, 1)


@refused("same device block")
def test_helper_used_across_blocks(w, s):
    helper = ckw.MemoryOpBufferHelper(s.out, "store")
    helper.initialize(s.tile, 0)
    with w.when(s.flag):
        helper.write_row(0, 0)


@pytest.mark.parametrize(("width", "shift"), [(4, 1), (4, -1), (8, 0), (2, 4)])
def test_overlapping_min_needs_its_own_grid(width, shift):
    w = ckw.KernelWriter("k")
    tensor = w.inout("a", ckw.f32, "N")
    (x,) = w.grid(tensor.sampler(4, x=Edge.OVERLAPPING_MIN))
    with pytest.raises(ckw.AuthorError, match="pass that origin unchanged"):
        tensor.sampler(width, x=Edge.OVERLAPPING_MIN).load(x + shift)


def test_limits_are_the_targets():
    w = ckw.KernelWriter("k", ckw.Target(name="small", max_group_size=256, local_memory_bytes=1024))
    w.local("first", ckw.f32, 256)
    with pytest.raises(ckw.LimitError, match="1024"):
        w.local("second", ckw.u8, 1)
    with pytest.raises(ckw.LimitError, match="256"):
        w.launch(512, group=512)

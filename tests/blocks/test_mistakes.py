"""Each mistake in a block kernel gets an error of ours, with the author's line and the cause."""

import inspect

import pytest

import ckw_py as ckw
from ckw_py import Edge


class Scene:
    """A kernel that has been begun, with one of each thing that a mistake needs."""

    def __init__(self):
        self.w = w = ckw.BlockWriter("scene")
        self.m, self.n = w.block_sizes("m", "n")
        self.tensor = w.input("a", ckw.f32, ("M", "N"))
        self.a = self.tensor.sampler((self.m, self.n))
        self.out = w.output("out", ckw.f32, ("M", "N")).sampler((self.m, self.n))
        self.counts = w.inout("counts", ckw.i32, "N").sampler(())
        self.at = w.grid(self.out)
        self.tile = self.a.load(self.at)
        self.fixed = self.tensor.sampler((2, 4)).load(self.at)
        self.rows = self.tensor.sampler((self.m, "N")).load((self.at[0], 0))
        self.flag = self.tile.max() > 0


# One a line, since the error must point at that line.
# fmt: off
MISTAKES = [
    # Python looks at a device value.
    ("w.when", lambda w, s: 1 if s.flag else 0),
    ("w.when", lambda w, s: 1 if s.m > 4 else 0),
    ("w.range", lambda w, s: range(s.m)),
    ("tile.shape[0]", lambda w, s: len(s.tile)),
    ("tile.shape[0]", lambda w, s: list(s.rows)),
    ("sampler", lambda w, s: s.tile + s.a),
    ("sampler", lambda w, s: s.tensor[0, 0]),
    ("another writer", lambda w, s: s.tile + Scene().tile),
    ("another writer", lambda w, s: s.tensor.sampler(Scene().m)),
    ("another writer", lambda w, s: w.var(0, like=Scene().a)),
    ("another writer", lambda w, s: w.indices(Scene().tile)),
    ("start a new one", lambda w, s: (w.finish(), s.tile + 1)),
    ("start a new one", lambda w, s: (w.finish(), w.block_sizes("k"))),
    # Extents
    ("a name for each size", lambda w, s: w.block_sizes()),
    ("a block size", lambda w, s: w.block_sizes(("k", "l"))),
    ("choose another", lambda w, s: w.block_sizes("N")),
    ("choose another", lambda w, s: w.scalar("m", ckw.i32)),
    ("block size", lambda w, s: w.input("b", ckw.f32, "m")),
    ("check its spelling", lambda w, s: s.tensor.sampler("K")),
    ("block size", lambda w, s: s.tensor.sampler("m")),
    ("at least 1", lambda w, s: s.tensor.sampler((0, 4))),
    ("must be an integer", lambda w, s: s.tensor.sampler(s.m / 2)),
    ("loop over blocks and mask", lambda w, s: s.tensor.sampler(s.at[0] + 1)),
    ("loop over blocks and mask", lambda w, s: s.tensor.sampler(s.counts.load(0))),
    ("cannot mix", lambda w, s: s.tensor.sampler(ckw.minimum(s.n, w.dim("N")))),
    ("before block sizes are chosen", lambda w, s: w.output("b", ckw.f32, w.dim("M") // s.m)),
    ("before block sizes are chosen", lambda w, s: w.require(w.dim("M") % s.m == 0)),
    ("known before the launch", lambda w, s: w.output("b", ckw.f32, s.at[0])),
    ("known before the launch", lambda w, s: w.require(s.flag)),
    # Shapes
    ("(m, n) and (n, m) do not broadcast", lambda w, s: s.tile + s.tile.T),
    ("(m, n) and (m, N) do not broadcast", lambda w, s: s.tile + s.rows),
    ("(m, n) and (m,) do not broadcast", lambda w, s: s.tile - s.tile.max(1)),
    ("does not fit", lambda w, s: s.out.store(s.at, s.fixed)),
    ("does not fit", lambda w, s: s.out.store(s.at, 1, mask=s.rows > 0)),
    ("does not fit", lambda w, s: w.var(s.tile, shape=s.n)),
    ("at most two axes", lambda w, s: w.var(0, shape=(2, s.m, s.n))),
    ("at most two axes", lambda w, s: s.tile[None]),
    ("more axes than", lambda w, s: s.counts.tensor.sampler((s.m, s.n))),
    (".T", lambda w, s: s.tile @ s.tile),
    ("accumulator", lambda w, s: w.var(s.tile).mma(s.tile, s.tile.T)),
    ("no fixed length", lambda w, s: s.tile[0]),
    ("no fixed length", lambda w, s: w.var(s.rows).__setitem__((..., 0), 1)),
    ("trim a margin", lambda w, s: s.tile[1:]),
    ("trim a margin", lambda w, s: s.rows[:, :4]),
    ("trim a margin", lambda w, s: s.tensor.sampler(s.n + 2).load(s.at)[2:-1]),
    ("steps of 1", lambda w, s: s.fixed[:, ::2]),
    ("ckw.where", lambda w, s: s.fixed[s.at[0]]),
    ("out of range", lambda w, s: s.fixed[2]),
    ("takes nothing", lambda w, s: s.fixed[:, 4:]),
    ("no axis 2", lambda w, s: s.tile.argmax(2)),
    ("index or reduce", lambda w, s: w.when(s.tile > 0)),
    ("index or reduce", lambda w, s: w.print(s.tile)),
    # Types
    (".astype(ckw.i32)", lambda w, s: s.counts.store(0, s.tile.sum())),
    (".astype(ckw.i32)", lambda w, s: s.counts.store(0, s.m)),
    (".astype(ckw.bool_)", lambda w, s: s.out.store(s.at, 1, mask=s.tile)),
    (".astype(ckw.i32)", lambda w, s: w.var(0, like=s.a, dtype=ckw.i32).mma(s.tile, s.tile.T @ s.tile)),
    ("use //", lambda w, s: s.a.load((s.m / 2, 0))),
    # Samplers
    ("w.inout", lambda w, s: s.a.store(s.at, 1)),
    ("w.inout", lambda w, s: s.out.load(s.at)),
    ("needs 2 coordinates", lambda w, s: s.a.load(0)),
    ("only one", lambda w, s: s.a.load(s.at, step=2, rows=w.indices(s.a)[0])),
    ("shape (m,) or (m, 1)", lambda w, s: s.a.load(s.at, rows=w.indices(s.a)[1])),
    ("init=0", lambda w, s: s.out.scatter(s.at, 1)),
    ("needs 2 coordinates", lambda w, s: s.a.gather(s.tile.astype(ckw.i32))),
    ("must be an integer", lambda w, s: s.a.gather((0, s.tile))),
    ("tile of indices", lambda w, s: s.counts.scatter(0, s.tile.astype(ckw.i32))),
    (".astype(ckw.i32)", lambda w, s: s.counts.load(0, s.flag, s.tile.sum())),
    ("does not fit", lambda w, s: s.a.gather((0, 0), s.flag, s.tile)),
    ("needs expected=", lambda w, s: s.counts.atomic("compare_exchange", 0, 1)),
    ("KernelWriter", lambda w, s: w.prelude("")),
    ("init=0", lambda w, s: s.out.atomic("add", s.at, 1)),
    ("init=0", lambda w, s: s.out.store(s.at, 1, rows=w.indices(s.a)[0])),
    ("init=0", lambda w, s: s.out.store((s.tile.sum(1).argmax(0), 0), 1)),
    ("mask=sampler.valid", lambda w, s: s.counts.atomic("add", w.var(s.counts.load(0)), 1)),
    ("does not fit", lambda w, s: s.counts.tensor.sampler(s.n, x=Edge.fill(0.5))),
    ("whole texels", lambda w, s: w.output("b", ckw.f32, 8, storage="image2d").sampler(3).store(0, 1)),
    # The grid, and what only a KernelWriter has
    ("called once", lambda w, s: w.grid(s.a)),
    ("this writer's samplers", lambda w, s: w.grid(s.tensor)),
    ("call w.grid first", lambda w, s: ckw.BlockWriter("k").finish()),
    ("call w.grid first", lambda w, s: ckw.BlockWriter("k").output("b", ckw.f32, 4).sampler().store(0, 1)),
    ("inside a w.range", lambda w, s: w.break_()),
    ("KernelWriter", lambda w, s: w.barrier()),
    ("KernelWriter", lambda w, s: s.tile.layout),
    ("KernelWriter", lambda w, s: s.tile.to_layout(ckw.Layout.lanes(2, 4))),
    ("KernelWriter", lambda w, s: ckw.MemoryOpBufferHelper(s.a, "load")),
    ("use .load", lambda w, s: s.a.stage(s.at)),
]
# fmt: on


def assert_refused(words, mistake, finish=lambda w: w.finish(), error=ckw.AuthorError):
    """The error must hold `words`, and point at the line marked `# here`, or else at the function's last."""
    lines, first = inspect.getsourcelines(mistake)
    marked = next((at for at, line in enumerate(lines) if line.rstrip().endswith("# here")), len(lines) - 1)
    scene = Scene()
    with pytest.raises(error) as caught:
        mistake(scene.w, scene)
        finish(scene.w)
    assert words in caught.value.args[0]
    assert caught.value.location == (__file__, first + marked)
    return caught.value.args[0]


@pytest.mark.parametrize(("words", "mistake"), MISTAKES)
def test_mistake(words, mistake):
    assert_refused(words, mistake)


def rebinds_a_tile(w, s):
    total = s.tile
    for k in w.range(0, w.dim("N"), s.n):  # here
        total = total + s.a.load((0, k))


def uses_a_tile_after_its_block(w, s):
    with w.when(s.flag):
        doubled = s.tile * 2
    s.out.store(s.at, doubled)


def leaves_by_pythons_break(w, s):
    for _ in w.range(4):  # here
        break


def updates_a_snapshot(w, s):
    row = w.var(s.fixed)[0]
    row += 1


def requires_under_a_branch(w, s):
    with w.when(s.flag):
        w.require(w.dim("N") > 4)


@pytest.mark.parametrize(
    ("words", "mistake"),
    [
        ("w.var(", rebinds_a_tile),
        ("make a w.var before the block", uses_a_tile_after_its_block),
        ("w.break_()", leaves_by_pythons_break),
        ("update the variable itself", updates_a_snapshot),
        ("move it out", requires_under_a_branch),
    ],
)
def test_mistake_around_a_device_block(words, mistake):
    assert_refused(words, mistake)


def keeps_a_whole_matrix(w, s):
    whole = s.tensor.sampler(("M", "N"))
    total = w.var(0, like=whole)  # here
    total += whole.load((0, 0))
    s.out.store(s.at, total.sum())


def multiplies_whole_matrices(w, s):
    whole = s.tensor.sampler(("M", "N")).load((0, 0))
    product = whole @ whole.T  # here
    s.out.store(s.at, product.sum())


@pytest.mark.parametrize("target", ["h100", "cpu"])
@pytest.mark.parametrize("program", [keeps_a_whole_matrix, multiplies_whole_matrices])
def test_a_program_that_cannot_be_placed_is_refused_with_the_reason_and_the_fix(program, target):
    def lower(w):
        w.finish().explicit(ckw.Target.named(target), M=5000, N=5000)

    message = assert_refused(f"cannot be placed on {target}", program, lower, ckw.LimitError)
    assert "where the limit is" in message and "w.block_sizes" in message


def test_a_pinned_size_that_leaves_an_extent_empty_is_refused():
    def halves(w, s):
        s.out.store(s.at, s.tensor.sampler(s.n // 2).load(s.at).sum())

    assert_refused("would be 0", halves, lambda w: w.finish().explicit(ckw.Target.named("cpu"), n=1))

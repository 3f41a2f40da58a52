"""Checks the error that a mistake gives."""

import inspect

import pytest

import ckw_py as ckw


class Scene:
    """A kernel that has been begun, with one of each thing that a mistake needs."""

    def __init__(self, group=None):
        self.w = w = ckw.KernelWriter("scene")
        self.tensor = w.input("a", ckw.f32, ("M", "N"))
        self.a = self.tensor.sampler((2, 4))
        self.out = w.output("out", ckw.f32, ("M", "N")).sampler((2, 4))
        self.counts = w.inout("counts", ckw.i32, "N").sampler(())
        self.at = w.grid(self.out, group=group)
        self.n = w.dim("N")
        self.tile = self.a.load(self.at)
        self.flag = self.tile[0, 0] > 0


def assert_refused(mistake, words, group=None):
    """The error must hold `words`, and point at the line marked `# here`, or else at the function's last."""
    lines, first = inspect.getsourcelines(mistake)
    marked = next((at for at, line in enumerate(lines) if line.rstrip().endswith("# here")), len(lines) - 1)
    scene = Scene(group)
    with pytest.raises(ckw.AuthorError) as caught:
        mistake(scene.w, scene)
        scene.w.finish()
    assert words in caught.value.args[0]
    assert caught.value.location == (mistake.__code__.co_filename, first + marked)
    assert lines[marked].strip() in str(caught.value)


def refused(words, group=None):
    """Makes a test of a function that makes a mistake with a writer and a scene."""
    return lambda mistake: lambda: assert_refused(mistake, words, group)


def accepted(program):
    """Makes a test of a function that looks like a mistake and is none."""

    def test():
        scene = Scene()
        program(scene.w, scene)
        assert isinstance(scene.w.finish(), ckw.Kernel)

    return test

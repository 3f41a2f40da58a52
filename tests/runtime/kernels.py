"""The few kernels that the runtime's tests share, since each build takes a while."""

from functools import cache

import ckw_py as ckw


@cache
def shift(dtype=ckw.f32, names=("a", "by", "c"), **edges):
    """c = a + by"""
    w = ckw.KernelWriter("shift")
    a = w.input(names[0], dtype, ("M", "N")).sampler((1, 4), **edges)
    by = w.scalar(names[1], dtype)
    c = w.output(names[2], dtype, ("M", "N")).sampler((1, 4))
    origin = w.grid(c)
    c.store(origin, a.load(origin) + by)
    return w.finish()


@cache
def split():
    """total += a, and twice = 2 * a"""
    w = ckw.KernelWriter("split")
    a = w.input("a", ckw.i32, ("N",)).sampler((4,))
    total = w.inout("total", ckw.i32, ("N",)).sampler((4,))
    twice = w.output("twice", ckw.i32, ("N",)).sampler((4,))
    origin = w.grid(a)
    total.store(origin, total.load(origin) + a.load(origin))
    twice.store(origin, 2 * a.load(origin))
    return w.finish()


@cache
def prefix(init=None):
    """c[:len(a)] = a, and the rest of c is left alone. `extra` says how long that rest is."""
    w = ckw.KernelWriter("prefix")
    a = w.input("a", ckw.f32, ("N",)).sampler((1,))
    extra = w.scalar("extra", ckw.i32)
    w.require(extra <= 100, "extra must be at most 100")
    c = w.output("c", ckw.f32, (w.dim("N") + extra,), init=init).sampler((1,))
    origin = w.grid(a)
    c.store(origin, a.load(origin))
    return w.finish()


@cache
def resize(edge=None):
    """c[i] = a[i] + 1, where c has a length of its own."""
    w = ckw.KernelWriter("resize")
    a = w.input("a", ckw.f32, ("K",)).sampler((1,), x=edge or ckw.Edge.fill(0))
    c = w.output("c", ckw.f32, ("N",)).sampler((1,))
    origin = w.grid(c)
    c.store(origin, a.load(origin) + 1)
    return w.finish()


@cache
def double_image(dtype=ckw.f32):
    w = ckw.KernelWriter("double_image")
    a = w.input("a", dtype, ("D", "H", "W"), storage="image2d").sampler((1, 4))
    c = w.output("c", dtype, ("D", "H", "W"), storage="image2d").sampler((1, 4))
    origin = w.grid(c)
    c.store(origin, 2 * a.load(origin))
    return w.finish()

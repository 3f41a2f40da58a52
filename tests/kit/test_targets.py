import pytest

import ckw_py as ckw


def staging(dtype, elements):
    w = ckw.KernelWriter("staging", ckw.Target(name="roomy", local_memory_bytes=2**20))
    out = w.output("out", dtype, 2).sampler()
    (i,) = w.grid(out, group=2)
    shared = w.local("shared", dtype, elements).sampler()
    shared.store(i, 1)
    w.barrier()
    out.store(i, shared.load(1 - i))
    return w.finish()


@pytest.mark.parametrize(
    ("name", "dtype", "elements", "words"),
    [
        ("H100", ckw.f32, 57 * 1024, "local memory, but h100 has 232448"),
        ("a100", ckw.f32, 13 * 1024, "local memory, but a100 has 49152"),
        ("mali-g52", ckw.f32, 9 * 1024, "local memory, but mali-g52 has 32768"),
        ("mali-g52", ckw.f64, 2, "needs fp64, which mali-g52 lacks"),
    ],
)
def test_a_kernel_that_would_not_fit_is_refused(device, name, dtype, elements, words):
    with pytest.raises(ckw.LimitError, match=words):
        device.compile(staging(dtype, elements), fits=ckw.Target.named(name))


@pytest.mark.parametrize("field", [{"kind": "GPU"}, {"max_group_size": 0}, {"cuda_arch": "sm_90"}])
def test_a_target_refuses_nonsense(field):
    with pytest.raises(ckw.ArgumentError, match=next(iter(field))):
        ckw.Target(name="mine", **field)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ckw.ArgumentError, match=r"'h1000'.*h100, a100, .*mali-g52"):
        ckw.Target.named("h1000")

"""Arrays of other libraries: DLPack, the buffer protocol and PyTorch."""

import array
import ctypes
import runpy
import weakref

import numpy as np
import pyopencl.array
import pytest
from onnx import TensorProto, helper

import ckw_py as ckw
from benchmarks.samples import SAMPLES
from ckw_py import ops
from ckw_py.runtime import foreign

from . import kernels


class Exported:
    """Has DLPack and nothing else."""

    def __init__(self, array, device=1):
        self._array, self._device = array, device

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._device, 0


class OldExported(Exported):
    def __dlpack__(self, stream=None):
        return self._array.__dlpack__()


class ExportedBf16(Exported):
    def __dlpack__(self, stream=None):
        capsule = self._array.view(np.uint16).__dlpack__()
        address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = address_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint8.from_address(address + 20).value = 4  # In dlpack.h, DLTensor.dtype.code = kDLBfloat.
        return capsule


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def negation(device):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, (3, 4)) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "negation", [x], [y])
    return ckw.onnx.prepare(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), device)


def numbers(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("wrap", [Exported, OldExported, memoryview])
@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.int64, np.float16, np.float32, np.float64])
def test_a_view_is_of_the_same_memory(wrap, dtype):
    whole = numbers(4, 6).astype(dtype)
    for x in (whole, whole.T, whole[::-2, 1::2], whole[1, 2, ...]):
        view = foreign.adopt("x", wrap(x))
        assert (view.dtype, view.shape, view.strides) == (x.dtype, x.shape, x.strides)
        assert view.ctypes.data == x.ctypes.data and view.flags.writeable
    assert foreign.adopt("x", wrap(whole[:0])).shape == (0, 6)


def test_a_view_of_bf16_holds_its_memory_and_then_lets_it_go():
    x = numbers(5).astype(ckw.bf16.dtype)
    view, alive = foreign.adopt("x", ExportedBf16(x))[1:].view(np.ndarray), weakref.ref(x)
    del x
    assert alive() is not None and view.dtype == ckw.bf16.dtype and view.tolist() == [1, 2, 3, 4]
    del view
    assert alive() is None


@pytest.mark.parametrize("wrap", [Exported, OldExported, memoryview])
def test_kernels_operators_and_models_take_them(wrap, shift, negation, device):
    x, memory = numbers(6, 4)[::2], np.zeros((3, 8), np.float32)
    result = shift(wrap(x), 1)
    assert type(result) is np.ndarray and (result == x + 1).all()
    launch = shift.bind(wrap(x), 2, out := wrap(memory[:, :4]))
    x += 10
    launch()
    assert launch.outputs is out and (memory[:, :4] == x + 2).all() and not memory[:, 4:].any()
    assert ops.copy(wrap(x), out=out, device=device) is out and (memory[:, :4] == x).all()
    (negated,) = negation.run(wrap(x))
    assert type(negated) is np.ndarray and (negated == -x).all()
    assert (ckw.tuning.Tunable(kernels.shift(), device=device)(wrap(x), by=3) == x + 3).all()


def test_the_standard_librarys_arrays(split):
    total = (ctypes.c_int32 * 3)(10, 20, 30)
    same, twice = split(array.array("i", [1, 2, 3]), total)
    assert same is total and list(total) == [11, 22, 33] and twice.tolist() == [2, 4, 6]


def test_refusals(shift, device):
    x = numbers(2, 4)
    frozen = np.broadcast_to(x + 1, x.shape)
    for arguments, message in [
        ({"a": Exported(x, device=2)}, "'a' is on another device"),
        ({"a": Exported(x.astype(np.complex64))}, "'a' has type complex64"),
        ({"a": Exported(x.astype(">f4"))}, "'a' cannot share its memory"),
        ({"a": memoryview(x.astype(np.float64))}, "'a' has type float64"),
        ({"a": x, "c": memoryview(frozen)}, "'c' is written, but is read-only"),
        ({"a": x, "c": Exported(frozen)}, "'c' is written, but is read-only"),
    ]:
        with pytest.raises(ckw.ArgumentError, match=message):
            shift(by=1, **arguments)
    with pytest.raises(ckw.ArgumentError, match="'x' is on another device"):
        ops.copy(Exported(x, device=2), device=device)


def test_tensors_in_give_tensors_out(torch, shift, negation, device):
    x = torch.arange(12.0).reshape(4, 3).T
    torch.testing.assert_close(shift(x, 1), x + 1)
    torch.testing.assert_close(shift(x[:0], 1), x[:0] + 1)
    torch.testing.assert_close(negation.run(x).y, -x)
    torch.testing.assert_close(ckw.tuning.Tunable(kernels.shift(), device=device)(x, 1), x + 1)
    short = x.bfloat16()[:, ::2]
    torch.testing.assert_close(ops.relu(short - 4, device=device), (short - 4).relu())
    torch.testing.assert_close(ops.gather(short, torch.tensor([2, 0]), device=device), short[[2, 0]])
    torch.testing.assert_close(ops.sum(x, device=device), x.sum())
    assert foreign.adopt("x", short).ctypes.data == short.data_ptr()
    for out in (torch.empty(3, 4), np.empty((3, 4), np.float32)):
        assert shift(x, 2, out) is out and out.tolist() == (x + 2).tolist()
    on_device = pyopencl.array.zeros(device.queue, 4, np.int32)
    _, twice = device.compile(kernels.split())(torch.ones(4, dtype=torch.int32), on_device)
    assert twice.get().tolist() == [2] * 4


def test_tensors_that_are_refused(torch, shift, negation):
    weights = torch.ones(3, 4, requires_grad=True)
    for tensor, message in [
        (weights, "requires a gradient"),
        (weights.bfloat16(), "requires a gradient"),
        (torch.ones(3, 4, device="meta"), r"is on another device \(meta\)"),
        (torch.ones(3, 4).to_sparse(), "cannot share its memory.*Sparse"),
        (torch.ones(3, 4, dtype=torch.complex64).conj().imag, "cannot share its memory.*negative"),
    ]:
        for call in (lambda x: shift(x, 1), ops.relu, negation.run):
            with pytest.raises(ckw.ArgumentError, match=message):
                call(tensor)
    with torch.no_grad():
        torch.testing.assert_close(shift(weights, 1), weights + 1)


def test_pytorchs_own_dlpack(torch):
    x = torch.arange(24).bfloat16().reshape(4, 6)[1:, ::2]
    view = foreign.adopt("x", Exported(x))
    assert view.dtype == ckw.bf16.dtype and view.tolist() == x.tolist() and view.ctypes.data == x.data_ptr()


@pytest.mark.slow
def test_the_sample_operator(torch, capsys):
    runpy.run_path(str(SAMPLES / "torch_operator.py"), run_name="__main__")
    assert "match PyTorch" in capsys.readouterr().out

"""The functions of an `onnx.backend` module."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from onnx.backend.base import BackendRep, namedtupledict

from ckw_py.errors import ArgumentError, CkwError, DeviceError
from ckw_py.onnx.model import Model
from ckw_py.onnx.reading import Source
from ckw_py.ops import calling, copy
from ckw_py.runtime import Device, mirror
from ckw_py.runtime.network import KernelTime, LoadedNetwork, Store

# Networks, each for one set of input shapes, that a prepared model keeps.
_NETWORKS_KEPT = 64
_KINDS = {"CPU": "cpu", "CUDA": "gpu"}


class PreparedModel(BackendRep):
    """What `prepare` returns. It keeps the weights on the device, and takes any shapes that the model allows."""

    def __init__(self, model: Model, device: Device) -> None:
        self._model, self._device = model, device
        self._outputs = namedtupledict("Outputs", model.output_names)
        store = Store(device)

        def load(shapes: Any, contents: Any) -> LoadedNetwork:
            arrays = {
                name: np.frombuffer(data, model.inputs[name].dtype.dtype).reshape(dict(shapes)[name])
                for name, data in contents
            }
            return LoadedNetwork(store, model.network(device.target, dict(shapes), arrays))

        self._load = lru_cache(_NETWORKS_KEPT)(load)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The inputs that `run` takes, in order."""
        return tuple(self._model.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        """The outputs that `run` returns, in order."""
        return self._model.output_names

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes arrays by name or in order, or the only one. The outputs can be indexed by position or by name.

        They are NumPy arrays, unless some input is a `pyopencl.array.Array`. ONNX's `kwargs` are ignored.
        """
        network, arrays = self._find(inputs)
        return self._outputs(*network.run(arrays))

    def profile(self, inputs: Any) -> list[KernelTime]:
        """Runs the model, and returns the `name`, result `shape`, `launches` and `seconds` of each of its kernels."""
        network, arrays = self._find(inputs)
        return network.profile(arrays)

    def _find(self, inputs: Any) -> tuple[LoadedNetwork, list[Any]]:
        model = self._model
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(model.inputs):
                raise ArgumentError(f"the model takes the inputs {list(model.inputs)}, but got {len(given)}")
            inputs = dict(zip(model.inputs, given, strict=True))
        model.check_names(inputs)
        if missing := [name for name in model.inputs if name not in inputs]:
            raise ArgumentError(f"the model needs the input {missing[0]!r}")
        arrays = calling.as_arrays({name: inputs[name] for name in model.inputs}, {})
        for name, array in arrays.items():
            if array.dtype != (wanted := model.inputs[name].dtype.dtype):
                raise ArgumentError(f"the input {name!r} has type {array.dtype}, but the model takes {wanted}")
        shapes = tuple((name, array.shape) for name, array in arrays.items())
        contents = tuple(
            (name, mirror.to_host(self._device.queue, arrays[name]).tobytes()) for name in model.shape_inputs
        )
        return self._load(shapes, contents), [*map(self._in_c_order, arrays.values())]

    def _in_c_order(self, array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return np.require(array, requirements=["C", "A"])
        return array if array.flags.c_contiguous else copy(array, device=self._device)


def prepare(model: Source, device: Device | str | None = None, **kwargs: Any) -> PreparedModel:
    """Checks a model, given as a `ModelProto`, a path or bytes. Kernels are built when a run first needs them.

    `device` is a `ckw.Device`, or ONNX's "CPU" or "CUDA" (any GPU); by default, `Device.default()`.
    ONNX's `kwargs` are ignored.
    """
    return PreparedModel(Model.load(model), _find_device(device))


def run_model(model: Source, inputs: Any, device: Device | str | None = None, **kwargs: Any) -> tuple[Any, ...]:
    """`prepare(model, device).run(inputs)`."""
    return prepare(model, device).run(inputs)


def supports_device(device: str) -> bool:
    """Whether there is a working device for ONNX's "CPU" or "CUDA"."""
    try:
        _find_device(device)
    except CkwError:
        return False
    return True


def _find_device(device: Device | str | None) -> Device:
    if not isinstance(device, str):
        return calling.device_for({}, device)
    kind, _, number = device.partition(":")
    if kind not in _KINDS or not (number or "0").isdecimal():
        raise ArgumentError(f"'device' is {device!r}, but must be a ckw.Device, 'CPU' or 'CUDA', or such as 'CUDA:1'")
    if not number and Device.default().target.kind == _KINDS[kind]:
        return Device.default()
    found: Sequence[Device] = Device.all(_KINDS[kind])[int(number or 0) :]
    if not found:
        raise DeviceError(f"no working OpenCL device matches {device!r}; `ckw doctor` lists the devices")
    return found[0]

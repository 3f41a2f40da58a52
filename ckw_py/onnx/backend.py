"""The functions of an `onnx.backend` module."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from ckw_py.errors import ArgumentError, CkwError, DeviceError
from ckw_py.onnx.model import Model
from ckw_py.onnx.reading import Source
from ckw_py.onnx.support import NEWEST_OPSET
from ckw_py.ops import calling, copy
from ckw_py.runtime import Device, mirror
from ckw_py.runtime.network import KeptNetworks, KernelTime, LoadedNetwork, Store

# Networks, each for one set of input shapes, that a prepared model keeps.
_NETWORKS_KEPT = 64
# What the earlier ones may hold, besides twice the weights: a few rows and many rows want those packed differently.
_BYTES_KEPT = 2**27
_KINDS = {"CPU": "cpu", "CUDA": "gpu"}


class PreparedModel(BackendRep):
    """What `prepare` returns. It keeps the weights on the device, and takes any shapes that the model allows."""

    def __init__(self, model: Model, device: Device) -> None:
        self._model, self._device = model, device
        self._store = Store(device)
        self._networks = KeptNetworks(_NETWORKS_KEPT, _BYTES_KEPT + 2 * model.weight_bytes)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The inputs that `run` needs, in order."""
        return self._model.required_names

    @property
    def input_types(self) -> dict[str, np.dtype[Any]]:
        """NumPy's type for each input, also for those that have a default and may be given by name."""
        return {name: port.dtype.dtype for name, port in self._model.inputs.items()}

    @property
    def output_names(self) -> tuple[str, ...]:
        """The outputs that `run` returns, in order."""
        return self._model.output_names

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes arrays by name or in order, or the only one. The outputs can be indexed by position or by name.

        They are NumPy arrays, unless some input is a `pyopencl.array.Array`. ONNX's `kwargs` are ignored.
        """
        network, arrays = self._find(inputs)
        outputs: tuple[Any, ...] = _outputs(self.output_names, network.run(arrays))
        return outputs

    def profile(self, inputs: Any) -> list[KernelTime]:
        """Runs the model, and returns the `name`, result `shape`, `launches` and `seconds` of each of its kernels."""
        network, arrays = self._find(inputs)
        return network.profile(arrays)

    def _find(self, inputs: Any) -> tuple[LoadedNetwork, list[Any]]:
        model = self._model
        inputs = _by_name(inputs, model.required_names)
        model.check_names(inputs)
        if missing := [name for name in model.required_names if name not in inputs]:
            raise ArgumentError(f"the model needs the input {missing[0]!r}")
        arrays = calling.as_arrays({name: inputs[name] for name in model.inputs if name in inputs}, {})
        for name, array in arrays.items():
            if array.dtype != (wanted := model.inputs[name].dtype.dtype):
                raise ArgumentError(f"the input {name!r} has type {array.dtype}, but the model takes {wanted}")
        shapes = {name: array.shape for name, array in arrays.items()}
        contents = {x: mirror.to_host(self._device.queue, arrays[x]) for x in model.shape_inputs if x in arrays}
        network = self._networks.find(
            (*shapes.items(), *(data.tobytes() for data in contents.values())),
            sum(data.nbytes for data in contents.values()),
            lambda: LoadedNetwork(self._store, model.network(self._device.target, shapes, contents)),
        )
        return network, [*map(self._in_c_order, arrays.values())]

    def _in_c_order(self, array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return np.require(array, requirements=["C", "A"])
        return array if array.flags.c_contiguous else copy(array, device=self._device)


def _by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(given) != len(names):
        raise ArgumentError(f"the model takes the inputs {list(names)}, but got {len(given)}")
    return dict(zip(names, given, strict=True))


def _outputs(names: tuple[str, ...], arrays: Sequence[Any]) -> Any:
    return _outputs_type(names)(*arrays)


@lru_cache
def _outputs_type(names: tuple[str, ...]) -> Any:
    kind: Any = namedtupledict("Outputs", names)
    # Pickle cannot find a class that was made at run time.
    kind.__reduce__ = lambda self: (_outputs, (names, tuple(self)))
    return kind


def prepare(model: Source, device: Device | str | None = None, **kwargs: Any) -> PreparedModel:
    """Checks a model, given as a `ModelProto`, a path or bytes. Kernels are built when a run first needs them.

    `device` is a `ckw.Device`, or ONNX's "CPU" or "CUDA" (any GPU); by default, `Device.default()`.
    ONNX's `kwargs` are ignored.
    """
    return PreparedModel(Model.load(model), _find_device(device))


def run_model(model: Source, inputs: Any, device: Device | str | None = None, **kwargs: Any) -> tuple[Any, ...]:
    """`prepare(model, device).run(inputs)`."""
    return prepare(model, device).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Any, device: Device | str | None = None, outputs_info: Any = None, **kwargs: Any
) -> tuple[Any, ...]:
    """Runs one node, at the `opset_version` in `kwargs` or else the newest. `outputs_info` is not needed."""
    if not isinstance(node, onnx.NodeProto):
        raise ArgumentError(f"'node' must be an onnx.NodeProto, not {type(node).__name__}")
    arrays = calling.as_arrays(dict(_by_name(inputs, [name for name in node.input if name])), {})
    if missing := [name for name in node.input if name and name not in arrays]:
        raise ArgumentError(f"the node needs the input {missing[0]!r}")
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(calling.dtype_of(name, x).dtype), x.shape)
        for name, x in arrays.items()
    ]
    graph = helper.make_graph([node], "node", declared, [onnx.ValueInfoProto(name=x) for x in node.output if x])
    opset = kwargs.get("opset_version", min(onnx.defs.onnx_opset_version(), NEWEST_OPSET))
    return run_model(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), arrays, device)


def is_compatible(model: Source, device: Device | str | None = None, **kwargs: Any) -> bool:
    """Whether `prepare` accepts the model and the device."""
    try:
        prepare(model, device)
    except CkwError:
        return False
    return True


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

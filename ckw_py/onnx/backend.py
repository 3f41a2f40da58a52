"""The functions of an `onnx.backend` module."""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import is_
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep

from ckw_py import progress
from ckw_py.errors import ArgumentError, CkwError, DeviceError, LimitError, OutOfBoundsError
from ckw_py.library.arrays import Arrays
from ckw_py.library.op import Op
from ckw_py.network import Network
from ckw_py.onnx.arguments import as_input, by_name, named_outputs
from ckw_py.onnx.model import Model
from ckw_py.onnx.own_operators import Operators
from ckw_py.onnx.reading import Source
from ckw_py.onnx.running import Observer, OutOfPatienceError, Ready, Run
from ckw_py.onnx.session import Carry, Session, read_carry
from ckw_py.onnx.stages import EarlierStages
from ckw_py.onnx.support import NEWEST_OPSET
from ckw_py.onnx.warming import Warming
from ckw_py.ops import calling, tuned
from ckw_py.plan import Plan
from ckw_py.runtime import Device, mirror, winners
from ckw_py.runtime.arguments import fingerprint
from ckw_py.runtime.carried import Carried
from ckw_py.runtime.kept import Kept
from ckw_py.runtime.network import KernelTime, LoadedNetwork
from ckw_py.runtime.replanning import GroupLimits, GroupTooLargeError
from ckw_py.runtime.store import Store
from ckw_py.sizes import EXACT, SizeClass, any_free
from ckw_py.tuning import searching

# Networks, each for one size class of inputs, that a prepared model keeps for each stage of a run.
_NETWORKS_KEPT = 64
# What the earlier ones may hold, besides twice the weights: a few rows and many rows want those packed differently.
_BYTES_KEPT = 2**27
_REPEATS_KEPT = 256
# On zeros, a loop's condition may hold for ever.
_TRIPS_WARMED = 64
_KINDS = {"CPU": "cpu", "CUDA": "gpu"}


class PreparedModel(BackendRep):
    """What `prepare` returns. It keeps the weights on the device, and takes any shapes that the model allows."""

    def __init__(self, model: Model, device: Device) -> None:
        self._model, self._device = model, device
        self._store = Store(device)
        model.weight_memory.release()
        budget = _BYTES_KEPT + 2 * model.weight_bytes
        self._networks = Kept[tuple[Hashable, LoadedNetwork]](_NETWORKS_KEPT, budget, lambda buffer: buffer.size)
        # By their `fingerprint`: the network and dims of inputs that have been checked before.
        self._repeats = Kept[tuple[weakref.ref[LoadedNetwork], list[int]]](_REPEATS_KEPT)
        # The dims whose ranges have proved too wide.
        self._bits: dict[Hashable, int] = {}
        self._group_limits = GroupLimits()
        # Each warming is done for each kind of session, whichever comes first. Plain runs carry nothing.
        self._warmings: list[Warming] = []
        self._carries: list[Carry] = [()]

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

        They are NumPy arrays, unless some input is a `pyopencl.array.Array` or a PyTorch tensor.
        ONNX's `kwargs` are ignored.
        """
        with progress.waiting("running", "the model", is_routine=True):
            return named_outputs(self.output_names, self._run(by_name(inputs, self._model.required_names)))

    def session(self, carry: Mapping[str, str]) -> Session:
        """For runs in which each output in `carry` feeds the input that it names, without leaving the device.

        An output that is its input with more concatenated to it, as a KV cache is, is appended to in place.
        """
        pairs = read_carry(self._model, carry)
        if pairs not in self._carries:
            for warming in self._warmings:
                self._warm(warming, pairs)
            self._carries.append(pairs)
        return Session(self._model, self._store, pairs, self._find)

    def warm(self, /, **dims: Any) -> None:
        """Plans and builds all that runs and sessions need for every combination of these values of the free dims.

        Each is a number, numbers, or a function of a dict of the others. A dim that is left out is 1.
        An input whose contents decide shapes needs an array, under its own name.
        """
        warming = Warming(self._model, dims)
        for carry in self._carries:
            self._warm(warming, carry)
        self._warmings.append(warming)

    def _warm(self, warming: Warming, carry: Carry) -> None:
        def run(inputs: dict[str, Any]) -> SizeClass:
            self._networks.most_entries = max(self._networks.most_entries, len(self._networks.values()) + 1)
            stages: list[LoadedNetwork] = []
            # PoCL compiles at the first launch. Zeros may be bad indices, which shows only once a stage has run.
            with suppress(OutOfBoundsError, OutOfPatienceError):
                find = partial(self._find, patience=_TRIPS_WARMED)
                stages.append(find(inputs, carry, at_early_stage=lambda stage, *_: stages.append(stage))[0])
                Session(self._model, self._store, carry, find).run(inputs)
            return stages[0].size_class

        with progress.waiting("warming", "the model"):
            warming.cover([name for _, name in carry], run)

    def profile(self, inputs: Any) -> list[KernelTime]:
        """Runs the model, and returns each kernel's `name`, result `shape`, `launches`, `seconds` and ONNX `nodes`."""
        rows: dict[Hashable, KernelTime] = {}

        def add(network: LoadedNetwork, arrays: list[Any], dims: list[int]) -> None:
            for row in network.profile(arrays, dims):
                if same := rows.get(key := (row.name, row.shape, row.nodes)):  # From an earlier trip of a loop.
                    row = row._replace(launches=same.launches + row.launches, seconds=same.seconds + row.seconds)
                rows[key] = row

        add(*self._find(inputs, at_early_stage=add))
        return sorted(rows.values(), key=lambda each: -each.seconds)

    def _run(self, inputs: Mapping[str, Any]) -> list[Any]:
        key = winners.generation, (facts := fingerprint(inputs))
        if (known := self._repeats.get(key)) and (network := known[0]()) and not searching.active.get():
            self._networks.renew(network)
            return network.run([inputs[name] for name in network.input_names], known[1], facts=facts)
        network, arrays, dims = self._find(inputs)
        are_as_given = all(map(is_, arrays, map(inputs.get, network.input_names)))
        if facts and are_as_given and self._model.goes_by_shapes and not network.follows_stages:
            self._repeats.add(key, (weakref.ref(network), dims), 0)
        return network.run(arrays, dims)

    def _find(
        self,
        inputs: Any,
        carry: Carry = (),
        held: Mapping[str, Carried] | None = None,
        at_early_stage: Observer | None = None,
        patience: int | None = None,
    ) -> Ready:
        """The run's last stage, for which any earlier ones are run. `held` has the inputs that a session has kept."""
        model, held = self._model, held or {}
        model.check_names(inputs := by_name(inputs, model.required_names))
        arrays, shapes = {}, {}
        for name, port in model.inputs.items():
            if carried := held.get(name):
                array, shapes[name] = carried
            elif name in inputs:
                array = as_input(self._device, name, inputs[name], port.dtype)
                shapes[name] = array.shape
            elif name in model.required_names:
                raise ArgumentError(f"the model needs the input {name!r}")
            else:
                continue
            arrays[name] = array
        contents = {x: mirror.to_host(self._device.queue, arrays[x]) for x in model.shape_inputs if x in arrays}
        dims = model.resolve(shapes)[1]
        staging = partial(self._stage, shapes, contents, carry)
        return Run(model, self._store, staging, arrays, held, dims, at_early_stage, patience).last_stage()

    def _stage(
        self,
        shapes: dict[str, Any],
        contents: dict[str, Any],
        carry: Carry,
        dims: dict[Hashable, int],
        earlier: EarlierStages,
        is_repeat: bool,
    ) -> tuple[LoadedNetwork, bool]:
        """With whether it had to be planned. The tuner sees only a loop's first trip."""
        model, values = self._model, list(dims.values())
        if not is_repeat and (search := searching.active.get()):
            planning = partial(tuned.search_and_plan, search, self._device)
            model.network(self._device.target, shapes, contents, planning, earlier=earlier)
        settings = ((data.shape, data.tobytes()) for data in contents.values())
        key = winners.generation, carry, earlier.key, *shapes, *dims, *settings
        for other, network in list(self._networks.values()):
            if other == key and network.size_class.holds(values):
                self._networks.renew(network)
                return network, False
        stages = len(earlier.read) + 2 * len(earlier.loops) + 1
        self._networks.most_entries = max(self._networks.most_entries, _NETWORKS_KEPT * stages if stages > 1 else 0)
        trace = partial(model.network, shapes=shapes, contents=contents, carry=carry, earlier=earlier)
        with progress.waiting("planning", "the model"):
            network = self._group_limits.retry(partial(self._load, trace, dims))
        model.weight_memory.release()
        self._networks.add(
            network, (key, network), sum(x.nbytes for x in contents.values()), filter(None, network.held)
        )
        return network, True

    def _load(self, trace: Callable[..., Network], dims: dict[Hashable, int]) -> LoadedNetwork:
        """For the widest size class that the model's operators allow."""
        size_class, exact = SizeClass(dims, self._bits), dict.fromkeys(dims, EXACT)
        while True:
            try:
                loaded = LoadedNetwork(self._store, self._network(trace, size_class))
                if not size_class.needs:
                    return loaded
            except GroupTooLargeError:
                raise
            except LimitError:
                # A capacity may pass a limit that these sizes keep.
                if not any_free(*size_class.dims.values()):
                    raise
            except Exception:
                # TooCoarse always leaves its needs, but NumPy turns it into errors of its own.
                if not size_class.needs:
                    raise
            self._bits = self._bits | size_class.needs
            size_class = SizeClass(dims, self._bits if size_class.needs else exact)

    def _network(self, trace: Callable[..., Network], size_class: SizeClass) -> Network:
        """A narrowed target here is for the fused elementwise kernels. Each operator has its own limit."""
        return self._group_limits.plan(self._device.target, partial(trace, planning=self._plan, size_class=size_class))

    def _plan(self, op: Op, arrays: Arrays) -> Plan:
        return self._group_limits.plan(self._device.target, partial(tuned.plan, self._device, op, arrays))


def prepare(
    model: Source, device: Device | str | None = None, *, operators: Operators | None = None, **kwargs: Any
) -> PreparedModel:
    """Checks a model, given as a `ModelProto`, a path or bytes. Kernels are built when a run first needs them.

    `device` is a `ckw.Device`, or ONNX's "CPU" or "CUDA" (any GPU); by default, `Device.default()`.
    `operators` maps "domain.Name" to a kernel for such nodes, or to a function that returns one. That gets the `dtype`
    and `rank` of each input, and attributes by name. ONNX's `kwargs` are ignored.
    """
    with progress.waiting("reading", "the model"):
        return PreparedModel(Model.load(model, operators), _find_device(device))


def run_model(model: Source, inputs: Any, device: Device | str | None = None, **kwargs: Any) -> tuple[Any, ...]:
    """`prepare(model, device).run(inputs)`."""
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Any, device: Device | str | None = None, outputs_info: Any = None, **kwargs: Any
) -> tuple[Any, ...]:
    """Runs one node, at the `opset_version` in `kwargs` or else the newest. `outputs_info` is not needed.

    `kwargs` may have `operators`, as for `prepare`.
    """
    if not isinstance(node, onnx.NodeProto):
        raise ArgumentError(f"'node' must be an onnx.NodeProto, not {type(node).__name__}")
    arrays = calling.as_arrays(dict(by_name(inputs, [name for name in node.input if name])), {})
    if missing := [name for name in node.input if name and name not in arrays]:
        raise ArgumentError(f"the node needs the input {missing[0]!r}")
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(calling.dtype_of(name, x).dtype), x.shape)
        for name, x in arrays.items()
    ]
    graph = helper.make_graph([node], "node", declared, [onnx.ValueInfoProto(name=x) for x in node.output if x])
    opset = kwargs.get("opset_version", min(onnx.defs.onnx_opset_version(), NEWEST_OPSET))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return run_model(model, arrays, device, **kwargs)


def is_compatible(model: Source, device: Device | str | None = None, **kwargs: Any) -> bool:
    """Whether `prepare` accepts the model and the device."""
    try:
        prepare(model, device, **kwargs)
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

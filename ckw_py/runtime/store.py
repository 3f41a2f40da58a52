"""A model's weights on a device."""

import threading
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl
import pyopencl.array
from numpy.typing import NDArray

from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.launching.shapes import image_extents
from ckw_py.network import Network
from ckw_py.plan import Operand, Plan
from ckw_py.runtime.arguments import DeviceArray
from ckw_py.runtime.device import Device


@dataclass(eq=False)
class _HeldImage:
    """Stands where a device array would, since a pyopencl.Image takes no weak reference."""

    base_data: cl.Image


class Store:
    """The weights and prepared arrays that the networks of one model share. Each lasts while some network needs it."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._arrays: WeakValueDictionary[str | Plan, DeviceArray | _HeldImage] = WeakValueDictionary()
        self._lock = threading.Lock()

    def fetch(self, network: Network, name: str) -> DeviceArray | _HeldImage:
        if name in network.weights:
            return self._uploaded(name, network.weights[name])
        setup = network.makers[name]
        if (array := self._arrays.get(setup)) is None:
            sources = [self.fetch(network, operand.name) for operand in setup.operands[:-1]]
            array = self._arrays[setup] = self.empty(setup.operands[-1])
            # Waiting frees the sources before the next ones are sent.
            result = array.base_data if isinstance(array, _HeldImage) else array
            self.device.compile(setup).bind(*sources, result)().wait()
        return array

    def empty(self, operand: Operand) -> DeviceArray | _HeldImage:
        if operand.storage == "image2d":
            return _HeldImage(
                self.device._session.allocate_image(operand.name, operand.dtype, image_extents(operand.shape))
            )
        size = MemoryLayout.fresh(operand.dtype, operand.shape).span_bytes
        buffer = self.device._session.allocate(operand.name, size, at_once=True, scratch=False)
        return pyopencl.array.Array(self.device.queue, operand.shape, operand.dtype.dtype, data=buffer)

    def _uploaded(self, name: str, data: NDArray[Any]) -> DeviceArray | _HeldImage:
        if (array := self._arrays.get(name)) is None:
            queue, buffer = self.device.queue, None
            shares = self.device.target.kind == "cpu" and data.ctypes.data % ALIGNMENT_BYTES == 0
            flags = cl.mem_flags.READ_ONLY | (cl.mem_flags.USE_HOST_PTR if shares else cl.mem_flags.COPY_HOST_PTR)
            try:
                if data.size:
                    buffer = cl.Buffer(queue.context, flags, hostbuf=data.reshape(-1).view(np.uint8))
            except cl.Error as error:
                raise self.device._session.failure("the upload of weights", error) from error
            array = self._arrays[name] = pyopencl.array.Array(queue, data.shape, data.dtype, data=buffer)
        return array

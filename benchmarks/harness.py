"""What every suite shares: data on both sides, the check against float64, and a row of results."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import ml_dtypes
import numpy as np
import pyopencl as cl
import pyopencl.array

import ckw_py as ckw
from benchmarks.timing import Contender, CudaStream, OpenClStream, Stream, race

OURS = "ckw_py"


def with_limits(device: ckw.Device, name: str, **limits: int) -> ckw.Device:
    """The same GPU, running the code that one with these limits gets."""
    limited = ckw.Device(cl.CommandQueue(device.queue.context, device.queue.device))
    limited._session.target = replace(device.target, name=f"{device.target.name}, {name}", **limits)
    return limited


def plain_profile(device: ckw.Device) -> ckw.Device:
    """An NVIDIA GPU that runs the code which other vendors' GPUs get."""
    return with_limits(device, "plain profile", cuda_arch=0, max_group_size=256, local_memory_bytes=48 * 1024)


@dataclass
class Row:
    work: str
    # For each contender: seconds a call, and the norm of its error over the float64 result's.
    seconds: dict[str, float]
    errors: dict[str, float] = field(default_factory=dict)
    # The peer that `goal` speaks of, and our speed over that peer's.
    peer: str | None = None
    ratio: float | None = None
    goal: str = ""
    # Floating-point operations or bytes in a call.
    amount: float = 0
    unit: str = "FLOP"
    paths: list[str] = field(default_factory=list)


def against(row: Row, peers: Iterable[str]) -> Row:
    """With the fastest of these peers first, and the ratio to it."""
    peer = min(peers, key=row.seconds.__getitem__)
    seconds = {peer: row.seconds[peer]} | row.seconds
    return replace(row, seconds=seconds, peer=peer, ratio=seconds[peer] / seconds[OURS])


class Bench:
    """On a GPU the peers' arrays are PyTorch's, and on a CPU NumPy's."""

    def __init__(
        self, device: ckw.Device, rounds: int, compiled_peers: bool = True, seed: int = 0, only: str = ""
    ) -> None:
        self.compiled_peers, self.seed, self.only = compiled_peers, seed, only
        self.device, self.on_gpu, self.rounds = device, device.target.kind == "gpu", rounds
        # Whether a GPU gets only the code that any vendor's would.
        self.is_plain = self.on_gpu and not device.target.cuda_arch
        self.opencl = OpenClStream(device)
        self.host = Stream()
        self._random = np.random.default_rng(0)
        if self.on_gpu:
            import torch

            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
            torch.manual_seed(0)
            self.cuda = CudaStream()

    def random(self, shape: tuple[int, ...], dtype: ckw.DType) -> tuple[Any, Any]:
        """The same random values as our array and as the peer's."""
        if not self.on_gpu:
            normal = self._random.standard_normal(shape, np.float32)
            array = (normal if dtype.kind == "f" else np.clip(40 * normal, -127, 127)).astype(dtype.dtype)
            return array, array
        import torch

        normal = torch.randn(shape, device="cuda")
        tensor = (normal if dtype.kind == "f" else (40 * normal).clamp(-127, 127)).to(getattr(torch, dtype.dtype.name))
        raw = tensor.view(torch.uint8).cpu().numpy()
        buffer = cl.Buffer(self.device.queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=raw)
        return pyopencl.array.Array(self.device.queue, shape, dtype.dtype, data=buffer), tensor

    def both(self, array: Any) -> tuple[Any, Any]:
        """As our array and as the peer's."""
        if not self.on_gpu:
            return array, array
        import torch

        return pyopencl.array.to_device(self.device.queue, array), torch.from_numpy(array).cuda()

    def poisoned(self, shape: tuple[int, ...], dtype: ckw.DType) -> Any:
        """An output for us, with every bit set, so that an unwritten float is NaN."""
        if not self.on_gpu:
            return np.full((*shape, dtype.itemsize), 255, np.uint8).view(dtype.dtype).reshape(shape)
        array = pyopencl.array.empty(self.device.queue, shape, dtype.dtype)
        cl.enqueue_fill_buffer(self.device.queue, array.base_data, np.uint8(255), 0, array.nbytes)
        return array

    def error(self, result: Any, exact: Any) -> float:
        """`exact` is in float64, as the peer's kind of array."""
        if isinstance(result, pyopencl.array.Array):
            raw = np.empty(result.nbytes, np.uint8)
            cl.enqueue_copy(self.device.queue, raw, result.base_data, src_offset=result.offset)
            result = raw.view(result.dtype).reshape(result.shape)
        if isinstance(exact, np.ndarray):
            return float(np.linalg.norm(np.asarray(result, np.float64) - exact) / np.linalg.norm(exact))
        import torch

        if isinstance(result, np.ndarray):
            result = torch.from_numpy(result.view(np.uint8)).cuda().view(getattr(torch, result.dtype.name))
        return float((result.double() - exact).norm() / exact.norm())

    def compare(
        self,
        work: str,
        ours: Callable[[int], Any],
        peers: dict[str, Contender],
        exact: Any,
        *,
        goal: str = "",
        amount: float = 0,
        unit: str = "FLOP",
    ) -> Row:
        """Checks call 0 of each contender against `exact`, then times them. The first peer gives the ratio.

        A peer whose call returns None, such as a plain copy, is timed but not checked.
        """
        result = ours(0)
        errors, paths = {OURS: self.error(result, exact)}, sorted(self.device.last_paths)
        for name, peer in peers.items():
            if (theirs := peer.call(0)) is not None:
                errors[name] = self.error(theirs, exact)
        is_integer = np.dtype(result.dtype).kind in "iub"
        allowed = 0 if is_integer else _allowed_error(result.dtype, exact)
        if not errors[OURS] <= allowed:
            raise SystemExit(f"{work}: our result is wrong, with a relative error of {errors[OURS]:.2e}")
        seconds = race({OURS: Contender(self.opencl, ours), **peers}, self.rounds, rest=0.03 if self.on_gpu else 0.01)
        first = next(iter(peers))
        return Row(work, seconds, errors, first, seconds[first] / seconds[OURS], goal, amount, unit, paths)


def _allowed_error(dtype: Any, exact: Any) -> float:
    """Subnormal results, such as those of a long softmax in f16, are rounded by a fixed amount."""
    limits, typical = ml_dtypes.finfo(dtype), float((exact * exact).mean()) ** 0.5
    return max(float(limits.eps), 1e-5, float(limits.smallest_subnormal) / 2 / typical)

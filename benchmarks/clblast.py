"""CLBlast's f32 matmul as a peer, where its library (Debian's libclblast1) is installed."""

import ctypes
from typing import Any

import pyopencl.array

from benchmarks.harness import Bench
from benchmarks.timing import Contender

_ROW_MAJOR, _AS_IT_IS = 101, 111


def contender(bench: Bench, a: Any, b: Any) -> dict[str, Contender]:
    try:
        sgemm = ctypes.CDLL("libclblast.so.1").CLBlastSgemm
    except OSError:
        print("CLBlast is not installed, and is left out.")
        return {}
    size, pointer, number = ctypes.c_size_t, ctypes.c_void_p, ctypes.c_float
    matrix = [pointer, size, size]
    sgemm.argtypes = [*[ctypes.c_int] * 3, *[size] * 3, number, *matrix, *matrix, number, *matrix, pointer, pointer]
    queue = bench.device.queue
    if not bench.on_gpu:
        a, b = (pyopencl.array.to_device(queue, each) for each in (a, b))
    (m, k), n = a.shape, b.shape[1]
    c = pyopencl.array.zeros(queue, (m, n), a.dtype)
    handle = pointer(queue.int_ptr)

    def call(_: int) -> Any:
        left, right, result = ((each.base_data.int_ptr, 0, each.shape[1]) for each in (a, b, c))
        status = sgemm(
            _ROW_MAJOR, _AS_IT_IS, _AS_IT_IS, m, n, k, 1, *left, *right, 0, *result, ctypes.byref(handle), None
        )
        if status:
            raise RuntimeError(f"CLBlast failed with status {status}")
        return c

    return {"CLBlast": Contender(bench.opencl, call)}

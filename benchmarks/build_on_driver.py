"""Builds kernels on the first OpenCL device. Each line of input is a kernel's source and options, as a JSON list.

It needs only the standard library, so that a bare Python for another processor can run it.
"""

import ctypes
import json
import sys
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p, sizeof

_ALL_DEVICES, _BUILD_LOG, _GROUP_SIZE, _PRIVATE_BYTES = 0xFFFFFFFF, 0x1183, 0x11B0, 0x11B4


def main() -> None:
    cl = ctypes.CDLL("libOpenCL.so.1")
    cl.clCreateContext.restype = cl.clCreateProgramWithSource.restype = c_void_p
    platform, device, kernel, group, private = c_void_p(), c_void_p(), c_void_p(), c_size_t(), c_uint64()
    cl.clGetPlatformIDs(1, byref(platform), None)
    if cl.clGetDeviceIDs(platform, c_uint64(_ALL_DEVICES), 1, byref(device), None):
        sys.exit("the driver has no device")
    context = c_void_p(cl.clCreateContext(None, 1, byref(device), None, None, None))
    for source, options in map(json.loads, sys.stdin):
        program = c_void_p(cl.clCreateProgramWithSource(context, 1, byref(c_char_p(source.encode())), None, None))
        failed = cl.clBuildProgram(program, 0, None, options.encode(), None, None)
        if failed or cl.clCreateKernelsInProgram(program, 1, byref(kernel), None):
            log = ctypes.create_string_buffer(2**20)
            cl.clGetProgramBuildInfo(program, device, _BUILD_LOG, c_size_t(sizeof(log)), log, None)
            sys.exit(log.value.decode())
        for query, value in (_GROUP_SIZE, group), (_PRIVATE_BYTES, private):
            cl.clGetKernelWorkGroupInfo(kernel, device, query, c_size_t(sizeof(value)), byref(value), None)
        print(f"built: groups of {group.value}, {private.value} private bytes", flush=True)


if __name__ == "__main__":
    main()

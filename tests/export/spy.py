"""Stands between an export's C and the driver. It notes calls, and can pose as another device or fail a build."""

import ctypes
from contextlib import contextmanager

import pyopencl as cl

from .harness import Library, write_source

SOURCE = r"""
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <string.h>
struct { size_t what, size; char value[256]; } answers[16];
char planted_source[256], last_options[512];
size_t last_items[3], last_group[3];
long long last_arguments[64];
int skips_launches, skips_arguments, buffers_made, buffers_alive, builds, sources, rectangles;
/* Each kernel, with each group that it has been launched with. */
struct { cl_kernel kernel; size_t group[3]; } launches[1024];
int kinds_of_launch;
cl_kernel last_kernel;
cl_command_queue last_flushed;
static int answer(cl_uint what, void *to, size_t *size) {
    for (int at = 0; answers[at].what; at++)
        if (answers[at].what == what) {
            if (to) memcpy(to, answers[at].value, answers[at].size);
            if (size) *size = answers[at].size;
            return 1;
        }
    return 0;
}
#define WRAP(type, name, ...) type __real_##name(__VA_ARGS__); type __wrap_##name(__VA_ARGS__)
WRAP(cl_int, clGetDeviceInfo, cl_device_id d, cl_device_info what, size_t n, void *to, size_t *size) {
    return answer(what, to, size) ? CL_SUCCESS : __real_clGetDeviceInfo(d, what, n, to, size);
}
WRAP(cl_int, clGetPlatformInfo, cl_platform_id p, cl_platform_info what, size_t n, void *to, size_t *size) {
    return answer(what, to, size) ? CL_SUCCESS : __real_clGetPlatformInfo(p, what, n, to, size);
}
WRAP(cl_program, clCreateProgramWithSource, cl_context c, cl_uint n, const char **text, const size_t *s, cl_int *e) {
    const char *planted = planted_source;
    sources++;
    return __real_clCreateProgramWithSource(c, *planted ? 1 : n, *planted ? &planted : text, s, e);
}
WRAP(cl_int, clBuildProgram, cl_program p, cl_uint n, const cl_device_id *d, const char *options,
     void (CL_CALLBACK *notify)(cl_program, void *), void *data) {
    strcpy(last_options, options);
    builds++;
    return __real_clBuildProgram(p, n, d, options, notify, data);
}
/* Tests ask a kernel for its program, which Intel's runtime disowns once it has been released. */
WRAP(cl_kernel, clCreateKernel, cl_program p, const char *name, cl_int *e) {
    return clRetainProgram(p), __real_clCreateKernel(p, name, e);
}
WRAP(cl_int, clEnqueueNDRangeKernel, cl_command_queue q, cl_kernel k, cl_uint n, const size_t *o, const size_t *items,
     const size_t *group, cl_uint count, const cl_event *after, cl_event *event) {
    int at = 0;
    while (at < kinds_of_launch && (launches[at].kernel != k || memcmp(launches[at].group, group, n * sizeof *group)))
        at++;
    if (at == kinds_of_launch && at < 1024)
        launches[kinds_of_launch++].kernel = k, memcpy(launches[at].group, group, n * sizeof *group);
    last_kernel = k;
    memcpy(last_items, items, n * sizeof *items);
    memcpy(last_group, group, n * sizeof *group);
    if (skips_launches) return clEnqueueMarkerWithWaitList(q, count, after, event);
    return __real_clEnqueueNDRangeKernel(q, k, n, o, items, group, count, after, event);
}
WRAP(cl_int, clSetKernelArg, cl_kernel k, cl_uint at, size_t size, const void *value) {
    last_arguments[at] = 0;
    memcpy(&last_arguments[at], value, size);
    return skips_arguments ? CL_SUCCESS : __real_clSetKernelArg(k, at, size, value);
}
WRAP(cl_mem, clCreateBuffer, cl_context c, cl_mem_flags flags, size_t size, void *host, cl_int *e) {
    buffers_made++, buffers_alive++;
    return __real_clCreateBuffer(c, flags, size, host, e);
}
WRAP(cl_int, clReleaseMemObject, cl_mem memory) { return buffers_alive--, __real_clReleaseMemObject(memory); }
WRAP(cl_int, clEnqueueCopyBufferRect, cl_command_queue q, cl_mem a, cl_mem b, const size_t *from, const size_t *to,
     const size_t *size, size_t p, size_t r, size_t s, size_t t, cl_uint count, const cl_event *after, cl_event *e) {
    return rectangles++, __real_clEnqueueCopyBufferRect(q, a, b, from, to, size, p, r, s, t, count, after, e);
}
WRAP(cl_int, clFlush, cl_command_queue q) { return __real_clFlush(last_flushed = q); }
"""
WRAPPED = "clGetDeviceInfo clGetPlatformInfo clCreateProgramWithSource clBuildProgram clEnqueueNDRangeKernel clFlush"
WRAPPED += " clCreateKernel clSetKernelArg clCreateBuffer clReleaseMemObject clEnqueueCopyBufferRect"


class _Answer(ctypes.Structure):
    _fields_ = (("what", ctypes.c_size_t), ("size", ctypes.c_size_t), ("value", ctypes.c_ubyte * 256))


class Spied(Library):
    def __init__(self, manifest, *options):
        wraps = [f"-Wl,--wrap={name}" for name in WRAPPED.split()]
        super().__init__(manifest, write_source(manifest.parent, "spy.c", SOURCE), *wraps, *options)

    def pointer(self, name):
        return ctypes.c_void_p.in_dll(self.code, name).value

    def count(self, name):
        return ctypes.c_int.in_dll(self.code, name).value

    def text(self, name):
        return (ctypes.c_char * 256).in_dll(self.code, name)

    @contextmanager
    def idling(self):
        """Kernels get no arguments, and are not launched."""
        flags = [ctypes.c_int.in_dll(self.code, name) for name in ("skips_launches", "skips_arguments")]
        flags[0].value = flags[1].value = 1
        try:
            yield
        finally:
            flags[0].value = flags[1].value = 0

    @contextmanager
    def posing(self, source="", platform=None, **device):
        """Each keyword is a member of `cl.device_info`, with a string or a ctypes value. `source` is built instead."""
        facts = {getattr(cl.device_info, name): value for name, value in device.items()}
        facts |= {cl.platform_info.NAME: platform} if platform else {}
        answers = (_Answer * 16).in_dll(self.code, "answers")
        for answer, (what, value) in zip(answers, facts.items(), strict=False):
            data = value.encode() + b"\0" if isinstance(value, str) else bytes(value)
            answer.what, answer.size, answer.value[: len(data)] = what, len(data), data
        self.text("planted_source").value = source.encode()
        try:
            yield
        finally:
            ctypes.memset(answers, 0, ctypes.sizeof(answers))
            self.text("planted_source").value = b""

"""Builds exported C, and calls it with PyOpenCL's objects or runs it as a program."""

import ctypes
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pyopencl as cl

from ckw_py.export.commands import TargetPlans
from ckw_py.export.formulas import TYPES
from ckw_py.export.networks import write_network
from ckw_py.runtime.driver import pocl_wheel

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(output, *sources_and_options):
    run("cc", "-std=c99", *STRICT, *sources_and_options, "-o", output, "-lOpenCL", "-lm")
    return output


# Gives the loader PoCL's wheel, with the CPU's name that Python chose. Alone, it fails on a CPU newer than itself.
WHEEL_WITH_CPU_NAME = """
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_icd.h>
#include <dlfcn.h>

void *clGetExtensionFunctionAddress(const char *name) {
    void *(*find)(const char *) = dlsym(dlopen(LIBRARY, RTLD_NOW), "clGetExtensionFunctionAddress");
    cl_int (*list_platforms)(cl_uint, cl_platform_id *, cl_uint *) = find("clIcdGetPlatformIDsKHR");
    cl_platform_id platform;
    cl_device_id device;
    list_platforms(1, &platform, NULL);
    if ((*(cl_icd_dispatch **)platform)->clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL) == CL_SUCCESS)
        *(const char **)((char *)device + OFFSET) = CPU;
    return find(name);
}
"""


def driver_environment(device, folder):
    """In it, a C program finds just this device's driver, even if that lies inside a Python package."""
    driver = pocl_wheel.library_of(device.queue.device)
    if cpu := pocl_wheel.cpu_name(device.queue.device):
        macros = f'-DLIBRARY="{driver}"', f'-DCPU="{cpu}"', f"-DOFFSET={pocl_wheel.CPU_NAME_OFFSET}"
        driver = folder / "wheel.so"
        run("cc", "-shared", "-fPIC", *macros, "-x", "c", "-", "-o", driver, "-ldl", input=WHEEL_WITH_CPU_NAME)
    (folder / "vendors").mkdir()
    (folder / "vendors" / "driver.icd").write_bytes(os.fsencode(driver) + b"\n")
    inherited = {name: value for name, value in os.environ.items() if name != "POCL_WORK_GROUP_METHOD"}
    return inherited | {"OCL_ICD_VENDORS": str(folder / "vendors"), "POCL_CACHE_DIR": str(folder / "pocl")}


class Tensor(ctypes.Structure):
    _fields_ = (("memory", ctypes.c_void_p), ("offset", ctypes.c_size_t), ("strides", ctypes.POINTER(ctypes.c_int64)))


class Error(ctypes.Structure):
    _fields_ = (("status", ctypes.c_int), ("opencl_code", ctypes.c_int32), ("text", ctypes.c_char * 2048))


class Port(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("name", "type")),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("bytes", ctypes.c_size_t),
    )


class Options(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("weights_path", "weights")),
        ("weights_bytes", ctypes.c_size_t),
        *((name, ctypes.c_char_p) for name in ("cache_folder", "target")),
    )


class Refusal(Exception):
    """Reads as the status's name, a colon and the error's text."""


def tensor(memory, offset=0, strides=None):
    result = Tensor(memory and memory.int_ptr, offset, strides and (ctypes.c_int64 * len(strides))(*strides))
    result.owner = memory
    return result


def upload(device, array, flags=cl.mem_flags.READ_WRITE):
    return cl.Buffer(device.queue.context, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=np.ascontiguousarray(array))


def download(device, buffer, dtype=np.float32):
    array = np.empty(buffer.size // np.dtype(dtype).itemsize, dtype)
    cl.enqueue_copy(device.queue, array, buffer)
    return array


def _pointer(thing):
    return ctypes.c_void_p(thing and thing.int_ptr)


class Library:
    """An export as a shared library."""

    def __init__(self, manifest, *sources_and_options):
        self.name, self.record = manifest.stem, json.loads(manifest.read_text())
        self.header, self.weights = manifest.with_suffix(".h").read_text(), manifest.with_suffix(".weights")
        path = build(manifest.with_suffix(".so"), "-shared", "-fPIC", manifest.with_suffix(".c"), *sources_and_options)
        self.code, self.handle = ctypes.CDLL(str(path)), ctypes.c_void_p()

    def call(self, function, *arguments):
        error = Error()
        if status := getattr(self.code, f"{self.name}_{function}")(*arguments, ctypes.byref(error)):
            assert error.status == status
            raise Refusal(f"{re.search(rf'CKW_([A-Z_]+) = {status},?$', self.header, re.M)[1]}: {error.text.decode()}")

    def create(self, device, weights=None):
        self.release()
        self.queue, path = device.queue, [os.fsencode(weights)] if weights else []
        self.call("create", _pointer(self.queue.context), _pointer(self.queue.device), *path, ctypes.byref(self.handle))
        return self

    def create_with(self, device, **options):
        """A network. With no word of its weights, they are the file beside it."""
        self.release()
        given = {} if {"weights", "weights_path"} & options.keys() else {"weights_path": self.weights}
        given |= options | {"weights_bytes": len(options.get("weights") or b"")}
        structure = Options(**{key: os.fsencode(x) if isinstance(x, str | Path) else x for key, x in given.items()})
        self.queue = queue = device.queue
        pointers = _pointer(queue.context), _pointer(queue.device), ctypes.byref(structure), ctypes.byref(self.handle)
        self.call("create_with", *pointers)
        return self

    @property
    def target(self):
        function = getattr(self.code, f"{self.name}_target_of")
        function.restype = ctypes.c_char_p
        return function(self.handle).decode()

    def new_state(self):
        self.call("create_state", self.handle, ctypes.byref(state := ctypes.c_void_p()))
        return state

    def run_network(self, device, arrays, dims=(), state=None):
        """From arrays by name to the outputs. `dims` are in the header's order."""
        dims, outputs = (ctypes.c_int64 * (len(dims) + 1))(*dims), self.record["outputs"]
        ports = (Port * len(outputs))()
        self.call("ports_at", self.handle, state, dims, None, ports)
        results = [np.empty(x.shape[: x.rank], TYPES[x.type.decode()].dtype) for x in ports]
        assert all(
            x.nbytes == port.bytes <= most["bytes"] for x, port, most in zip(results, ports, outputs, strict=True)
        )
        given = [arrays.get(port["name"], np.zeros(0)) for port in self.record["inputs"]]
        # Each starts 16 bytes into its buffer.
        held = [
            [
                tensor(upload(device, np.append(np.zeros(16 // x.itemsize, x.dtype), x)), 16 // x.itemsize)
                if x.size
                else Tensor()
                for x in side
            ]
            for side in (given, results)
        ]
        tensors = [(Tensor * len(side))(*side) for side in held]
        self.call("run_with", self.handle, state, dims, _pointer(self.queue), *tensors, 0, None, None)
        self.call("finish", self.handle)
        return [
            download(device, each.owner, x.dtype)[each.offset :].reshape(x.shape) if x.size else x
            for x, each in zip(results, held[1], strict=True)
        ]

    def release(self):
        getattr(self.code, f"{self.name}_release")(self.handle)
        self.handle = ctypes.c_void_p()

    def enqueue(self, *structures, queue=None, after=()):
        event, waits = ctypes.c_void_p(), (ctypes.c_void_p * len(after))(*(each.int_ptr for each in after))
        pointers = [*map(ctypes.byref, structures), len(after), waits, ctypes.byref(event)]
        self.call("run", self.handle, _pointer(queue or self.queue), *pointers)
        return cl.Event.from_int_ptr(event.value, retain=False)

    def arguments(self, **values):
        """A kernel's structure, laid out as its header declares it."""
        members = re.search(r"_arguments \{\n(.*?)\n\}", self.header, re.DOTALL)[1]
        types = {"ckw_tensor": Tensor}
        fields = [
            (name, types.get(kind) or getattr(ctypes, f"c_{kind.removesuffix('_t')}"))
            for kind, name in re.findall(r"^    (\w+) (\w+);", members, re.MULTILINE)
        ]
        assert values.keys() <= dict(fields).keys()
        structure = type("Arguments", (ctypes.Structure,), {"_fields_": fields})(**values)
        structure.owners = values
        return structure


def write_source(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


def plans_of(network, target):
    plans = TargetPlans(target)
    plans.plans.append(plans.list_network(network))
    return plans


def export_network(network, target, folder, title):
    return write_network([plans_of(network, target)], folder, title)

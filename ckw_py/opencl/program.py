"""A kernel emitted for one target and variant, with all that a host needs to launch it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ckw_py.dtypes import DType
from ckw_py.errors import Location

# A checked build takes a zeroed buffer of this many i64. The first fault leaves its site's
# number plus one in the low 32 bits of the first, and its coordinates in those that follow.
FAULT_RECORD_LENGTH = 64
# The build option that rounds f32 quotients and square roots correctly.
EXACT_DIVISION = "-cl-fp32-correctly-rounded-divide-sqrt"
# The fields of a Target that a program may need, with the extensions that each stands for.
EXTENSIONS = {
    "fp64": ("cl_khr_fp64",),
    "int64_atomics": ("cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"),
    "fp16": ("cl_khr_fp16",),
    "sub_group_shuffles": ("cl_khr_subgroup_shuffle",),
    "integer_dot_product": ("cl_khr_integer_dot_product",),
}
# For a target that lacks one of these, the same kernel is emitted another way.
OPTIONAL_NEEDS = frozenset({"fp16", "sub_group_shuffles", "integer_dot_product"})


@dataclass(frozen=True)
class Parameter:
    """One parameter of the OpenCL function. Only those that the code uses are there.

    `name` is the author's name for the tensor, dim or scalar. Offsets and strides count
    elements. `dtype` is the type to pass, or for a buffer or image that of its elements.
    """

    kind: Literal["buffer", "image", "offset", "stride", "dim", "scalar", "faults", "scratch"]
    name: str
    dtype: DType
    axis: int = 0


@dataclass(frozen=True)
class CheckSite:
    """An access that a checked build watches."""

    tensor: str
    rank: int
    location: Location


class Leg(NamedTuple):
    """A program in pieces, from which a relay makes a function."""

    # Each has a name and a text.
    helpers: tuple[tuple[str, str], ...]
    # Each has a type and a name.
    parameters: tuple[tuple[str, str], ...]
    local_bytes: int
    body: str


@dataclass(frozen=True)
class Program:
    """Buffers may be declared `restrict`: nothing that is written may overlap another argument."""

    entry: str
    source: str
    options: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    local_memory_bytes: int
    # "images", and keys of EXTENSIONS.
    needs: frozenset[str]
    check_sites: tuple[CheckSite, ...]
    # Raw code may hold one too.
    has_barriers: bool = False
    # For a CPU: about what a group keeps on its thread's stack.
    private_bytes: int = 0
    # Which of "wgmma", "mma.sync", "tma" and "cp.async" it uses.
    paths: frozenset[str] = frozenset()
    # Work-items that each group gets on top of the kernel's own, along the first axis.
    extra_items: int = 0
    # The "scratch" parameter is a buffer of this many bytes for each group, holding anything.
    scratch_bytes_per_group: int = 0
    # If there are any, `entry` exists only once each (old, new) has been replaced throughout the built
    # program's binary, which is PTX, and that has been built in turn.
    second_build: tuple[tuple[str, str], ...] = ()
    # If the target has relays, and this can be part of one.
    leg: Leg | None = field(default=None, compare=False)

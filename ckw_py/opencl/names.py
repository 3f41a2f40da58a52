"""C identifiers that stay as close to the author's names as OpenCL allows."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST = 48  # PoCL makes file names from a kernel's name.
_WORDS = """
    asm auto bool break case catch class complex const constant continue default defined do else enum export extern
    false for generic global goto if imaginary inline kernel linux local main namespace new nullptr operator pipe
    private quad read_only read_write register restrict return signed sizeof static struct switch template this throw
    true try typedef typeof uniform union unix unsigned using vec_step virtual void volatile while write_only
    abs abs_diff acos acosh acospi add_sat all any asin asinh asinpi atan atan2 atan2pi atanh atanpi barrier bitselect
    cbrt ceil clamp clz copysign cos cosh cospi cross ctz degrees distance dot erf erfc exp exp10 exp2 expm1 fabs
    fast_distance fast_length fast_normalize fdim floor fma fmax fmin fmod fract frexp hadd hypot ilogb isequal
    isfinite isgreater isgreaterequal isinf isless islessequal islessgreater isnan isnormal isnotequal isordered
    isunordered ldexp length lgamma lgamma_r log log10 log1p log2 logb mad mad24 mad_hi mad_sat max maxmag mem_fence
    memcpy memmove memset min minmag mix modf mul24 mul_hi nan nextafter normalize popcount pow pown powr prefetch
    printf radians read_mem_fence remainder remquo rhadd rint rootn rotate round rsqrt select shuffle shuffle2 sign
    signbit sin sincos sinh sinpi smoothstep sqrt step sub_sat tan tanh tanpi tgamma to_global to_local to_private
    trunc upsample wait_group_events write_mem_fence enqueue_kernel enqueue_marker read_pipe write_pipe
    i386 kernel_exec
"""
_RESERVED_WORDS = frozenset(_WORDS.split())
# Families of types, built-ins and macros. Drivers define macros of their own, in capitals.
_RESERVED_FAMILIES = re.compile(
    r"(u?(char|short|int|long)|half|float|double|bool|quad)(\d+(x\d+)?)?$|\w+_t$|[A-Z][A-Z0-9_]{2,}$"
    r"|(as|convert|get|native|half|atom|atomic|async|memory|sub_group|work_group|cl|cles|clk|ckw|pocl)_"
    r"|(vload|vstore|read_image|write_image|CLK?_)"
)


class Names:
    """Hands out identifiers. A block's names are free again when it ends."""

    def __init__(self, authors_code: str = "") -> None:
        """No word of `authors_code` is handed out, since it may name a function or a macro."""
        self._visible: set[str] = set(re.findall(r"\w+", authors_code))
        self._ever = set(self._visible)
        self._scopes: list[list[str]] = [[]]
        self._repeats: Counter[str] = Counter()

    def claim(self, wish: str, outermost: bool = False) -> str:
        base = re.sub(r"[^A-Za-z0-9]+", "_", wish).strip("_")[:_LONGEST]
        if base[:1].isdigit():
            base = "n" + base
        if base in _RESERVED_WORDS or _RESERVED_FAMILIES.match(base):
            base = f"{base}_v" if not _RESERVED_FAMILIES.match(f"{base}_v") else f"v_{base}_v"
        name = base
        while name in (self._ever if outermost else self._visible) or not name:
            self._repeats[base] += 1
            name = f"{base}_v{self._repeats[base] + 1}" if base else f"t{self._repeats[base]}"
        self._visible.add(name)
        self._ever.add(name)
        self._scopes[0 if outermost else -1].append(name)
        return name

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._scopes.append([])
        yield
        self._visible.difference_update(self._scopes.pop())

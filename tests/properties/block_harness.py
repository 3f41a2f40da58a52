"""Records a block program, which is Python text, and compares what it does on a device with the model."""

import functools
import operator
import zlib

import numpy as np

import ckw_py as ckw

from . import block_model

_FUNCTIONS = ("where", "minimum", "maximum", "clip", "exp2", "multiply_add")


def _filled(name, dtype, shape, form):
    """Small integers, in an array that lies in memory as `form` says, amid other numbers."""
    turned = (*shape[:-2], *shape[:-3:-1])
    outer = {"strided": [*shape[:-1], 2 * shape[-1] + 1], "padded": [*shape[:-1], shape[-1] // 16 * 16 + 32]}
    outer = turned if form == "column-major" else outer.get(form, shape)
    numbers = np.random.default_rng(zlib.crc32(name.encode())).integers(-3, 4, outer)
    array = (numbers > 0 if dtype is ckw.bool_ else numbers).astype(dtype.dtype)
    if form == "column-major" and len(shape) > 1:
        return array.swapaxes(-1, -2)
    return array[..., {"strided": slice(1, None, 2), "reversed": slice(None, None, -1)}.get(form, slice(shape[-1]))]


class Recorded:
    """`sizes` has the dims and scalars, by name."""

    def __init__(self, program):
        self._w = w = ckw.BlockWriter("program")
        self.sizes, self._pinned, self._free, self._tensors, self._scalars = {}, {}, [], {}, {}
        names = {
            **{name: getattr(ckw, name) for name in (*block_model.DTYPES, *_FUNCTIONS)},
            **{name: getattr(ckw.Edge, name) for name in ("fill", "SKIP", "UNCHECKED", *block_model.PAD_MODES)},
            **{each.__name__: each for each in (self.dims, self.block_size, self.scalar, self.tensor, self.report)},
            "concatenate": ckw.concatenate,
            "normal": ckw.random.normal,
            "rint": ckw.round,
            "uniform": ckw.random.uniform,
            "w": w,
        }
        block_model.as_function(program, names)()
        self.kernel = w.finish().with_block_sizes(**self._pinned)

    def dims(self, access, **lengths):
        self.sizes |= lengths
        self.tensor("dims", access, ckw.i8, (*lengths, 0))
        return map(self._w.dim, lengths)

    def block_size(self, name, pinned=None):
        if pinned:
            self._pinned[name] = pinned
        else:
            self._free.append(name)
        return self._w.block_sizes(name)

    def scalar(self, name, dtype, value):
        self.sizes[name] = self._scalars[name] = value
        return self._w.scalar(name, dtype)

    def tensor(self, name, access, dtype, shape, form="dense"):
        """Each extent is an integer or a dim's name."""
        self._tensors[name] = access, dtype, [self.sizes.get(each, each) for each in shape], form
        return getattr(self._w, access)(name, dtype, shape, **({"init": 1} if access == "output" else {}))

    def report(self, *origin):
        """The first block writes down the block sizes that were chosen, for the model."""
        is_first = functools.reduce(operator.and_, [each == 0 for each in origin], True)
        for name in self._free:
            chosen = self.tensor(f"chosen_{name}", "output", ckw.i16, (1,)).sampler()
            chosen.store(0, self._w.block_sizes(name).astype(ckw.i16), mask=is_first)

    def arrays(self):
        return {name: _filled(name, *rest) for name, (_, *rest) in self._tensors.items()}

    def difference(self, device, program):
        """An element on which the device and the model differ, if any."""
        found, wanted = self.arrays(), self.arrays()
        device.compile(self.kernel)(**found, **self._scalars)
        for name, (access, *_) in self._tensors.items():
            if access == "output":
                wanted[name][...] = 1
        with np.errstate(all="ignore"):
            block_model.run(program, wanted, {name: int(found.pop(f"chosen_{name}")[0]) for name in self._free})
        for name, ours in found.items():
            for at in map(tuple, np.argwhere(ours != wanted[name]).tolist()):
                return f"{name}{list(at)} is {ours[at]}, not {wanted[name][at]}"
            if (ours.base != wanted[name].base).any():
                return f"memory beside {name} was written"
        return None


def difference(device, program):
    return Recorded(program).difference(device, program)

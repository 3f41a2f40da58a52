"""What a launch can prove about its arguments, which lets a kernel be emitted more tightly."""

from typing import NamedTuple

ALIGNMENT_BYTES = 16
# A compact launch keeps every dim, extent, stride and work-item count within this, so indices fit in 32 bits.
COMPACT_LIMIT = 2**30
# No launch may pass this.
SIZE_LIMIT = 2**48


class TensorForm(NamedTuple):
    # The last axis has stride 1.
    contiguous: bool = True
    # Contiguous, with the first element's address and all other strides multiples of ALIGNMENT_BYTES.
    aligned: bool = False
    # The z stride equals the y extent times the y stride. Only collapsed samplers care.
    joined: bool = False
    # Not empty, and each axis of more than one element has a positive stride. Only TMA cares.
    forward: bool = False
    # Each row is a multiple of ALIGNMENT_BYTES long. Only TMA cares.
    whole_chunks: bool = False


class Variant(NamedTuple):
    # One for each tensor argument, in order. Left empty, each has the default form.
    forms: tuple[TensorForm, ...] = ()
    compact: bool = False
    # Skip and report the accesses that the author left unguarded, where they fall outside a tensor.
    checked: bool = False

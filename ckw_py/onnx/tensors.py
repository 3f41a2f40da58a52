"""The data of a model's tensors, which may lie in files beside it."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ckw_py.errors import ModelError
from ckw_py.onnx.operators.registry import TYPES


def to_array(tensor: onnx.TensorProto, model_path: Path | None = None) -> NDArray[Any]:
    try:
        if tensor.data_location == tensor.EXTERNAL:
            return _external(tensor, model_path)
        return numpy_helper.to_array(tensor)
    except (onnx.checker.ValidationError, RuntimeError, ValueError, OSError, TypeError, KeyError) as error:
        raise ModelError(f"the weights {tensor.name!r} cannot be read: {one_line(error)}") from None


def one_line(error: Exception) -> str:
    return "".join(each if each.isprintable() else "?" for each in " ".join(str(error).split()))


def _external(tensor: onnx.TensorProto, model_path: Path | None) -> NDArray[Any]:
    """ONNX's own reader refuses every link, and so every model in the Hugging Face cache."""
    place = onnx.external_data_helper.ExternalDataInfo(tensor)
    file, start = _find_file(place.location, model_path), place.offset or 0
    dtype, shape = helper.tensor_dtype_to_np_dtype(tensor.data_type), tuple(tensor.dims)
    if tensor.data_type not in TYPES:  # The model is about to be refused for this type, which may be packed.
        return np.broadcast_to(np.zeros((), dtype), shape)
    needed = math.prod(shape) * dtype.itemsize
    if needed < 0 or place.length not in (None, 0, needed):
        raise ValueError(f"their shape {shape} does not fit their length of {place.length} bytes")
    if start + needed > (size := file.stat().st_size):
        raise ValueError(f"they end at byte {start + needed:,} of {place.location!r}, which has only {size:,}")
    return np.fromfile(file, np.uint8, needed, offset=start).view(dtype).reshape(shape)


def _find_file(location: str, model_path: Path | None) -> Path:
    """With links followed, it must lie in the model's folder, or in that of the file to which the model links."""
    if model_path is None:
        raise ValueError(f"they lie in the file {location!r}, so pass the model's path")
    folder = model_path.parent
    file = (folder / location).resolve()
    if os.path.isabs(location) or not any(map(file.is_relative_to, (folder.resolve(), model_path.resolve().parent))):
        raise ValueError(f"their file {location!r} is outside the model's folder, {folder}")
    if not file.is_file():
        raise ValueError(f"their file {location!r} is missing from {folder}")
    return file

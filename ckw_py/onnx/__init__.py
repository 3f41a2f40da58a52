"""An `onnx.backend` that runs models on generated kernels. It needs the `onnx` extra."""

from importlib.util import find_spec

if find_spec("onnx") is None:
    raise ModuleNotFoundError("ckw_py.onnx needs the onnx package: pip install 'ckw_py[onnx]'", name="onnx")

from ckw_py.onnx.backend import PreparedModel, is_compatible, prepare, run_model, run_node, supports_device
from ckw_py.onnx.exporting import export

__all__ = ["PreparedModel", "export", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

"""One node in onnxruntime, as a peer on a CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.harness import Bench
from benchmarks.timing import Contender


def of_node(bench: Bench, operator: str, *inputs: Any, constants: Sequence[Any] = (), **attributes: Any) -> Contender:
    """The node's inputs are `inputs` and then `constants`, which onnxruntime packs once, outside the timing."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    feed = {f"x{number}": np.ascontiguousarray(each) for number, each in enumerate(inputs)}
    weights = [numpy_helper.from_array(each, f"w{number}") for number, each in enumerate(constants)]
    node = helper.make_node(operator, [*feed, *(each.name for each in weights)], ["y"], **attributes)
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, each.shape) for name, each in feed.items()]
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], operator, ports, [result], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = bench.device.target.compute_units
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return Contender(bench.host, lambda _: session.run(None, feed)[0])


def in_nchw(bench: Bench, operator: str, *arrays: Any, **attributes: Any) -> Contender:
    """For NHWC feature maps and then weights, all of which are transposed outside the timing."""
    x, *weights = (each.transpose(0, 3, 1, 2) for each in arrays)
    peer = of_node(bench, operator, x, constants=weights, **attributes)
    return peer._replace(call=lambda number: peer.call(number).transpose(0, 2, 3, 1))

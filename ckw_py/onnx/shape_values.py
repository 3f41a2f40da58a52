"""Which of a model's values decide shapes, settings or branches, and are worked out on the host."""

from collections.abc import Collection, Iterator

import onnx

from ckw_py.onnx.inlining import is_loop, opset_of, subgraphs_of
from ckw_py.onnx.operators import find_operator


class ShapeValues:
    def __init__(self, model: onnx.ModelProto, weights: Collection[str]) -> None:
        self._opset = opset_of(model)
        inputs = [each for each in model.graph.input if each.name not in weights]
        # What follows from the contents of inputs, and not from their shapes and constants alone.
        self._varying = {each.name for each in inputs}
        # Of those, what is left to the device. If the host needs one, it is read back.
        self._on_device = {each.name for each in inputs if len(each.type.tensor_type.shape.dim) > 1}
        self._note_varying(model.graph)
        self.needed = set[str]()
        self._note_needed(model.graph)

    def has_any(self, names: Collection[str]) -> bool:
        return not self.needed.isdisjoint(names)

    def _read(self, node: onnx.NodeProto) -> Iterator[tuple[str, bool]]:
        """The inputs whose contents matter, and whether each is a setting."""
        operator = find_operator(node, self._opset)
        for position, name in enumerate(node.input):
            if name and not operator:
                yield name, node.op_type == "If"
            elif name and operator and (role := operator.input_name(position)) not in operator.unread:
                yield name, role in operator.settings

    def _note_varying(self, graph: onnx.GraphProto) -> None:
        for node in graph.node:
            sources = [name for name, _ in self._read(node)]
            for inner in subgraphs_of(node):
                if is_loop(node):  # The host knows only the number of a Loop's trip, and that its condition held.
                    given = [each.name for each in inner.input]
                    self._varying.update(given)
                    self._on_device.update(given[2 if node.op_type == "Loop" else 0 :])
                    sources += given
                self._note_varying(inner)
                sources += [each.name for each in inner.output]
            if not self._varying.isdisjoint(sources):
                self._varying.update(node.output)
                operator = find_operator(node, self._opset)
                folds = operator.folds if operator else node.op_type == "If"
                if not folds or not self._on_device.isdisjoint(sources):
                    self._on_device.update(filter(None, node.output))

    def _note_needed(self, graph: onnx.GraphProto) -> None:
        for node in reversed(graph.node):
            is_needed = self.has_any(node.output) and find_operator(node, self._opset)
            self.needed |= {name for name, is_setting in self._read(node) if is_setting or is_needed} - self._on_device
            for branch in subgraphs_of(node) if node.op_type == "If" else ():
                pairs = zip(branch.output, node.output, strict=False)
                self.needed.update(inner.name for inner, outer in pairs if outer in self.needed)
                self._note_needed(branch)
            for body in subgraphs_of(node) if is_loop(node) else ():
                self._note_needed(body)

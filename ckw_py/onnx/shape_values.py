"""Which of a model's values decide shapes, settings or branches, and so must be worked out on the host."""

from collections.abc import Collection, Iterator

import onnx

from ckw_py.onnx.inlining import opset_of, subgraphs_of
from ckw_py.onnx.operators import find_operator


class ShapeValues:
    def __init__(self, model: onnx.ModelProto, weights: Collection[str]) -> None:
        self._opset = opset_of(model)
        inputs = [each for each in model.graph.input if each.name not in weights]
        # What follows from the contents of inputs, and not from their shapes and constants alone.
        self._varying = {each.name for each in inputs}
        self._note_varying(model.graph)
        # Each such value, with a node that needs it.
        self.needed_by: dict[str, onnx.NodeProto] = {}
        # What the host cannot work out, with a node that needs it.
        self.obstacles: list[tuple[str, onnx.NodeProto]] = []
        self._note_needed(model.graph)
        for each in inputs:
            if each.name in self.needed_by and len(each.type.tensor_type.shape.dim) > 1:
                self.obstacles.append((f"the contents of the input {each.name!r}", self.needed_by[each.name]))

    def has_any(self, names: Collection[str]) -> bool:
        return not self.needed_by.keys().isdisjoint(names)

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
                self._note_varying(inner)
                sources += [each.name for each in inner.output]
            if not self._varying.isdisjoint(sources):
                self._varying.update(node.output)

    def _note_needed(self, graph: onnx.GraphProto) -> None:
        needed_by = self.needed_by
        for node in reversed(graph.node):
            user = next((needed_by[name] for name in node.output if name in needed_by), None)
            if not (operator := find_operator(node, self._opset)):
                user = None
            elif user and not operator.folds and not self._varying.isdisjoint(node.output):
                self.obstacles.append((f"the result of {node.op_type}", user))
                user = None
            for name, is_setting in self._read(node):
                if needer := node if is_setting else user:
                    needed_by[name] = needer
            for branch in subgraphs_of(node) if node.op_type == "If" else ():
                pairs = zip(branch.output, node.output, strict=False)
                needed_by.update({inner.name: needed_by[outer] for inner, outer in pairs if outer in needed_by})
                self._note_needed(branch)

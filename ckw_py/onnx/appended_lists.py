"""Makes a scan output of a list that starts empty, gains a tensor in each trip of a Loop, and is then joined."""

from collections import defaultdict

import onnx

from ckw_py.onnx.inlining import graphs_in, is_loop, nodes_in, subgraphs_of


def stack_appended_lists(model: onnx.ModelProto) -> None:
    """After inference, since ConcatFromSequence is left with a tensor whose rows are the list's items."""
    readers = defaultdict[str, list[str]](list)
    for graph in graphs_in(model.graph):
        for name, reader in (
            *((name, node.op_type) for node in graph.node for name in node.input),
            *((each.name, "") for each in graph.output),
        ):
            readers[name].append(reader)
    empty = {name for node in nodes_in(model.graph) if node.op_type == "SequenceEmpty" for name in node.output}
    gone = set[str]()
    for loop in [node for node in nodes_in(model.graph) if is_loop(node) and node.op_type == "Loop"]:
        (body,) = subgraphs_of(loop)
        if (len(body.input), len(body.output)) != (len(loop.input), len(loop.output) + 1):
            continue
        inserts = {x.output[0]: x.input for x in body.node if x.op_type == "SequenceInsert" and not any(x.input[2:])}
        for place in reversed(range(min(len(loop.input) - 2, len(loop.output)))):
            start, whole = loop.input[place + 2], loop.output[place]
            before, after = body.input[place + 2].name, body.output[place + 1].name
            is_appended = after in inserts and inserts[after][0] == before
            is_private = len(readers[before]) == len(readers[after]) == 1
            if start in empty and is_appended and is_private and set(readers[whole]) <= {"ConcatFromSequence"}:
                item = body.output[place + 1].type.sequence_type.elem_type
                body.output.append(onnx.helper.make_value_info(inserts[after][1], item))
                loop.output.append(whole)
                del loop.input[place + 2], loop.output[place], body.input[place + 2], body.output[place + 1]
                readers[start].pop()
                gone |= {after, whole} | (set() if readers[start] else {start})
    for graph in graphs_in(model.graph) if gone else ():
        for place in reversed(range(len(graph.node))):
            if graph.node[place].op_type != "Loop" and not gone.isdisjoint(graph.node[place].output):
                del graph.node[place]
        for place in reversed(range(len(graph.value_info))):
            if graph.value_info[place].name in gone:
                del graph.value_info[place]

"""The nodes of an ONNX graph that compute from its inputs, in the order of the model's layers."""

from collections.abc import Collection, Iterator

from onnx import GraphProto, ModelProto, NodeProto

_QUANTIZER = "onnx.quantize"  # ONNX Runtime's, as it signs a model


def computing_nodes(model: ModelProto, fed: Collection[str]) -> list[NodeProto]:
    """Constants, and whatever follows from weights alone, are left out."""
    varying, nodes = set(fed), []
    for node in _in_order(model):
        if not varying.isdisjoint(_inputs(node)):
            varying.update(name for name in node.output if name)
            nodes.append(node)
    return nodes


def _in_order(model: ModelProto) -> Iterator[NodeProto]:
    """The file's order, but each node after those that it reads.

    The quantizer sorts nodes by depth, which interleaves the branches of a residual block. Going
    back from the outputs finishes one branch before the next, as the model's code does.
    """
    nodes = list(model.graph.node)
    producers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    starts = list(range(len(nodes)))
    if model.producer_name == _QUANTIZER:
        starts[:0] = [producers[x.name] for x in model.graph.output if x.name in producers]
    seen: set[int] = set()
    stack = [(at, False) for at in reversed(starts)]
    while stack:
        at, inputs_are_done = stack.pop()
        if inputs_are_done:
            yield nodes[at]
        elif at not in seen:
            seen.add(at)
            stack.append((at, True))
            sources = [producers[name] for name in _inputs(nodes[at]) if name in producers]
            stack += [(source, False) for source in reversed(sources)]


def _inputs(node: NodeProto) -> Iterator[str]:
    """The body of an If or a Loop reads values of the outer graph without listing them."""
    yield from node.input
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from _read_in(attribute.g)


def _read_in(graph: GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield from _inputs(node)
    yield from (output.name for output in graph.output)

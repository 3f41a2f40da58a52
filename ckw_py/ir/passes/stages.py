"""Replaces Stage statements by the best way of copying that the target and the arguments allow."""

from collections.abc import Callable, Container, Iterator, Mapping

from ckw_py.ir import build
from ckw_py.ir.expr import Expr, Param
from ckw_py.ir.passes.pipeline import Pipeliner
from ckw_py.ir.passes.rewrite import Rewriter
from ckw_py.ir.statements import Block, Statement
from ckw_py.targets.nvidia.producer import Split, split_off_producer

_PRODUCER = build.feature("producer")


def lower_stages(
    body: Block,
    resolve: Callable[[Param], Expr],
    names: Mapping[int, str],
    group: tuple[int, ...] | None,
    inputs: set[str],
    most_slots: int,
    dropped: Container[type[Statement]],
    ids: Iterator[int],
) -> tuple[Block, Split | None]:
    def resolved(with_producer: Expr) -> Block:
        rewriter = Rewriter(ids, lambda param: with_producer if param == _PRODUCER else resolve(param), names, dropped)
        return rewriter.block(body)

    if resolve(build.feature("tma")) == build.TRUE:
        split = split_off_producer(resolved(build.TRUE), group, inputs, ids)
        if split:
            return split.body, split
    return Pipeliner(ids, most_slots, resolved(build.FALSE)).run(), None

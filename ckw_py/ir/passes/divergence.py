"""Which values differ between the work-items of a group, and whether all of them reach each barrier."""

from collections.abc import Iterable

from ckw_py.errors import Location
from ckw_py.ir.expr import Expr, Memory, Op, Param, Symbol
from ckw_py.ir.statements import Assign, Block, Call, Check, For, If, Jump, Let, Product, Stage, Store, flatten


class Divergence:
    IDS: tuple[str, ...] = ("global_id", "local_id")

    def __init__(self, body: Block) -> None:
        self._varying: set[int] = set()
        self._varying_arrays: set[Memory] = set()
        self._ragged_loops: set[For] = set()
        # The first collective that only some of a group may reach.
        self.stranded: Location | None = None
        readers = self._readers(body)
        # A later assignment reaches an earlier read through a loop, so go on until nothing changes.
        known = -1
        while known != (known := len(self._varying) + len(self._varying_arrays) + len(self._ragged_loops)):
            self._block(body, split=False)
            # Following values at once spares a pass for each link of a chain that runs against the loop.
            reached = list(self._varying)
            for source in reached:
                reached += readers.pop(source, ())
            self._varying.update(reached)

    def varies(self, *roots: Expr) -> bool:
        return any(
            (type(node) is Symbol and node.id in self._varying)
            or (type(node) is Param and node.kind in self.IDS)
            or (type(node) is Op and type(node.detail) is Memory and node.detail in self._varying_arrays)
            for node in self._sources(roots)
        )

    def _block(self, block: Block, split: bool) -> set[str]:
        """Returns the kinds of jump that only some work-items take out of the block."""
        jumps: set[str] = set()
        for statement in block:
            parted = split or bool(jumps)
            differs = self.varies(*statement.reads)
            if type(statement) is Jump and parted:
                jumps.add(statement.kind)
            elif type(statement) is For:
                differs |= statement in self._ragged_loops
                if differs:
                    self._varying.add(statement.counter.id)
                inner = self._block(statement.body, parted or differs)
                if inner - {"continue"}:
                    self._ragged_loops.add(statement)
                jumps |= inner & {"return"}
            elif type(statement) in (If, Check, Product):
                for branch in statement.blocks:
                    jumps |= self._block(branch, parted or differs)
            elif type(statement) is Stage:
                if parted or differs:
                    self.stranded = self.stranded or statement.location
            elif isinstance(statement, Call):
                if parted and statement.collective:
                    self.stranded = self.stranded or statement.collective
                # What a call gives, such as an atomic's old value, is taken to be each work-item's own.
                if differs or "global_id" in self.IDS:
                    self._varying.update(symbol.id for symbol in statement.outputs)
                    self._vary_arrays_at(statement.args)
            elif differs or (parted and type(statement) is not Let):
                self._varying.update(symbol.id for symbol in statement.writes)
                self._vary_arrays_at([statement.address] if type(statement) is Store else [])
        return jumps

    def _vary_arrays_at(self, addresses: Iterable[Expr]) -> None:
        """A private array is like a variable: it differs once something that differs is written to it."""
        memories = (each.detail for each in addresses if type(each) is Op and each.name == "address")
        self._varying_arrays.update(each for each in memories if type(each) is Memory and each.space == "private")

    def _ends_at(self, node: Op) -> bool:
        return node.name == "uniform"

    def _sources(self, roots: tuple[Expr, ...]) -> list[Expr]:
        """The nodes that can make these differ between work-items."""
        nodes = list(roots)
        for node in nodes:
            if type(node) is Op and not self._ends_at(node):
                nodes += node.args
        return nodes

    def _readers(self, body: Block) -> dict[int, list[int]]:
        """For each symbol, those that are worked out from it, by id."""
        readers: dict[int, list[int]] = {}
        for statement in flatten(body):
            if type(statement) is Let or type(statement) is Assign:
                for node in self._sources(statement.reads):
                    if type(node) is Symbol:
                        readers.setdefault(node.id, []).append(statement.symbol.id)
        return readers


def has_collectives(body: Block) -> bool:
    return any(type(each) is Stage or (isinstance(each, Call) and each.collective) for each in flatten(body))

"""Which dims and scalars each value in a kernel follows from, and so what each scalar is used for."""

from collections import defaultdict

from ckw_py.ir.expr import Expr, Op, Param, Symbol, walk
from ckw_py.ir.statements import Assign, For, Let, flatten
from ckw_py.kernel import Kernel

# Sources that are no argument: an id or a loop's counter; and whatever the host cannot work out, such as a load.
POSITION, UNKNOWN = "<position>", "<unknown>"


class Sources:
    def __init__(self, kernel: Kernel) -> None:
        statements = list(flatten(kernel.body))
        self._of_symbol: dict[int, set[str]] = defaultdict(set)
        # In a loop, a variable may be read above the assignment that feeds it.
        for statement in statements * 2:
            for symbol in statement.writes:
                own = {POSITION} if isinstance(statement, For) else set()
                known = isinstance(statement, For | Let | Assign)
                self._of_symbol[symbol.id] |= self.of(*statement.reads) | own if known else {UNKNOWN}
        nodes = [node for node in walk(read for each in statements for read in each.reads) if isinstance(node, Op)]
        self.in_loop_bounds = self.of(*(read for each in statements if isinstance(each, For) for read in each.reads))
        self.in_addresses = self.of(*(arg for node in nodes if node.name in ("address", "texel") for arg in node.args))
        coordinates = [self.of(node.args[0]) for node in nodes if node.name == "scale"]
        # Each is a coordinate all by itself.
        self.indices = {name for each in coordinates if len(each) == 1 for name in each}

    def of(self, *values: Expr) -> set[str]:
        found: set[str] = set()
        stack = list(values)
        while stack:
            match stack.pop():
                case Symbol(id=number):
                    found |= self._of_symbol[number]
                case Param(kind="dim" | "scalar", name=name):
                    found.add(name)
                case Param(kind="global_id" | "local_id" | "group_id"):
                    found.add(POSITION)
                case Param() | Op(name="load" | "texel"):
                    found.add(UNKNOWN)
                case Op(name="below", args=(value, _)):
                    stack.append(value)
                case Op(args=args):
                    stack += args
        return found

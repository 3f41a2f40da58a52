"""A whole model for one size class of inputs, as plain data that the runtime runs and the exporter writes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ckw_py.plan import Plan
from ckw_py.sizes import SizeClass

FAULTS = "faults"


class Cache(NamedTuple):
    """An output that lies in the memory of the `input` that it starts with. A run writes only what it adds."""

    input: str
    # The shape of that input's operand. Both tensors lie at its start.
    room: tuple[int, ...]
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Network:
    """Every operand is in C order, and is named by us, never by the model.

    The first operands of `plan` are the model's inputs and then its outputs. If there are `checks`, FAULTS comes next.
    Each of the rest is one of `weights`, or the output of a plan in `setup`.
    """

    # The model's own names, which may be any text.
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    weights: dict[str, NDArray[Any]]
    # Run once, in order. Each makes one array, its last operand, from weights and from earlier ones.
    setup: tuple[Plan, ...]
    plan: Plan
    # A run sets each i32 of FAULTS. One that is not 0 means that the outputs are void, for the reason given here.
    checks: tuple[str, ...] = ()
    size_class: SizeClass = field(default_factory=lambda: SizeClass({}, {}))
    # For each step of `plan`, the names of the model's nodes whose work it does.
    nodes: tuple[tuple[str, ...], ...] = ()
    # By the model's name for the output, which is not among `output_names`.
    caches: dict[str, Cache] = field(default_factory=dict)
    # If so, the outputs are not the model's. The host reads the first, and the rest go to the run's later networks.
    is_early_stage: bool = False
    follows_stages: bool = False

    @cached_property
    def makers(self) -> dict[str, Plan]:
        """The plans of `setup`, by the name of the array that each makes."""
        return {plan.operands[-1].name: plan for plan in self.setup}

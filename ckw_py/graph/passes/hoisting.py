"""Moves the steps that read only weights, such as packing them, out of a plan and into ones that run once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.plan import Operand, Plan, Step


def split(
    whole: Plan, weights: dict[str, NDArray[Any]], per_run: Iterable[str]
) -> tuple[tuple[Plan, ...], Plan, list[int]]:
    """With the place in `whole` of each step that stays, as those do that write the temporaries `per_run`.

    `whole` does not declare the weights that its steps read. The plans that are returned do.
    """
    varying = _find_varying(whole, per_run)
    places = [n for n, step in enumerate(whole.steps) if not varying.isdisjoint(step.written)]
    steps = [whole.steps[n] for n in places]
    fixed = [step for step in whole.steps if varying.isdisjoint(step.written)]
    writers = defaultdict[str, list[int]](list)
    for place, step in enumerate(fixed):
        for name in step.written:
            writers[name].append(place)
    declared = {name: Operand(name, dtypes.BY_NUMPY[data.dtype], data.shape) for name, data in weights.items()}
    temporaries = {each.name: each for each in whole.temporaries}
    read = dict.fromkeys(name for step in steps for name in step.arrays if name not in varying)

    setup, names, counts = [], {}, Counter[str]()
    # Layers that share their weights share what is made of them.
    known: dict[Plan, str] = {}
    for name in (each for each in read if each in temporaries):
        needed = _steps_for(name, fixed, writers)
        arrays = dict.fromkeys(each for step in needed for each in step.arrays if each != name)
        sources = [declared[each] for each in arrays if each in weights]
        own = {each: f"partial{n}" for n, each in enumerate(arrays) if each in temporaries}
        partials = tuple(replace(temporaries[old], name=new) for old, new in own.items())
        result = Operand("result", (made := temporaries[name]).dtype, made.shape, "output", storage=made.storage)
        plan = Plan("setup", (*sources, result), tuple(x.renamed(own | {name: result.name}) for x in needed), partials)
        if plan not in known:
            # Names that follow from the weights make equal work an equal plan, whatever the shapes of the inputs.
            counts[stem := sources[0].name if sources else "nothing"] += 1
            known[plan] = new = f"{stem}_prepared{counts[stem]}"
            renamed = tuple(step.renamed({result.name: new}) for step in plan.steps)
            setup.append(Plan("setup", (*sources, replace(result, name=new)), renamed, partials))
        names[name], declared[name] = known[plan], replace(result, name=known[plan], access="input")

    operands = (*whole.operands, *dict.fromkeys(declared[name] for name in read))
    kept = tuple(each for each in whole.temporaries if each.name in varying)
    return tuple(setup), Plan(whole.name, operands, tuple(step.renamed(names) for step in steps), kept), places


def _find_varying(whole: Plan, per_run: Iterable[str]) -> set[str]:
    """The arrays that follow from the operands or their sizes. Several steps may write one, hence the passes."""
    varying, count = {*per_run, *(operand.name for operand in whole.operands)}, -1
    varying.update(name for step in whole.steps if step.has_free_sizes for name in step.written)
    while count != len(varying):
        count = len(varying)
        for step in whole.steps:
            if not varying.isdisjoint(step.arrays):
                varying.update(step.written)
    return varying


def _steps_for(name: str, steps: Sequence[Step], writers: dict[str, list[int]]) -> list[Step]:
    """Those that write the array, and the earlier ones that write what they use. `writers` has places in `steps`."""
    pending = list(writers[name])
    needed = set(pending)
    while pending:
        place = pending.pop()
        earlier = {n for array in steps[place].arrays for n in writers[array] if n < place} - needed
        needed |= earlier
        pending += earlier
    return [steps[place] for place in sorted(needed)]

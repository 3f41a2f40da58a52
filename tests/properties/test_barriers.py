"""Random control flow around barriers, against each work-item run by itself. CKW_FLOWS=300 tries that many."""

import itertools
import os
import random
from contextlib import suppress

import numpy as np
import pytest

import ckw_py as ckw
from tests.retargeting import emitting_for

GROUPS, LANES, SITES = 3, 64, 40


def draw(chance, sites, depth=0, in_loop=False):
    """A block. Conditions and loops' ends come from the group's number, or from the lane's."""
    block = []
    for _ in range(chance.randint(1, 3)):
        kind = chance.choice(["store", "barrier", "barrier", *["if", "if", "if", "for"] * (depth < 3)])
        source = chance.choice(["group", "group", "lane"])
        if kind == "if":
            otherwise = draw(chance, sites, depth + 1, in_loop) if chance.random() < 0.3 else []
            block.append(("if", source, chance.randint(0, 2), draw(chance, sites, depth + 1, in_loop), otherwise))
        elif kind == "for":
            block.append(("for", source, draw(chance, sites, depth + 1, in_loop=True)))
        else:
            block += [("barrier",)] * (kind == "barrier")
            block += [("if", "lane", 0, [("store", next(sites) % SITES)], [])] * (chance.random() < 0.7)
    if depth and chance.random() < 0.3:
        jump = [(chance.choice(["return", *["break", "continue"] * in_loop]),)]
        block += chance.choice([jump, [("if", "lane", 1, jump, []), ("store", next(sites) % SITES)]])
    return block


def expected(block, ids, counts):
    """Gives the jump that leaves the block."""
    for kind, *parts in block:
        jump = kind if kind in ("return", "break", "continue") else None
        if kind == "store":
            counts[parts[0]] += 1
        elif kind == "if":
            jump = expected(parts[2] if ids[parts[0]] % 3 == parts[1] else parts[3], ids, counts)
        elif kind == "for":
            for _ in range(ids[parts[0]] % 3):
                if (inner := expected(parts[1], ids, counts)) in ("break", "return"):
                    jump = inner if inner == "return" else None
                    break
        if jump:
            return jump
    return None


def kernel_of(program):
    w = ckw.KernelWriter("flow")
    counts = w.inout("counts", ckw.i32, ("G", "L", "N")).sampler(4)
    w.launch(GROUPS * LANES, group=LANES)
    ids = {"group": w.group_id(), "lane": w.local_id()}

    def record(block):
        for kind, *parts in block:
            if kind == "store":
                at = *ids.values(), 4 * parts[0]
                counts.store(at, counts.load(at) + 1)
            elif kind == "if":
                with w.when(ids[parts[0]] % 3 == parts[1]):
                    record(parts[2])
                with w.otherwise():
                    record(parts[3])
            elif kind == "for":
                for _ in w.range(ids[parts[0]] % 3):
                    record(parts[1])
            else:
                getattr(w, kind if kind == "barrier" else f"{kind}_")()

    record(program)
    return w.finish()


def check(program, device):
    wanted = np.zeros((GROUPS, LANES, SITES), np.int32)
    for group, lane in np.ndindex(GROUPS, LANES):
        expected(program, {"group": group, "lane": lane}, wanted[group, lane])
    counts = device.compile(kernel_of(program))(np.zeros((GROUPS, LANES, 4 * SITES), np.int32))
    assert (counts == wanted.repeat(4, axis=2)).all(), str(program)


BARRIER, STORE, LEAVE = ("barrier",), ("if", "lane", 0, [("store", 0)], []), ("return",)
SOME_LEAVE = "if", "lane", 1, [LEAVE], []


@pytest.mark.parametrize("as_gpu", [False, True])
@pytest.mark.parametrize(
    "program",
    [
        [("if", "group", 0, [BARRIER, STORE], [])],
        [("if", "group", 1, [BARRIER, STORE, SOME_LEAVE, ("store", 1)], [STORE, BARRIER, STORE, STORE, LEAVE])],
        [("for", "group", [BARRIER, STORE, LEAVE])],
        [("for", "group", [BARRIER, STORE, ("for", "group", [BARRIER, STORE, BARRIER, STORE])])],
    ],
    ids=["branch", "returns", "one step", "nested loops"],
)
def test_a_barrier_that_some_groups_skip(device, program, as_gpu):
    check(program, emitting_for(device, kind="gpu") if as_gpu else device)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("CKW_FLOWS", 40))))
def test_each_work_item_takes_its_own_way(device, seed):
    chance = random.Random(seed)
    while True:
        text = str(program := draw(chance, itertools.count()))
        if "barrier" in text and "store" in text and len(text) < 600:
            with suppress(ckw.AuthorError):  # Only some lanes would reach a barrier.
                return check(program, emitting_for(device, kind="gpu") if seed % 4 == 3 else device)

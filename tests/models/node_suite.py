"""Runs ONNX's own node cases, and prints the table for the manual. It fails if any answer is wrong.

python -m tests.models.node_suite [PATTERN] [--refusals]

With CKW_FREE_DIMS=1, every extent of every input is left free.
"""

import argparse
import copy
import multiprocessing
import os
import re
import sys
import warnings
from collections import Counter, defaultdict
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import ckw_py as ckw
from ckw_py import onnx as backend


@cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        return {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}


def as_array(item):
    return onnx.numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else np.asarray(item)


def with_free_dims(model):
    """Its plan then has formulas in place of extents."""
    freed = copy.deepcopy(model)
    for each in freed.graph.input:
        for dim in each.type.tensor_type.shape.dim:
            dim.Clear()
    return freed


def check(name, device=None, compares=True):
    """With the suite's own comparison and tolerances."""
    case = cases()[name]
    model = backend.prepare(with_free_dims(case.model) if os.environ.get("CKW_FREE_DIMS") else case.model, device)
    for inputs, expected in case.data_sets:
        outputs = model.run([*map(as_array, inputs)])
        if compares:
            Runner.assert_similar_outputs([*map(as_array, expected)], outputs, rtol=case.rtol, atol=case.atol)


def outcome(name):
    # Their expected results are one draw of NumPy's generator.
    is_random = subject(name) == "Bernoulli"
    try:
        check(name, compares=not is_random)
    except ckw.CkwError as error:
        return name, "refused", str(error)
    except Exception as error:
        return name, "wrong", f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
    return name, "random" if is_random else "passed", ""


def subject(name):
    """The operator that a case is about. One that is spelled out counts with its original."""
    original = cases().get(re.sub(r"_expanded.*", "", name), cases()[name])
    kinds = [node.op_type for node in original.model.graph.node if node.op_type != "Constant"]
    return kinds[-1] if kinds else "Constant"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("--refusals", action="store_true", help="show why each refused case is refused")
    parser.add_argument("--processes", type=int, default=multiprocessing.cpu_count())
    options = parser.parse_args()
    names = [name for name in cases() if re.search(options.pattern, name)]
    totals, by_subject = Counter(), defaultdict(Counter)
    with multiprocessing.get_context("spawn").Pool(options.processes) as pool:
        for name, verdict, reason in pool.imap(outcome, names, chunksize=8):
            totals[verdict] += 1
            if verdict != "random":
                by_subject[subject(name)][verdict] += 1
            if verdict == "wrong" or (verdict == "refused" and options.refusals):
                print(f"{verdict}: {name}: {reason}", file=sys.stderr, flush=True)
        pool.close()
        pool.join()  # Lets each process save what it built.

    print(f"| ONNX {onnx.__version__} | Cases |\n|---|---|")
    print(
        *(f"| {verdict.title()} | {totals[verdict]:,} |" for verdict in ("passed", "random", "refused", "wrong")),
        sep="\n",
    )
    rows = sorted((name, counts["passed"], counts.total()) for name, counts in by_subject.items())
    print("\n| Cases that pass | Operators |\n|---|---|")
    print("| All |", ", ".join(name for name, passed, total in rows if passed == total), "|")
    print("| Some |", ", ".join(f"{name} {passed}/{total}" for name, passed, total in rows if 0 < passed < total), "|")
    print("| None |", ", ".join(name for name, passed, _ in rows if not passed), "|")
    return 1 if totals["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())

"""`ckw tune`."""

from argparse import ArgumentParser

from ckw_py.cli.calls import read_call
from ckw_py.errors import TuningError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("function", help="an operator such as matmul, or module:name, or file.py:name")
    parser.add_argument(
        "arguments",
        nargs="*",
        help="each [NAME=]VALUE: random data such as 64x128:f16, a .npy file or a Python literal",
    )
    parser.add_argument(
        "-o", "--output", dest="file", help="the tuning file; by default CKW_TUNING_FILE, or one in the cache"
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def run(function: str, arguments: list[str], file: str | None, quiet: bool) -> int:
    """Call an operator, a Tunable or any function, and store the fastest kernels for the work that it does."""
    from ckw_py import tuning

    if file is not None:
        tuning.use_file(file)
    call = read_call(function, arguments)
    with tuning.search(progress=not quiet) as reports:
        call()
    if not reports:
        raise TuningError(
            f"{function} called no Tunable, and no operator or block kernel that has a choice of kernels for this work"
        )
    return 0

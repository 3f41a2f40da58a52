"""`ckw survey`."""

from argparse import ArgumentParser
from pathlib import Path

from ckw_py.errors import ArgumentError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="WORK", help="such as matmul-f16 or softmax; by default all")
    parser.add_argument(
        "-o", "--output", dest="file", default="ckw-survey.json", help="the tuning file; by default %(default)s"
    )
    parser.add_argument(
        "--longest-call",
        type=float,
        default=0.1,
        metavar="SECONDS",
        help="leave out larger sizes at which one call would take longer; by default %(default)s",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=600,
        metavar="SECONDS",
        help="give up on an operator that makes no progress for this long; by default %(default)s",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress bar")


def run(names: list[str], file: str, longest_call: float, timeout: float, quiet: bool) -> int:
    """Check the main operators against NumPy on this device, time and tune them, and write a tuning file."""
    from ckw_py.cli.survey import supervising
    from ckw_py.cli.survey.workloads import WORKLOADS

    known = {each.name: each for each in WORKLOADS}
    if unknown := [name for name in names if name not in known]:
        raise ArgumentError(f"no work is named {unknown[0]!r}; use any of {', '.join(known)}")
    if not longest_call >= 0:
        raise ArgumentError(f"--longest-call must be at least 0 seconds, not {longest_call}")
    if not 0 < timeout <= 86400:
        raise ArgumentError(f"--timeout must be more than 0 seconds and at most a day, not {timeout}")
    chosen = [known[name] for name in dict.fromkeys(names or known)]
    return supervising.survey(chosen, Path(file), longest_call, timeout, quiet)

"""The `ckw` command. Each subcommand is a module with `add_arguments`, and a `run` whose docstring is its help."""

import argparse
import sys
from collections.abc import Sequence

from ckw_py.cli import doctor, export, run, survey, tune
from ckw_py.errors import CkwError

_COMMANDS = {"doctor": doctor, "export": export, "run": run, "survey": survey, "tune": tune}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="ckw", description="Tools for kernels written with ckw_py.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.run.__doc__, description=module.run.__doc__))
    options = vars(parser.parse_args(arguments))
    command = options.pop("command")
    try:
        return int(_COMMANDS[command].run(**options))
    except CkwError as error:
        print(f"ckw {command}: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        if error.name != "onnx":
            raise
        print(f"ckw {command}: {error}", file=sys.stderr)
    return 1

"""The ``noisyt`` command. Heavy imports wait until the arguments are read."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import __version__
from .._audit.dataset import shorten
from .arguments import add_audit_command, add_demo_command, add_review_command


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"noisyt: error: {message}. See {self.prog} --help.\n")


def _run(command: str, **arguments: Any) -> None:
    from .. import Audit, UnreliableEstimateWarning
    from .review import run_review

    if command == "demo":
        from .demo import run_demo

        run_demo(**arguments)
        return
    # The printed text and the pages have these warnings.
    with warnings.catch_warnings(action="ignore", category=UnreliableEstimateWarning):
        if command == "audit":
            print(Audit(**arguments, verbose=sys.stderr.isatty()))
        else:
            run_review(**arguments, verbose=sys.stderr.isatty())


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="noisyt", description="Estimate how labels were corrupted, without clean data."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    add_audit_command(commands)
    add_review_command(commands)
    add_demo_command(commands)
    arguments = vars(parser.parse_args(argv))

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for labels that a console can't show
    try:
        _run(**arguments)
    except KeyboardInterrupt:
        print("noisyt: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        expected = isinstance(error, ValueError | OSError | MemoryError | ImportError)
        message = str(error) if expected and str(error) else f"{type(error).__name__}: {error}"
        print(f"noisyt: error: {shorten(message, 1000)}", file=sys.stderr)
        return 1
    return 0

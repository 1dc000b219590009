"""The ``noisyt`` command. Heavy imports wait until the arguments are read."""

import argparse
from collections.abc import Sequence

from .. import __version__


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="noisyt", description="Estimate how labels were corrupted, without clean data."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="corrupt the labels of the digits set, and recover the matrix")
    parser.parse_args(argv)

    from .demo import run_demo

    run_demo()
    return 0

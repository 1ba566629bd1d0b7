"""The `jaxbounds` command, and the reading of people's files."""

import argparse
import importlib
from collections.abc import Sequence

from jaxbounds._cli.cache import keep_compiled_code


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    parser = argparse.ArgumentParser(prog="jaxbounds")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="a tour on bundled data")
    parser.parse_args(arguments)
    keep_compiled_code()
    importlib.import_module("jaxbounds._cli.demo").run()
    return 0

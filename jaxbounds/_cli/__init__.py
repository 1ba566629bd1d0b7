"""The `jaxbounds` command, and the reading of people's files."""

import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from jaxbounds._cli.cache import keep_compiled_code
from jaxbounds._cli.options import make_parser
from jaxbounds._cli.output import say


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command. The status is 1 if some files of a sweep failed, and 2 for a mistake."""
    for stream in (sys.stdout, sys.stderr):
        # A Windows console or an ASCII locale has no δ.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    options = make_parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            keep_compiled_code()
            command = importlib.import_module(f"jaxbounds._cli.{options.command}")
            status = command.run() if options.command == "demo" else command.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        say("jaxbounds: interrupted")
        return 130
    except (MemoryError, OSError, ValueError) as error:
        say(f"jaxbounds: {str(error) or 'out of memory. Take a sample of the rows.'}")
        return 2
    return status or 0

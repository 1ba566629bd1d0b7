"""The options of the commands, and their help."""

import argparse
import contextlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from jaxbounds import __version__
from jaxbounds._study.compare import METHODS
from jaxbounds._study.features import KINDS
from jaxbounds._sweep.results import printable

_EXAMPLES = """\
  jaxbounds demo
  jaxbounds certify patients.csv --label diagnosis --ignore name,ward --save model.json
  jaxbounds certify wine.csv --label quality --positive 7,8 --features rbf --json
  jaxbounds certify concrete.csv --clip 20 --signs cement=+,water=-
  jaxbounds certify few.csv --unlabeled many.csv --smoothness 0.5 --must-link twins.csv
  jaxbounds certify tables/ --features auto --resume progress/ --csv > certificates.csv
  jaxbounds predict model.json new-patients.csv > labels.csv
  jaxbounds predict model.json bare.csv --header 0 --label 1
  jaxbounds predict model.json ward.xlsx --sheet March --json
  jaxbounds sweep data/
  jaxbounds sweep a.csv b.xlsx --radius 1,2,4 --energy 0.1,1 --csv > bounds.csv
  jaxbounds sweep data/ --smoothness 0.01,0.1,1 --resume progress/ --json
"""
_NO_SECOND_TRY = """
Choose the options and the seed before you see a result. Keeping the best of several runs
voids the certificate."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def make_parser() -> argparse.ArgumentParser:
    def page(name: str, purpose: str, more: str = "") -> dict[str, Any]:
        examples = (line for line in _EXAMPLES.splitlines(True) if f"jaxbounds {name}" in line)
        style = argparse.RawDescriptionHelpFormatter
        epilog = f"examples:\n{''.join(examples)}{more}"
        return {"description": purpose, "epilog": epilog, "formatter_class": style}

    def command(name: str, purpose: str, more: str = "") -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, **page(name, purpose, more))

    purpose = "Generalization bounds for linear models with side knowledge."
    parser = _Parser("jaxbounds", **page("", purpose))
    parser.add_argument("--version", action="version", version=f"jaxbounds {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    command("demo", "A tour of the library on bundled data.")
    _certify(command("certify", "Trains on each file and certifies the error.", _NO_SECOND_TRY))
    _predict(command("predict", "Applies a saved model to a file."))
    _sweep(command("sweep", "Bounds the complexity for files and constants."))
    return parser


def _certify(parser: argparse.ArgumentParser) -> None:
    _shared(parser, list(KINDS))
    add = parser.add_argument
    task = parser.add_mutually_exclusive_group().add_argument
    task("--positive", metavar="CLASS", help="this class, or these, against the rest")
    task("--clip", type=_POSITIVE, help="regression: the largest error that counts")
    add("--methods", type=_several(_method), metavar="NAME,…", help="such as holdout,worst_first")
    add("--train-share", type=_PROBABILITY, default=0.4, metavar="S", help="of hold-out (0.4)")
    add("--balanced", action="store_true", help="weigh the classes alike, and certify each")
    add("--group", metavar="COLUMN", help="such as a patient's id: one row of each is counted")
    add("--soft", action="store_true", help="let the labels overrule the knowledge and the signs")
    add("--save", type=Path, metavar="MODEL", help="write the best model and its certificate")
    parser.set_defaults(no_label=False)
    meaning = "Constants are in units of f: log odds, or for --clip the label's own."
    _knowledge(parser, meaning, grid=False)


def _predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="from certify --save, or entry.save")
    add("file", type=Path, metavar="FILE", help="rows with the model's columns")
    add("--json", action="store_true", help="print JSON in place of CSV")
    add("--label", metavar="COLUMN", help="a column of true labels, to be left out")
    _notation(parser.add_argument_group("reading").add_argument)


def _sweep(parser: argparse.ArgumentParser) -> None:
    _shared(parser, ["linear", "rbf"])
    add = parser.add_argument
    add("--radius", type=_several(_POSITIVE), default=[1.0], metavar="R,…", help="of the ball (1)")
    add("--draws", type=_whole(2), default=1024, metavar="N", help="for Monte Carlo (1024)")
    add("--no-label", action="store_true", help="every column is a feature")
    meaning = "Constants are scale-free: 1 is what a random β on the sphere gives."
    _knowledge(parser, f"{meaning}\nEvery combination of them gets a row.", grid=True)


def _shared(parser: argparse.ArgumentParser, features: list[str]) -> None:
    add, formats = parser.add_argument, "CSV, LIBSVM, ARFF, .npz, Parquet or .xlsx"
    add("paths", type=Path, nargs="+", metavar="PATH", help=f"{formats}, or folders of them")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print JSON")
    form("--csv", action="store_true", help="print CSV")
    add("--resume", type=Path, metavar="FOLDER", help="keep finished work here, and go on from it")
    add("--reuse", action="store_true", help="take that work even if another release made it")
    add("--features", choices=features, default="linear", help="the feature map (linear)")
    add("--delta", type=_PROBABILITY, default=0.05, help="the chance that a bound fails (0.05)")
    add("--seed", type=_whole(0), default=0, help="for the split and the draws (0)")

    naming = "COLUMN is a name, or a number counted from 1."
    add = parser.add_argument_group("reading", naming).add_argument
    several: dict[str, Any] = {"action": "append", "default": [], "metavar": "COLUMN,…"}
    add("--label", metavar="COLUMN", help="by default one called label, class, …, or the last")
    add("--ignore", help="leave these out", **several)
    add("--keep", help="keep these, though they look like ids", **several)
    add("--categorical", help="take these as categories", **several)
    _notation(add)


def _notation(add: Callable[..., Any]) -> None:
    add("--missing", action="append", default=[], metavar="TEXT", help="a further mark for a gap")
    add("--header", type=_whole(0), metavar="LINE", help="the line of the names, or 0 for none")
    add("--separator", type=_separator, metavar="CHARACTER", help="or the word tab or space")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as shift_jis or cp1251")
    add("--sheet", metavar="NAME", help="of a workbook")


def _knowledge(parser: argparse.ArgumentParser, meaning: str, grid: bool) -> None:
    rows = "Pairs are two numbers a line. They count the unlabeled rows from 1."
    add = parser.add_argument_group("side knowledge", f"{meaning}\n{rows}").add_argument

    def constant(name: str, words: str, kind: Any, default: str | None = None) -> None:
        words += f" ({default})" if default else ""
        kind, metavar = (_several(kind), "C,…") if grid else (kind, "C")
        add(name, type=kind, default=default, metavar=metavar, help=words)

    add("--unlabeled", type=Path, metavar="FILE", help="rows to follow those with an empty label")
    constant("--energy", "bounds the mean of f(u)² on the unlabeled rows", _POSITIVE)
    constant("--smoothness", "bounds the mean of (f(u) − f(v))² between neighbours", _POSITIVE)
    add("--neighbours", type=_whole(1), default=5, metavar="K", help="of each row (5)")
    add("--signs", action="append", default=[], metavar="COLUMN=+,…", help="+ or - for a weight")
    add("--poset", type=Path, metavar="FILE", help="pairs u, v with f(u) ≤ f(v) + slack")
    constant("--poset-slack", "that slack", _NOT_NEGATIVE, "0.1")
    add("--must-link", type=Path, metavar="FILE", help="pairs u, v with |f(u) − f(v)| ≤ slack")
    constant("--must-link-slack", "that slack", _NOT_NEGATIVE, "0.1")


def _checked(convert: Any, holds: Callable[[Any], bool], words: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if holds(value := convert(text)):
                return value
        raise argparse.ArgumentTypeError(f"must be {words}, got {text!r}")

    return parse


_POSITIVE = _checked(float, lambda x: 0 < x < math.inf, "a number above 0")
_NOT_NEGATIVE = _checked(float, lambda x: 0 <= x < math.inf, "a number, at least 0")
_PROBABILITY = _checked(float, lambda x: 0 < x < 1, "a number between 0 and 1")
_method = _checked(
    lambda text: text.strip().replace("-", "_"),
    METHODS.__contains__,
    f"some of {', '.join(METHODS)}",
)
_separator = _checked(
    lambda text: {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text),
    lambda text: len(text) == 1 and text not in '"\r\n',
    "one character, or the word tab or space",
)


def _whole(least: int) -> Callable[[str], int]:
    return _checked(int, lambda n: least <= n < 2**31, f"a whole number from {least} to 2³¹ − 1")


def _several(parse: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: [parse(part) for part in text.split(",")]

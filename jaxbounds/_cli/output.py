"""Results go to standard output, and everything else to standard error."""

import csv
import json
import re
import sys
from collections.abc import Mapping
from typing import Any

from jaxbounds._numerics.figures import NEAREST, significant
from jaxbounds._sweep.results import printable

Record = dict[str, Any]

# A spreadsheet would run such text. A class called + or -1 is none.
_FORMULA = re.compile(r"\s*([=@]|[+-](?![\d.]*$))")


def say(text: str, *details: str) -> None:
    """Writes above the progress bar, if there is one."""
    from tqdm import tqdm

    tqdm.write("\n  ".join(map(printable, (text, *details))), file=sys.stderr)


def exit_status(files: list[Record]) -> int:
    if failed := sum(file["error"] is not None for file in files):
        say(f"jaxbounds: {failed} of {len(files)} files failed")
    return int(failed > 0)


def print_json(value: Any) -> None:
    # JSON has no NaN and no ∞, so they become null.
    finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
    print(json.dumps(finite, indent=2))


def print_csv(records: list[Record]) -> None:
    def inert(text: str) -> str:
        return f"'{text}" if _FORMULA.match(text) else text

    print(*records[0], sep=",")
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for record in records:
        writer.writerow(inert(printable(c)) if isinstance(c, str) else c for c in record.values())


def print_table(records: list[Record], rounding: Mapping[str, str]) -> None:
    """Four digits of each number. `rounding` says which way a bound may move."""

    def shown(name: str, value: Any) -> str:
        if isinstance(value, float):
            return significant(value, 4, rounding.get(name, NEAREST))
        return "" if value is None else printable(str(value))

    columns = []
    for name in records[0]:
        cells = [name, *(shown(name, record[name]) for record in records)]
        align = str.ljust if any(isinstance(r[name], str) for r in records) else str.rjust
        width = max(map(len, cells))
        if any(cells[1:]):
            columns.append([align(cell, width) for cell in cells])
    for row in zip(*columns, strict=True):
        print("  ".join(row).rstrip())

"""What every reader returns, what it is told, and the limits that all of them keep."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbounds._numerics.checks import MOST_CELLS
from jaxbounds._tables.frames import coordinates

# Text takes many times the memory and the time of numbers.
MOST_TEXT_CELLS = 100_000_000
MOST_FEATURES = 10_000


class InputError(ValueError):
    """A mistake in a file or an option. Its text is all that the user sees."""


class Hints(NamedTuple):
    """What the user says about a file. Each field up to `group` is the option of that name."""

    label: str | None = None
    no_label: bool = False
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing: Sequence[str] = ()
    header: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    group: str | None = None
    # Rows are known by their position, so one of gaps counts, and a doubtful one is refused.
    every_record: bool = False
    # A model's names and categories tell a header from rows, however few those are.
    names: Set[str] = frozenset()
    categories: Set[str] = frozenset()


@dataclass(eq=False)
class Column:
    """A file's column, with its place counted from 1, and the date formats that it declares."""

    name: str
    number: int
    stored: Any
    dates: Sequence[str] = ()

    @property
    def is_text(self) -> bool:
        """Whether the format has no types, and so no mark of its own for a gap."""
        return self.stored.dtype.kind == "T"

    @property
    def is_nominal(self) -> bool:
        return isinstance(self.stored.dtype, pd.CategoricalDtype)

    @property
    def cells(self) -> pd.Series:
        dtype = object if self.is_text else self.stored.dtype
        return pd.Series(self.stored, dtype=dtype, name=self.name, copy=False)

    def coordinates(self) -> list["Column"]:
        """One column for each coordinate of a column of vectors. Any other stays whole."""
        may_be = not self.is_text or np.strings.startswith(self.stored, "[").any()
        parts = enumerate(coordinates(self.cells) if may_be else [])
        return [Column(f"{self.name}[{k}]", self.number, part) for k, part in parts] or [self]

    def __str__(self) -> str:
        if self.number == 0:
            return "the first field" if self.name == "label" else "feature 0"
        if self.name == str(self.number):
            return f"column {self.number}"
        return f"column {self.number} ({self.name})"


@dataclass(eq=False)
class Sheet:
    """A file's columns. `lines` has the place of each row, in the `unit` that an editor shows."""

    columns: list[Column]
    lines: np.ndarray
    unit: str = "row"
    has_header: bool = True
    # Where the format itself says which column is the label, or that none is.
    label: Column | None = None
    is_unlabeled: bool = False
    is_sparse: bool = False
    separator: str = ""
    # The first of the last rows, if those hold nothing but separators.
    blank_end: int | None = None
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.columns or not len(self.lines):
            raise InputError("it has no rows of data.")
        # Names on one line, each different. A column without one is called by its number.
        taken = set()
        for column in self.columns:
            name = " ".join(column.name.split()) or str(column.number)
            column.name = f"{name} ({column.number})" if name in taken else name
            taken.add(column.name)
        check_size(len(self.lines), len(self.columns))

    def refuse(self, column: Column, rows: np.ndarray, cause: str) -> None:
        """Names the first of these rows, if there is one."""
        for row in np.flatnonzero(rows)[:1]:
            cell = str(column.cells[row]).strip()
            raise InputError(f"{self.unit} {self.lines[row]}, {column} holds {cell!r}{cause}")

    def find(self, name: str, option: str) -> Column:
        """The column with this name, in any letter case, or else with this number."""
        name, numbered = name.strip(), {column.number: column for column in self.columns}
        for form in (str, str.casefold):
            if len(found := [c for c in self.columns if form(c.name) == form(name)]) == 1:
                return found[0]
        if name.isdecimal() and int(name) in numbered:
            return numbered[int(name)]
        choices = f"a number from {min(numbered)} to {max(numbered)}"
        if self.has_header:
            choices += f", or one of {listed(column.name for column in self.columns)}"
        raise InputError(f"{option}: there is no column {name!r}. Give {choices}.")

    def widen(self, names: Iterable[str]) -> None:
        """A sparse file does not mention the features that are 0 in all its rows."""
        absent = set(names) - {column.name for column in self.columns}
        self.columns += [Column(name, int(name), np.zeros(len(self.lines))) for name in absent]
        self.columns.sort(key=lambda column: (column is not self.label, column.number))


@contextlib.contextmanager
def blaming(path: object) -> Iterator[None]:
    """Puts the file's name before a mistake."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def listed(items: Iterable[object], most: int = 12) -> str:
    words = list(map(str, items))
    more = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more


def check_size(rows: int, features: int, what: str = "columns", is_text: bool = False) -> None:
    # The label and an index do not count.
    if features > MOST_FEATURES + 2:
        limit = f"the limit is {MOST_FEATURES:,} features"
        raise InputError(f"it has {features:,} {what}, and {limit}. Select or project them first.")
    size = f"it has {rows:,} rows × {features:,} {what}"
    if rows * features > MOST_CELLS:
        raise InputError(f"{size}, and the limit is {MOST_CELLS:,} cells. Sample the rows.")
    if is_text and rows * features > MOST_TEXT_CELLS:
        limit = f"the limit for text is {MOST_TEXT_CELLS:,} cells"
        raise InputError(f"{size}, and {limit}. Save it as Parquet or .npy.")

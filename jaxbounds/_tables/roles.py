"""Which column of a file is the label, and which of the others could be features."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from jaxbounds._tables.frames import vector
from jaxbounds._tables.header import LABEL_NAMES
from jaxbounds._tables.kinds import (
    FEWEST_NAMES,
    NEARLY_ALL,
    Reading,
    first_cell,
    is_saved_index,
    why_useless,
)
from jaxbounds._tables.notation import Notation
from jaxbounds._tables.sheet import Column, Hints, InputError, Sheet, listed

_FEWEST_ROW_NUMBERS = 5
_LEAST_SERIAL_NUMBER = 10_000
# Another sample may well lack a value that has fewer cells.
_FEWEST_SURE_CELLS = 3


class Roles(NamedTuple):
    """`kept` and `declared` are the columns of --keep and --categorical."""

    label: Column | None
    is_guess: bool
    group: Column | None
    features: list[Column]
    kept: set[Column]
    declared: set[Column]


def find_roles(sheet: Sheet, hints: Hints) -> Roles:
    def chosen(option: str) -> set[Column]:
        """Each use of an option has one name, or several between commas."""
        whole = {column.name for column in sheet.columns}
        uses = ([use] if use in whole else use.split(",") for use in getattr(hints, option))
        return {sheet.find(name, f"--{option}") for names in uses for name in names}

    ignored, kept, declared = map(chosen, ("ignore", "keep", "categorical"))
    sheet.notes += [f"ignored {column}" for column in sheet.columns if column in ignored]
    group = sheet.find(hints.group, "--group") if hints.group and hints.group != "0" else None
    columns = [column for column in sheet.columns if column not in ignored and column is not group]
    label, is_guess = (
        sheet.label if hints.label is None else sheet.find(hints.label, "--label"),
        False,
    )
    if not (label or hints.no_label or sheet.is_unlabeled):
        named = _named_label(columns)
        label, is_guess = named or _guessed_label(sheet, columns), not named
    if label and label not in columns:
        raise InputError(f"{label} cannot be both the label and ignored, or the group.")
    parts = ([c] if c in declared else c.coordinates() for c in columns if c is not label)
    return Roles(label, is_guess, group, [c for some in parts for c in some], kept, declared)


def _named_label(columns: list[Column]) -> Column | None:
    names = {column: column.name.casefold() for column in columns}
    # Beside an x, a y is a coordinate.
    wanted = set(LABEL_NAMES) - ({"y"} if "x" in names.values() else set())
    called = [column for column in columns if names[column] in wanted]
    if len(called) > 1 and columns[-1] not in called:
        raise InputError(f"{listed(called)} could each be the label. Pass --label.")
    return called[-1] if called else None


def _guessed_label(sheet: Sheet, columns: list[Column]) -> Column | None:
    """The last column, or in a table of letters the first if it alone has two values."""
    last = next((c for c in reversed(columns) if vector(first_cell(c.cells)) is None), None)
    has_digits = (not c.is_text or re.search(r"\d", "".join(c.stored)) for c in columns)
    if last is None or sheet.has_header or any(has_digits):
        return last
    counts = [Counter(filter(None, Notation().words(c.cells))) for c in (columns[0], last)]

    def guess(fewest: int) -> Column:
        at_start, at_end = (sum(n >= fewest for n in one.values()) for one in counts)
        return columns[0] if at_start == 2 < at_end else last

    # A few rows, which a bound may count, must not choose the label.
    if guess(1) is not guess(_FEWEST_SURE_CELLS):
        raise InputError("the first or the last column could be the label. Pass --label.")
    return guess(1)


def why_dropped(reading: Reading) -> str | None:
    """The reason for which `prepare` would drop a column, whichever rows it learns from.

    Any other column stays, so that the rows that a bound counts do not choose the features.
    """
    cause = why_useless(reading)
    if not cause or cause == "is empty" or is_saved_index(str(reading.cells.name)):
        return cause
    return cause if len(set(reading.words)) == len(reading.cells) else None


def numbers_the_rows(sheet: Sheet, column: Column, values: np.ndarray) -> bool:
    """Whether it is a nameless first column of row or serial numbers, which no random sample is."""
    n = len(values)
    if sheet.has_header or sheet.label or column is not sheet.columns[0] or len(sheet.columns) < 3:
        return False
    # Serial numbers repeat now and then, as when a patient comes twice.
    if n < _FEWEST_ROW_NUMBERS or (values % 1).any() or len(set(values)) < NEARLY_ALL * n:
        return False
    rising = np.mean(np.diff(values) > 0)
    if values.min() >= 0 and values.max() <= n:
        return bool(rising == 1 or len(set(values)) == n >= FEWEST_NAMES)
    # Serial numbers mostly rise, and prices do not.
    return bool(n >= FEWEST_NAMES and values.min() >= _LEAST_SERIAL_NUMBER and rising > 0.8)

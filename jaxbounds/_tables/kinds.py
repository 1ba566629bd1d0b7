"""Tells whether a column holds numbers, dates or categories, for files and frames alike."""

import datetime
import re
import warnings
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxbounds._tables.lazy import pd
from jaxbounds._tables.notation import (
    MARKS,
    TRUTHS,
    Notation,
    dates,
    is_number,
    numbers,
    text_of,
    word,
)

# The share that counts as nearly all. Below 1, so that a typo leaves a column numeric.
NEARLY_ALL = 0.9
# Fewer cells can all differ by chance.
FEWEST_NAMES = 8
# pandas gives a saved index this name when it reads one, and a suffix when it does so again.
SAVED_INDEX = "Unnamed: 0"
# Numbers with so few values may be levels, such as 2, 4 and 5more.
_MOST_LEVELS = 12
ID_NAME = re.compile(r"(?i:index|idx|row|row ?names?|no\.?|#|(.*[ _.])?id)|.*[a-z]I[dD]")


class Reading(NamedTuple):
    """A column's kind and notation, with its cells' `numbers` under that notation."""

    cells: "pd.Series"
    kind: Literal["numbers", "dates", "categories"]
    notation: Notation
    values: np.ndarray
    is_text: np.ndarray

    @property
    def words(self) -> list[str]:
        """Those of the cells that are no gaps."""
        return [text for text in self.notation.words(self.cells) if text]


def read_column(cells: "pd.Series", known: Notation, mark: str = "") -> Reading:
    """The cells decide, since other rows could have set the dtype.

    `known` is what the user or a model says of the notation. `mark` is the decimal mark where
    neither that nor the cells tell it.
    """
    if cells.dtype == "category":
        values = np.full(len(cells), np.nan)
        return Reading(cells, "categories", known, values, np.isnan(values))
    # Points win a tie, so that the commas among them are named.
    notation = known._replace(decimal=known.decimal or max(_needed_marks(cells), default=mark))
    if not known.dates and isinstance(first_cell(cells), datetime.date | np.datetime64):
        notation = notation._replace(dates=("ISO8601",))
    values, is_text = numbers(cells, notation)
    if is_text.any() and (formats := _date_formats(known.words(cells), is_text)):
        notation = notation._replace(dates=formats)
        values, is_text = numbers(cells, notation)
    if notation.dates:
        return Reading(cells, "dates", notation, values, is_text)
    are_levels = is_text.any() and _are_levels(cells, known)
    return Reading(cells, "categories" if are_levels else "numbers", notation, values, is_text)


def shown_mark(columns: Iterable["pd.Series"]) -> str:
    """The decimal mark of the columns of numbers, or "" if they show none or both."""
    shown: set[str] = set()
    for cells in columns:
        marks = _needed_marks(cells)
        if marks - shown and read_column(cells, Notation()).kind == "numbers":
            shown |= marks
    return shown.pop() if len(shown) == 1 else ""


def why_useless(reading: Reading) -> str | None:
    """The reason why a column can say nothing of a new row, if there is one."""
    cells, is_gap = reading.cells, np.isnan(reading.values)
    if cells.dtype.name in ("category", "Float64"):
        return None
    if is_saved_index(str(cells.name)):
        return "is a saved index"
    if reading.kind == "categories":
        return "holds text that hardly ever repeats" if _are_names(reading.words) else None
    if is_gap.all():
        return None if reading.is_text.any() else "is empty"
    is_id = ID_NAME.fullmatch(str(cells.name)) and not (reading.values[~is_gap] % 1).any()
    return "looks like an id" if is_id and _are_names(cells[~is_gap].tolist()) else None


def why_unread(cell: Any, notation: Notation) -> str | None:
    """The reason why the notation misses a number or a date. None if the cell holds neither."""
    text = word(text_of(cell))
    if not notation.dates:
        mark = "point" if notation.decimal == "." else "comma"
        return f"other cells have a decimal {mark}. Correct it" if is_number(text) else None
    if any(np.isfinite(dates([text], [form])) for form in notation.dates):
        return "no row shows whether the day or the month comes first. Write dates as 2024-01-31"
    if _suggested_formats(text):
        return f"other dates have the format {notation.dates[0]}. Write all of them alike"
    return None


def is_saved_index(name: str) -> bool:
    return name.split(".")[0] == SAVED_INDEX or name.startswith("__index_level_")


def first_cell(cells: "pd.Series") -> object:
    """The first that is no gap, of a column that can hold more than numbers."""
    filled = (cell for cell in cells.array if pd.isna(cell) is not True and text_of(cell))
    return next(filled, None) if cells.dtype.kind in "OM" else None


def _are_names(cells: list[Any]) -> bool:
    return len(cells) >= FEWEST_NAMES and len(set(cells)) > NEARLY_ALL * len(cells)


def _are_levels(cells: "pd.Series", known: Notation) -> bool:
    """Whether cells with text among them are categories, and not numbers with typos."""
    values, is_text = numbers(cells, known._replace(decimal=""))
    found, words = values[~np.isnan(values)], known.words(cells)
    share = is_text.sum() / (is_text.sum() + len(found))
    if share > NEARLY_ALL or TRUTHS.keys() & set(words):
        return True
    are_codes = len(set(words[is_text])) > _MOST_LEVELS
    return 1 - share < NEARLY_ALL and (len(set(found)) <= _MOST_LEVELS or are_codes)


def _needed_marks(cells: "pd.Series") -> set[str]:
    """The decimal marks that some cell needs. 1,234 needs neither, and 1,234,567 the point."""
    if cells.dtype.kind != "O":
        return set()
    texts = {cell for cell in cells.tolist() if isinstance(cell, str)}

    def is_needed(mark: str, other: str) -> bool:
        marked = (text for text in texts if mark in text or text.count(other) > 1)
        return any(is_number(w, mark) and not is_number(w, other) for w in map(word, marked))

    return {mark for mark in MARKS if is_needed(mark, MARKS.strip(mark))}


def _date_formats(words: np.ndarray, is_text: np.ndarray) -> tuple[str, ...]:
    """Of the formats that the first cells of text suggest, those that fit most of the words."""
    formats = dict.fromkeys(f for text in words[is_text][:3] for f in _suggested_formats(text))
    fits = {form: np.isfinite(dates(words[words != ""], [form])).mean() for form in formats}
    return tuple(form for form, share in fits.items() if share == max(fits.values()) > 1 / 2)


def _suggested_formats(text: str) -> list[str]:
    """Only those with a day, a month and a year of four digits."""
    from pandas.tseries.api import guess_datetime_format

    if not re.search(r"\d{4}", text):
        return []
    # It warns where the day comes first.
    with warnings.catch_warnings(action="ignore"):
        guess = guess_datetime_format(text.upper()) or guess_datetime_format(text.title()) or ""
    if "%d" not in guess or "%Y" not in guess:
        return []
    if guess.startswith("%Y"):
        # Under this name the times may differ in length.
        return [guess, "ISO8601"]
    if "%m" in guess:
        return [guess, "%d".join(part.replace("%d", "%m") for part in guess.split("%m"))]
    # May is both a short and a full name.
    return [guess.replace("%B", "%b"), guess.replace("%b", "%B")]

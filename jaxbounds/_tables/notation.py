"""How gaps, numbers and dates are written, and what a column's cells are worth under that."""

import datetime
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from jaxbounds._tables.lazy import pd

MARKS = ".,"
SECONDS_A_DAY = 86_400
# Floats hold every whole number below this.
EXACT = 2.0**53
GAPS = frozenset({"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>"})
# These can be categories, so they are gaps only among numbers.
NUMBER_GAPS = GAPS | {"none", "missing", "-", "--", "–", "—", ".", "n.a"}
NUMBER_GAPS |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
TRUTHS = {"false": 0.0, "true": 1.0}

_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0\u200b\ufeff]")
_UNITS = "$€£¥% "
# Accountants write (12) or 12-.
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-|-[$€£¥](.+)")
# With a decimal point. A word with a decimal comma is translated.
_DIGITS = r"(([1-9]\d{0,2}([, '’]\d{3})+|\d+)(\.\d*)?|\.\d+)"
_NUMBER = re.compile(rf"[+-]?({_DIGITS}(e[+-]?\d+)?|inf|infinity)", re.ASCII)
# A time or a duration, as pandas and Python write one.
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_SWAPPED, _UNGROUPED = str.maketrans(".,", ",."), str.maketrans("", "", ", '’")


class Notation(NamedTuple):
    """How a column is written. It reads each cell by itself, so a saved model can keep it."""

    missing: Sequence[str] = ()
    decimal: str = ""
    dates: Sequence[str] = ()
    # Declared values keep their case, and NA is one of them.
    is_verbatim: bool = False
    # The file's width and the column's position in it, with the label and without.
    places: Sequence[tuple[int, int]] = ()

    @property
    def marks(self) -> str:
        return self.decimal or MARKS

    def spelled(self, cell: str) -> str:
        """The cell's one spelling, which for a gap is empty."""
        text = word(cell)
        if text in self.missing or text in (("", "?") if self.is_verbatim else GAPS):
            return ""
        return cell.strip() if self.is_verbatim else text

    def words(self, cells: "pd.Series") -> np.ndarray:
        codes, found = distinct(cells)
        return np.array([self.spelled(text_of(cell)) for cell in found], object)[codes]


def numbers(
    cells: "pd.Series", notation: Notation | None, origin: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The cells as floats, NaN where they are not, and which of those hold text.

    Dates are days since 1970 under a notation with dates, and else seconds. `origin` is taken off
    before any rounding: a whole number, or under a notation with dates a second.
    """
    marks = notation.marks if notation else "."
    formats = notation.dates if notation else ()
    unit, start = (SECONDS_A_DAY, origin) if formats else (1, 0)
    is_text = np.zeros(len(cells), bool)
    if pd.api.types.infer_dtype(cells) in ("boolean", "integer", "floating", "mixed-integer-float"):
        values = cells.to_numpy(float, na_value=np.nan) - start / unit
    elif cells.dtype.kind in "mM":
        # The `base` of a type with a time zone gives UTC.
        values = _seconds_since(cells.to_numpy(cells.dtype.base), start) / unit  # type: ignore[union-attr]
    else:
        codes, found = distinct(cells)
        values = np.array([_value(cell, marks[0], notation, start) for cell in found]) / unit
        spelled, gaps = (notation.spelled, NUMBER_GAPS) if notation else (str, GAPS)
        if formats:
            written = [k for k, cell in enumerate(found) if isinstance(cell, str | pd.Period)]
            times = dates([spelled(str(found[k])) for k in written], formats)
            values[written] = _seconds_since(times, start) / unit
        unread = np.flatnonzero(np.isnan(values))
        texts = [k for k in unread if spelled(text_of(found[k])).casefold() not in gaps]
        values, is_text = values[codes], np.isin(codes % len(found), texts)
    for text in notation.missing if notation and not start else ():
        gap = exact(np.array([digits(text, marks)], float), [text], marks)
        values = np.where(exact(values, cells, marks) == gap, np.nan, values)
    if origin and not formats:
        values = (exact(values, cells, marks) - origin).astype(float)
    return values, is_text


def exact(values: np.ndarray, cells: Iterable[Any], marks: str = ".") -> np.ndarray:
    """The `values` that were made of these cells, without the rounding of large integers.

    Whatever makes floats of cells ends with this. If one may have been rounded, the result holds
    objects, and its whole numbers are Python's. Only then are the cells read.
    """
    if values.dtype.kind != "f" or not (np.abs(values) >= EXACT).any():
        return values

    def number(cell: Any, value: float) -> int | float:
        if not value.is_integer():
            return value
        if isinstance(cell, str | bytes) and is_number(text := word(text_of(cell)), marks):
            cell = Decimal(digits(text, marks))
        return int(cell if isinstance(cell, int | np.number | Decimal) else value)

    return np.array(list(map(number, cells, values.tolist())), object)


def distinct(cells: "pd.Series") -> tuple[np.ndarray, list[Any]]:
    """Each row's place in a list of cells, in which a gap is None."""
    # Other objects may have no hash, or be equal and yet differ, as 1 and True do.
    if cells.dtype == object and pd.api.types.infer_dtype(cells) != "string":
        return np.arange(len(cells)), cells.where(cells.notna(), None).tolist()
    codes, found = cells.factorize()
    return codes, [*found.tolist(), None]


def text_of(cell: Any) -> str:
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    # One gap turns a column of integers into floats, and 1.0 must stay the category 1.
    is_whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    return "" if cell is None else str(int(cell) if is_whole else cell).strip()


def word(cell: str) -> str:
    """Without padding, in lower case, with plain digits."""
    cell = _INVISIBLE.sub("", unicodedata.normalize("NFKC", cell)).replace("−", "-")
    cell = " ".join(cell.casefold().split())
    # Some UCI files end each line with a full stop.
    return cell[:-1] if cell[-1:] == "." and cell[-2:-1].isalpha() else cell


def digits(text: str, marks: str = MARKS) -> str:
    """A word as Python writes a number, under the first decimal mark that fits it, or "nan"."""
    text = text.strip(_UNITS)
    if negative := _NEGATIVE.fullmatch(text):
        text = "-" + "".join(negative.groups("")).strip(_UNITS)
    for mark in marks:
        if _NUMBER.fullmatch(pointed := text if mark == "." else text.translate(_SWAPPED)):
            return pointed.translate(_UNGROUPED)
    return "nan"


def is_number(text: str, marks: str = MARKS) -> bool:
    return digits(text, marks) != "nan"


def dates(words: Iterable[str], formats: Sequence[str]) -> np.ndarray:
    """In UTC. NaT where no format fits, or where two disagree."""
    cells = pd.Series([text.upper() for text in words])
    parsed = (pd.to_datetime(cells, format=f, errors="coerce", utc=True) for f in formats)
    found = np.array([times.dt.tz_convert(None).to_numpy() for times in parsed])
    earliest, latest = np.fmin.reduce(found), np.fmax.reduce(found)
    return np.where(earliest == latest, latest, np.datetime64("NaT", "s"))


def seconds(cell: Any, start: int = 0) -> Any:
    """A date since 1970, a time since midnight or a duration, less `start`. Other cells stay."""
    if isinstance(cell, datetime.time):
        return 3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6
    if isinstance(cell, datetime.date | np.datetime64):
        return _seconds_since(pd.Timestamp(cell).to_numpy(), start)
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return _seconds_since(pd.Timedelta(cell).to_numpy(), start)
    return cell


def _seconds_since(times: Any, start: int) -> Any:
    """NumPy keeps the times' own unit. In nanoseconds, the year 9999 would overflow."""
    return (times - times.dtype.type(start, "s")) / np.timedelta64(1, "s")


def _value(cell: Any, mark: str, notation: Notation | None, start: int) -> float:
    # Most cells take this fast way. Python would also read 1_000.
    try:
        if not isinstance(cell, str):
            return float(seconds(cell, start))
        if "_" not in cell and (mark == "." or "." not in cell):
            return float(cell.replace(mark, "."))
    except (TypeError, ValueError):
        pass
    if not (notation and isinstance(cell, str)):
        return np.nan
    if clock := _CLOCK.fullmatch(text := notation.spelled(cell)):
        return float(np.dot(list(map(float, clock.groups("0"))), [SECONDS_A_DAY, 3600, 60, 1]))
    return TRUTHS.get(text, float(digits(text, notation.marks)))

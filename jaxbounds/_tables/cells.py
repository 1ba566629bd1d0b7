"""A file's column as numbers, dates or text. What could be misread is refused, with its line."""

import csv
import functools
import itertools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jaxbounds._tables.columns import commonest_spellings
from jaxbounds._tables.delimited import SEPARATORS
from jaxbounds._tables.frames import declared_order
from jaxbounds._tables.kinds import Reading, read_column, shown_mark, why_unread
from jaxbounds._tables.notation import (
    NUMBER_GAPS,
    TRUTHS,
    Notation,
    dates,
    exact,
    is_number,
    text_of,
    word,
)
from jaxbounds._tables.sheet import Column, Hints, Sheet

# Fewer cells of text among numbers are typos, and no levels.
_FEWEST_LEVEL_CELLS = 3
_SAMPLE_ROWS = 100
_ANSWERS = {"YES", "NO", "TRUE", "FALSE", "POS", "NEG", "POSITIVE", "NEGATIVE"}


class Parser:
    """Reads a sheet's `columns`, which share a decimal mark."""

    def __init__(self, sheet: Sheet, columns: list[Column], hints: Hints):
        self.sheet, self.hints = sheet, hints
        self.mark = shown_mark(column.cells for column in columns)

    def read(self, column: Column, known: Notation | None = None) -> Reading:
        """`known` is another file's notation of the column, and settles what this leaves open."""
        known = known or Notation()
        notation = Notation(
            missing=(*known.missing, *map(word, self.hints.missing)),
            decimal=self.hints.decimal or "",
            dates=column.dates or known.dates,
            is_verbatim=known.is_verbatim or column.is_nominal,
        )
        return read_column(column.cells, notation, self.mark or known.decimal)

    def features(self, column: Column, reading: Reading) -> pd.Series:
        """Text stays as it is written, for `prepare` to judge."""
        cells, kind, notation, values, _ = reading
        self._check(column, reading)
        if kind == "categories":
            return written(column, notation)
        if kind == "dates":
            is_written = cells.dtype.kind == "O"
            return pd.Series(dates(notation.words(cells), notation.dates)) if is_written else cells
        if cells.dtype.kind in "biuf" and not notation.missing:
            return cells
        return narrowest(exact(values, cells, notation.marks))

    def labels(self, column: Column, is_declared: bool) -> pd.Series:
        """Numbers, truth values or categories, with NaN for the rows that have no label."""
        cells, kind, notation, values, _ = reading = self.read(column)
        if column.is_nominal and not notation.missing:
            return cells.cat.remove_unused_categories()
        if not is_declared:
            self._check(column, reading)
        if is_declared or kind == "categories":
            texts = self._class_names(column, notation, is_declared)
            # The class that sorts last is the positive one, whatever its case.
            order = sorted(set(texts), key=str if column.is_nominal else word)
            order = None if order == sorted(order) else order
            return declared_categories(texts, declared_order(cells) or order)
        is_gap = np.isnan(values)
        if cells.dtype.kind in "bO" and set(Notation().words(cells.loc[~is_gap])) <= TRUTHS.keys():
            return pd.Series(values == 1).mask(is_gap)
        labels = narrowest(exact(values, cells, notation.marks))
        is_whole = kind == "numbers" and labels.dtype == float and not (values % 1).any()
        return labels.astype(np.int64) if is_whole else labels

    def _class_names(self, column: Column, notation: Notation, is_declared: bool) -> np.ndarray:
        """NA marks a gap, but among codes such as EU and APAC, or declared names, it is a class."""
        texts = commonest_spellings(column.cells, notation)
        others = set(texts) - {""}
        if all(is_number(word(text)) for text in others):
            return texts
        verbatim = notation._replace(is_verbatim=True).words(column.cells)
        if is_declared or not column.is_text:
            return np.where(texts == "", verbatim, texts)
        if "NA" not in verbatim or {text.upper() for text in others} <= _ANSWERS:
            return texts
        if all(re.fullmatch("[A-Z]{2,}", text) for text in others):
            return np.where(verbatim == "NA", verbatim, texts)
        beside = [c.stored for c in self.sheet.columns if c.is_text and c is not column]
        has_empty = any("" in cells for cells in (column.stored, *beside))
        if has_empty and not any("NA" in cells for cells in beside):
            cause = ", but other gaps are empty. Pass --missing=NA if it is a gap, or "
            self.sheet.refuse(column, verbatim == "NA", f"{cause}--categorical {column.number}.")
        return texts

    def _check(self, column: Column, reading: Reading) -> None:
        cells, kind, notation, values, is_text = reading
        refuse = functools.partial(self.sheet.refuse, column)
        if kind == "categories":
            if not any(map(is_number, notation.words(cells.loc[np.isfinite(values)]))):
                return
            if is_text.sum() >= _FEWEST_LEVEL_CELLS:
                note = f"{column} mixes numbers with text such as {cells[is_text.argmax()]!r}"
                self.sheet.notes.append(note)
                return
        if is_text.any():
            refuse(is_text, self._why_text(column, reading))
        if column.is_text and kind == "numbers":
            is_filled = ~np.isnan(values)
            has = {sign: is_filled & (np.strings.find(column.stored, sign) >= 0) for sign in ",.%"}
            advice = "Pass --decimal , or --decimal ."
            if not notation.decimal:
                refuse(has[","], f". Is that a decimal comma? {advice}")
            # Semicolons are common where a point marks the thousands.
            if not notation.decimal and self.sheet.separator == ";":
                refuse(has["."], f". Is that a decimal point? {advice}")
            if has["%"].sum() < is_filled.sum():
                refuse(has["%"], ", which is a percentage, unlike other cells.")
        refuse(np.isinf(values), ", which is not finite. Correct it, or leave it empty.")

    def _why_text(self, column: Column, reading: Reading) -> str:
        cells, _, notation, _, is_text = reading
        text = word(text_of(cells[is_text.argmax()]))
        among = "dates" if notation.dates else "numbers"
        cause = f" among {among}. Correct it, or pass --missing={text!r} to count it as a gap."
        if reason := why_unread(text, notation):
            cause = f", but {reason}."
        if not self.hints.every_record:
            cause += f" Or pass --categorical {column.number} or --ignore {column.number}."
        if is_text[0] and not self.sheet.has_header:
            cause += f" If it is a name, pass --header {self.sheet.lines[0]}."
        return cause


def refuse_packed_cells(sheet: Sheet) -> None:
    """A column is ambiguous if all its cells, and its name, split alike, as 5 2 in 1,5 2,5 does.

    Words alone, such as Ann Lee, are one cell where other columns hold numbers.
    """
    samples = {column: column.stored[:_SAMPLE_ROWS] for column in sheet.columns}
    has_numbers = any(map(_are_numbers, samples.values()))
    for column, mark in itertools.product(samples, SEPARATORS.replace(sheet.separator, "")):
        cells = {*map(str.strip, samples[column]), column.name if sheet.has_header else ""} - {""}
        if len(cells) < 2 or not all(mark in cell and "\n" not in cell for cell in cells):
            continue
        rows = list(csv.reader(cells, delimiter=mark, skipinitialspace=True))
        kind = read_column(pd.Series(samples[column], dtype=object), Notation()).kind
        # Numbers hold commas and spaces too. Only between commas is a space doubtful.
        is_doubtful = kind == "categories" or (kind == "numbers" and sheet.separator == ",")
        is_even = is_doubtful and len(set(map(len, rows))) == 1
        if is_even and (not has_numbers or any(map(_are_numbers, zip(*rows, strict=True)))):
            cause = ", which could be several cells. Pass --separator."
            sheet.refuse(column, samples[column] != "", cause)


def _are_numbers(cells: Iterable[str]) -> bool:
    words = set(map(word, cells)) - NUMBER_GAPS
    return bool(words) and all(map(is_number, words))


def written(column: Column, notation: Notation) -> pd.Series:
    """The cells without padding, and None for the gaps."""
    cells = column.cells.astype(object)
    cells = cells.str.strip() if column.is_text else cells
    return cells.where(notation.words(cells) != "", None)


def declared_categories(texts: np.ndarray, order: list[Any] | None) -> pd.Series:
    names = pd.Index([text for text in map(text_of, order or sorted(set(texts))) if text], object)
    codes = names.get_indexer(pd.Index(texts, object))
    return pd.Series(pd.Categorical.from_codes(codes, names, ordered=bool(order)))


def narrowest(numbers: Any) -> pd.Series:
    """Objects in a type of their own, unless that would round integers beside floats."""
    cells = pd.Series(numbers)
    return cells if (typed := cells.infer_objects()).dtype == float else typed

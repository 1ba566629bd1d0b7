"""From raw cells to features: gaps are filled, and text becomes an indicator for each category."""

import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbounds._tables.frames import declared_order
from jaxbounds._tables.kinds import Reading, read_column, shown_mark, why_unread, why_useless
from jaxbounds._tables.lazy import pd
from jaxbounds._tables.notation import (
    GAPS,
    SECONDS_A_DAY,
    Notation,
    distinct,
    exact,
    numbers,
    text_of,
)

MOST_INDICATORS = 100
# A spread below this share of the values is rounding, as between 0.1 + 0.2 and 0.3.
_CONSTANT_SPREAD = 1e-14
# Whole numbers and dates whose range is below this share of their size keep few digits as floats.
_NARROW_RANGE = 1e-9
# A cell is huge if it lies so many times the range of the middle nine tenths outside it.
_HUGE = 1e6


@dataclass(frozen=True)
class Number:
    """A numeric column: `fill` replaces its gaps, and `spread` is 0 if it is constant.

    `origin` is taken exactly off whole numbers and dates that floats would round. `bounds` clip a
    column in which a few huge cells would leave the others no spread.
    """

    label: Hashable
    fill: float
    spread: float
    notation: Notation | None = None
    origin: int = 0
    bounds: tuple[float, float] | None = None

    @property
    def names(self) -> list[str]:
        return [str(self.label)]

    def encode(self, cells: "pd.Series") -> np.ndarray:
        values, is_text = numbers(cells, self.notation, self.origin)
        _check_cells(self.label, values, cells.loc[is_text], self.notation)
        values = np.where(np.isnan(values), self.fill, values)
        values = values.clip(*self.bounds) if self.bounds else values
        return (values / self.spread if self.spread else np.zeros(len(values)))[:, None]


@dataclass(frozen=True)
class Categories:
    """A text column. A gap is the category "", and an unknown category sets no indicator.

    `coverage` is the Good–Turing estimate of the share of new rows whose category is known.
    `order` has the categories from low to high, if the column declared that.
    """

    label: Hashable
    categories: tuple[str, ...]
    coverage: float = 1.0
    notation: Notation | None = None
    order: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [f"{self.label}={category}" for category in self.categories]

    def encode(self, cells: "pd.Series") -> np.ndarray:
        spelled = self.notation.spelled if self.notation else str
        places = {spelled(category): k for k, category in enumerate(self.categories)}
        meanings = list(map(_meaning, self.categories))

        def place(cell: Any) -> int:
            text = spelled(text_of(cell))
            if text in places or (text.casefold() in GAPS and "" in places):
                return places[text if text in places else ""]
            # Saved entries of version 1 hold 15 digits of a category that is a number.
            if self.notation and isinstance(cell, int | float) and f"{cell:.15g}" in places:
                return places[f"{cell:.15g}"]
            # A reader that guesses types turns "01" into 1, "true" into True and "NA" into a gap.
            is_retyped = not isinstance(cell, str) or text.endswith(".0")
            is_clear = is_retyped and meanings.count(_meaning(text)) == 1
            return meanings.index(_meaning(text)) if is_clear else -1

        codes, found = distinct(cells)
        indices = np.array([place(cell) for cell in found])[codes]
        return (indices[:, None] == np.arange(len(self.categories))).astype(float)


Encoding = Number | Categories


def learn_encodings(table: "pd.DataFrame") -> tuple[Encoding, ...]:
    """The encoding of each column, from these rows alone. It names those that give no feature."""
    mark = shown_mark(cells for _, cells in table.items()) or "."
    encodings, causes = [], []
    for label, cells in table.items():
        reading = read_column(cells, Notation(), mark)
        learn = _learn_categories if reading.kind == "categories" else _learn_number
        cause = why_useless(reading)
        encodings.append(Categories(label, (), coverage=0.0) if cause else learn(label, reading))
        if not encodings[-1].names:
            causes.append(f"Column {label!r} {cause or 'never repeats'}, and gives no feature.")
    if causes:
        advice = "To keep one, give it the dtype category or Float64, or pass the command --keep."
        warnings.warn(" ".join([*causes, advice]), stacklevel=2)
    return tuple(encodings)


def _learn_number(label: Hashable, reading: Reading) -> Number:
    cells, kind, notation, values, is_text = reading
    _check_cells(label, values, cells.loc[is_text], notation)
    present, origin, bounds = values[~np.isnan(values)], 0, None
    if not len(present):
        return Number(label, 0.0, 0.0, notation)
    low, high = map(float, np.quantile(present, [0.05, 0.95], method="nearest"))
    is_whole = abs(high) > 1 / _NARROW_RANGE and not (present % 1).any()
    if (is_whole or kind == "dates") and high - low < _NARROW_RANGE * abs(high):
        origin = int(high * SECONDS_A_DAY if kind == "dates" else high)
        present = numbers(cells, notation, origin)[0][~np.isnan(values)]
        low, high = map(float, np.quantile(present, [0.05, 0.95], method="nearest"))
    reach = _HUGE * (high - low)
    is_ordinary = (present >= low - reach) & (present <= high + reach)
    if reach and not is_ordinary.all():
        least, most = float(present[is_ordinary].min()), float(present[is_ordinary].max())
        bounds = least - (most - least), most + (most - least)
        present = present.clip(*bounds)
    # Dividing first keeps the squares in range.
    size = np.abs(present).max() or 1.0
    relative = (present / size).std()
    spread = float(relative * size) if relative > _CONSTANT_SPREAD else 0.0
    return Number(label, float(np.median(present)), spread, notation, origin, bounds)


def _learn_categories(label: Hashable, reading: Reading) -> Categories:
    cells = reading.cells
    # Declared categories stay as they are. Others are one whatever their case.
    notation = None if cells.dtype == "category" else Notation()
    counts = Counter(commonest_spellings(cells, notation))
    kept = sorted(counts, key=lambda text: (-counts[text], text))
    if len(kept) > MOST_INDICATORS:
        kept = [text for text in kept[:MOST_INDICATORS] if counts[text] > 1]
    coverage = sum(counts[text] for text in kept if counts[text] > 1) / len(cells)
    kept.sort(key=notation.spelled if notation else str)
    order = tuple(text for text in map(text_of, declared_order(cells) or ()) if text in kept)
    return Categories(label, tuple(kept), coverage, notation, order)


def commonest_spellings(cells: "pd.Series", notation: Notation | None) -> np.ndarray:
    """Each cell as its word is most often written, or "" for a gap."""
    codes, found = distinct(cells)
    texts = np.array([text_of(cell) for cell in found], object)
    if notation is None:
        return texts[codes]
    spellings, counts = {"": ""}, Counter(texts[codes])
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        spellings.setdefault(notation.spelled(text), text)
    return np.array([spellings[notation.spelled(text)] for text in texts], object)[codes]


def encoded(
    encodings: Sequence[Encoding], table: "pd.DataFrame", quiet: bool = False
) -> np.ndarray:
    """The features of all columns. Unless `quiet`, it warns of mostly unknown categories."""
    ends = np.cumsum([len(encoding.names) for encoding in encodings])
    # Column by column, which is how frames keep their cells.
    features = np.empty((len(table), ends[-1]), order="F")
    for encoding, end, (_, cells) in zip(encodings, ends, table.items(), strict=True):
        block = features[:, end - len(encoding.names) : end] = encoding.encode(cells)
        if not quiet and isinstance(encoding, Categories) and encoding.coverage > 1 / 2:
            unknown = ~block.any(1)
            if unknown.mean() > max(1 / 2, 2 * (1 - encoding.coverage)):
                warnings.warn(
                    f"Column {encoding.label!r} has an unknown category in {unknown.sum()} of "
                    f"{len(cells)} rows, such as {text_of(cells.iloc[unknown.argmax()])!r}. "
                    f"Known ones are {encoding.categories[:5]}. The certificate is for rows like "
                    "those that it counted.",
                    stacklevel=3,
                )
    return np.ascontiguousarray(features)


def _check_cells(
    label: Hashable, values: np.ndarray, texts: "pd.Series", notation: Notation | None
) -> None:
    if np.isinf(values).any():
        raise ValueError(
            f"Column {label!r} must be finite, got {values[np.isinf(values)][0]}. "
            "Replace such cells with NaN to have them filled."
        )
    if texts.empty:
        return
    text = text_of(texts.iloc[0])
    if notation is None:
        # A model of release 0.1 has none, and its certificate is about this reading.
        cause = f"{len(texts)} of its cells are text, such as {text!r}. They count as missing"
        warnings.warn(f"Column {label!r} holds numbers, but {cause}.", stacklevel=3)
        return
    cause = why_unread(text, notation) or (
        f"its other cells are {'dates' if notation.dates else 'numbers'}. Correct it, leave it "
        "empty, or train with the column's dtype set to category, or with the command's "
        "--categorical"
    )
    raise ValueError(f"Column {label!r} holds {text!r}, but {cause}.")


def _meaning(text: str) -> Any:
    try:
        return "" if text.casefold() in GAPS else exact(np.array([float(text)]), [text]).item()
    except ValueError:
        return text.casefold()

"""Finds the table among rows of text: below titles and a header, and above footnotes."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxbounds._tables.kinds import SAVED_INDEX
from jaxbounds._tables.notation import GAPS, NUMBER_GAPS, is_number, word
from jaxbounds._tables.sheet import Column, Hints, InputError, Sheet, check_size, listed

LABEL_NAMES = ("label", "labels", "target", "class", "y", "outcome")
_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")
_MOST_TITLES, _FEWEST_SAMPLED, _SAMPLE_CELLS = 100, 20, 20_000


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    def is_comment(self, width: int | None = None) -> bool:
        """#1001, #ff0000 and #DIV/0! start rows of data, so they need another `width`."""
        is_odd = width is not None and not self.fitted(width)
        return bool(re.match(r"#(?!\d)|```" if is_odd else r"#(?![^#\s])|```", self.cells[0]))

    def fitted(self, width: int) -> list[str]:
        """The cells, without separators that trail. Nothing if they are too few or too many."""
        fits = len(self.cells) >= width and not "".join(self.cells[width:]).strip()
        return self.cells[:width] if fits else []

    def names(self, width: int) -> list[str]:
        # NumPy writes its header as a comment, and R leaves out the name of the index.
        cells = [self.cells[0].removeprefix("# "), *self.cells[1:]]
        cells = cells[1:] if cells[0] == "#" and len(cells) > width else cells
        return ["", *cells] if len(cells) == width - 1 > 1 else Row(0, cells).fitted(width)


def sheet_of_rows(rows: Iterable[Row], count: int, unit: str, hints: Hints) -> Sheet:
    """The table among about `count` rows."""
    header = hints.header
    rows = (row for row in rows if row.line >= (header or 0))
    rows = (row for row in rows if hints.every_record or any(map(str.strip, row.cells)))
    head = list(itertools.islice(rows, _MOST_TITLES))
    if not (filled := [row for row in head if row.filled]):
        raise InputError(f"it is empty from {unit} {header} on." if header else "it is empty.")
    widths = Counter(len(row.cells) for row in reversed(filled) if not row.is_comment())
    width = max(widths, key=lambda cells: (cells > 1, widths[cells]), default=1)
    check_size(count, width, is_text=True)
    head += itertools.islice(rows, _SAMPLE_CELLS // width)
    if header is None:
        top, start = _find_start(head, width, unit, hints)
    else:
        top, start = (filled[0], filled[0].line + 1) if header else (None, 0)
    skipped = [row.line for row in filled if row.line < start and row is not top]
    body = (row for row in itertools.chain(head, rows) if row.line >= start)
    cells, lines = _records(body, width, unit, hints, skipped)
    end, footers = _find_end(cells, hints)
    skipped += [lines[k] for k in footers]
    # Blank rows at the end could be records. In a single column they are.
    end = len(cells) if width == 1 and not footers else end
    blank_end = lines[end] if end < len(cells) and not footers else None
    names = [unicodedata.normalize("NFC", name.strip()) for name in top.names(width)] if top else []
    if top and not names:
        raise InputError(f"{unit} {top.line} has {len(top.cells)} names for {width} columns.")
    # A data frame without column names is saved with 0, 1, 2 and so on for a header.
    has_header = any(name != str(k) for k, name in enumerate(filter(None, names)))
    columns = [Column(names[k] if has_header else "", k + 1, cells[:end, k]) for k in range(width)]
    # A spreadsheet writes the empty columns beside its table. Those between others keep the places.
    used = [k for k, c in enumerate(columns) if c.name or np.strings.strip(c.stored).any()]
    is_positional = hints.every_record and not has_header and used
    columns = columns[used[0] : used[-1] + 1] if is_positional else [columns[k] for k in used]
    if top and columns and not names[columns[0].number - 1]:
        columns[0].name = SAVED_INDEX
    notes = [f"skipped {unit} {listed(sorted(skipped))}"] if skipped else []
    notes += [f"{unit} {top.line} is the header" if top else "there is no header"]
    return Sheet(columns, np.array(lines[:end]), unit, has_header, blank_end=blank_end, notes=notes)


def _records(
    rows: Iterable[Row], width: int, unit: str, hints: Hints, skipped: list[int]
) -> tuple[np.ndarray, list[int]]:
    """The cells and the lines of the rows of data. Other lines are added to `skipped`."""
    lines, empty_lines = [], []

    def is_value(text: str) -> bool:
        return is_number(text) or text in hints.categories

    def all_cells() -> Iterator[str]:
        for row in rows:
            cells = row.fitted(width)
            if not cells and not row.filled:
                empty_lines.append(row.line)
                continue
            is_remark = not "".join(row.cells[1:]).strip() and not is_value(word(row.cells[0]))
            if not cells and not (is_remark or row.is_comment(width)):
                raise InputError(
                    f"{unit} {row.line} has {len(row.cells)} cells, but the others have {width}. "
                    "Correct it, put text that holds the separator in quotes, or pass --separator."
                )
            if not cells or (is_remark and width > 2 and not hints.every_record):
                skipped.append(row.line)
                continue
            # Between the cells of a single column, an empty line is a gap.
            if width == 1 and hints.every_record:
                lines.extend(empty_lines)
                yield from [""] * len(empty_lines)
            empty_lines.clear()
            lines.append(row.line)
            yield from cells

    return np.fromiter(all_cells(), "T").reshape(-1, width), lines


def _find_end(cells: np.ndarray, hints: Hints) -> tuple[int, list[int]]:
    """How many rows stand above the blank ones and the footers, and which are footers."""
    footers = []
    for k in range(len(cells) - 1, 0, -1):
        if "".join(cells[k]).strip():
            if not _ends_with_footer(cells[: k + 1], hints):
                return k + 1, footers
            footers.append(k)
    return min(len(cells), 1), footers


def _ends_with_footer(cells: np.ndarray, hints: Hints) -> bool:
    """Whether the last row is a footnote, or a word such as Total and then numbers."""
    (k, first), *rest = ((k, word(cell)) for k, cell in enumerate(cells[-1]) if cell.strip())
    is_sum = first.rstrip(":") in _TOTALS and all(is_number(w) or w in NUMBER_GAPS for _, w in rest)
    is_prose = k == 0 and not rest and cells.shape[1] > 2 and " " in first
    if first in hints.categories or not (is_sum or is_prose):
        return False
    # A category would repeat, and an id would have no more words than the others.
    above = set(map(word, set(cells[:-1, k])))
    return first not in above if is_sum else all(w.count(" ") < first.count(" ") for w in above)


class _Kinds:
    """What the columns hold, judged by a sample, and how well a row goes with that."""

    def __init__(self, rows: list[list[str]], hints: Hints):
        self.hints = hints
        rows, spelled = rows[: max(_FEWEST_SAMPLED, 2 * _SAMPLE_CELLS // len(rows[0]))], cache(word)
        columns = [list(map(spelled, cells)) for cells in zip(*rows, strict=True)]
        self.counts = list(map(Counter, columns))
        lasts = ([w for w in words[len(rows) // 2 :] if w not in NUMBER_GAPS] for words in columns)
        self.numeric = [sum(map(is_number, words)) > len(words) / 2 for words in lasts]
        self.repeating = [len(counts) <= max(len(rows) / 2, 3) for counts in self.counts]

    def votes(self, cells: list[str]) -> tuple[int, int]:
        """How many cells look like data, and how many like names."""
        words = list(map(word, cells))
        rare = [counts[text] <= 1 for text, counts in zip(words, self.counts, strict=True)]
        rare = [r and w not in self.hints.categories for w, r in zip(words, rare, strict=True)]
        judged = (k for k, text in enumerate(words) if text not in NUMBER_GAPS)
        judged = [k for k in judged if self.numeric[k] or self.repeating[k]]
        data = sum(is_number(words[k]) if self.numeric[k] else not rare[k] for k in judged)
        # Years, wavelengths or positions as names, the last also as (1), (2), (3).
        whole = [int(w.strip("()")) for w in words if re.fullmatch(r"\(?[0-9]{1,9}\)?", w)]
        others = sum(not w or (r and not is_number(w)) for w, r in zip(words, rare, strict=True))
        counts_up = set(np.diff(whole)) == {1} and len(whole) + others == len(words)
        is_numbered = counts_up and (data < len(judged) or (data >= 3 and any(rare)))
        has_label = any(r and w in LABEL_NAMES for w, r in zip(words, rare, strict=True))
        if is_numbered or has_label or self.has_names(cells):
            return 0, len(cells) + 1
        return data, len(judged) - data

    def has_names(self, cells: list[str]) -> bool:
        return bool(self.hints.names) and self.hints.names <= set(map(word, cells))

    def is_record(self, cells: list[str]) -> bool | None:
        """Whether a row below the header holds data and no units. None if it could be either."""
        if self.votes(cells)[1] > len(cells):
            return False
        words = set(map(word, itertools.compress(cells, self.numeric))) - GAPS
        words -= set(map(word, self.hints.missing))
        if not words or any(map(is_number, words)):
            return True
        texts = {word(cell) for cell, n in zip(cells, self.numeric, strict=True) if not n}
        has_text, has_units = bool(texts - NUMBER_GAPS), bool(words - NUMBER_GAPS)
        return None if has_text == has_units else has_text


def _find_start(rows: list[Row], width: int, unit: str, hints: Hints) -> tuple[Row | None, int]:
    """The header if there is one, and the line at which the data start."""
    head = [row for row in rows if row.filled]
    if not (full := [row for row in head if row.fitted(width)]):
        raise InputError("it has no rows of data.")
    kinds, candidates, start = _Kinds([row.fitted(width) for row in full], hints), [], 0
    half = np.median([row.filled for row in full[:_MOST_TITLES]]) / 2
    for position, row in enumerate(head[:_MOST_TITLES]):
        cells, is_comment, is_wide = row.names(width), row.is_comment(width), row.filled > half
        if not (cells or is_comment) and np.mean([is_number(word(c)) for c in row.cells]) > 1 / 2:
            break
        data, names = kinds.votes(cells) if cells else (0, 1)
        if is_wide and data >= names and not is_comment and (data or position == 0):
            if not any(kinds.numeric) and names > data / 2:
                options = f"--header {row.line}, or --header 0 if there is none"
                raise InputError(f"{unit} {row.line} could be a header or data. Pass {options}.")
            break
        if names > data or not data or is_comment:
            start = position + 1
        if cells and is_wide and names > data:
            # What stands above a blank line is a title.
            candidates = [c for c in candidates if row.line - c.line <= len(candidates)] + [row]
    if start == _MOST_TITLES:
        raise InputError(f"no table starts in its first {start} {unit}s. Pass --header LINE.")
    # Among rows of groups, names and units, the names differ the most.
    merits = {
        row.line: (kinds.has_names(row.cells), len(set(row.cells) - {""})) for row in candidates
    }
    top = max(candidates, key=lambda row: merits[row.line], default=None)
    first = head[start].line if start < len(head) else rows[-1].line + 1
    above = top.line if top else 0
    if top and width == 1 and hints.every_record:
        return top, above + 1
    for row in rows if hints.every_record else ():
        if above < row.line < first and row.fitted(width) and not (row.filled and row.is_comment()):
            is_record = kinds.is_record(row.fitted(width)) if top or not row.filled else None
            if is_record is None:
                what = "units" if top else "a title"
                advice = f"Delete it, or pass --header {above} to have it read."
                raise InputError(f"{unit} {row.line} could be {what} or a record. {advice}")
            if is_record:
                return top, row.line
    return top, first

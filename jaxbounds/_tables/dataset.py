"""From a file's columns to features, labels and unlabeled rows."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxbounds._tables.cells import (
    Parser,
    declared_categories,
    narrowest,
    refuse_packed_cells,
    written,
)
from jaxbounds._tables.columns import MOST_INDICATORS, commonest_spellings
from jaxbounds._tables.formats import read_sheet
from jaxbounds._tables.frames import declared_order, stacked, with_gaps
from jaxbounds._tables.kinds import FEWEST_NAMES, read_column, why_useless
from jaxbounds._tables.new_rows import Wanted, read_wanted
from jaxbounds._tables.notation import EXACT, Notation, text_of
from jaxbounds._tables.roles import Roles, find_roles, numbers_the_rows, why_dropped
from jaxbounds._tables.sheet import Column, Hints, InputError, Sheet, blaming, check_size, listed

# More different numbers than this are summed up by their range.
_MOST_LISTED = 12
_ROW_NUMBERS = "numbers the rows"


@dataclass(frozen=True, eq=False)
class Dataset:
    """A file's features and labels.

    Attributes:
        sheet: The names of the file's columns, and the notes on how it was read.
        columns: How the file writes each feature.
        spellings: How it writes each label that is a number or a truth value.
        left_out: How many unlabeled rows `split` found in the group of a labelled one.
    """

    X: pd.DataFrame
    y: pd.Series | None
    sheet: Sheet
    columns: dict[Hashable, Wanted]
    spellings: dict[Any, str]
    groups: np.ndarray | None
    unlabeled: pd.DataFrame | None = None
    left_out: int = 0

    @property
    def size(self) -> str:
        unlabeled = "" if self.unlabeled is None else f", {len(self.unlabeled):,} unlabeled rows"
        return f"{len(self.X):,} rows, {self.X.shape[1]:,} features{unlabeled}"

    def spelled(self, label: Any) -> str:
        return self.spellings.get(label, str(label))

    def split(self) -> "Dataset":
        """With the rows that have no label moved from `X` to `unlabeled`."""
        is_own = np.arange(len(self.X)) < len(self.sheet.lines)
        is_labelled = is_own if self.y is None else self.y.notna().to_numpy()
        if is_labelled.all():
            return self
        is_unlabeled, groups = ~is_labelled, None
        if self.groups is not None:
            groups = self.groups[is_labelled]
            is_unlabeled &= ~pd.Series(self.groups).isin(groups).to_numpy()
        if left_out := int((~is_labelled & ~is_unlabeled).sum()):
            self.sheet.notes.append(f"left out {left_out:,} unlabeled rows of labelled groups")
        X, U = (self.X.loc[rows].reset_index(drop=True) for rows in (is_labelled, is_unlabeled))
        y = None if self.y is None else narrowest(self.y.dropna().reset_index(drop=True))
        unlabeled = U if len(U) else None
        return replace(self, X=X, y=y, groups=groups, unlabeled=unlabeled, left_out=left_out)


def read_dataset(path: Path, hints: Hints, extra: Path | None = None) -> Dataset:
    """The rows of the file `extra` follow those of `path`, and have no label."""
    sheet, other = read_sheet(path, hints), None
    # Text holds no tabs, so they leave no doubt.
    if sheet.separator not in ("", "\t", hints.separator):
        refuse_packed_cells(sheet)
    further = hints._replace(label=None, header=None, sheet=None, every_record=True)
    if extra is not None:
        with blaming(extra):
            other = read_sheet(extra, further)
        if sheet.is_sparse and other.is_sparse:
            sheet.widen(column.name for column in other.columns)
    roles = find_roles(sheet, hints)
    parser = Parser(sheet, [*roles.features, *filter(None, [roles.label])], hints)
    y, spellings = _read_label(parser, roles.label, roles) if roles.label else (None, {})
    X, wanted = _read_features(parser, roles)
    if other is not None:
        with blaming(extra):
            more = read_wanted(other, further, wanted)
        sheet.notes += [f"{extra}: {note}" for note in other.notes]
        X = stacked([X.loc[:, list(more)], more])
        y = None if y is None else with_gaps(y, len(X))
    X = _selected(sheet, roles, X, wanted)
    _check_and_note(sheet, X, wanted)
    groups = _read_groups(sheet, roles.group, other, y) if roles.group else None
    # The raw cells take as much memory as the features.
    sheet.columns = [replace(column, stored=None) for column in sheet.columns]
    return Dataset(X, y, sheet, wanted, spellings, groups)


def _read_label(parser: Parser, label: Column, roles: Roles) -> tuple[pd.Series, dict[Any, str]]:
    y, cells = parser.labels(label, label in roles.declared).rename(label.name), label.cells
    if y.isna().all():
        raise InputError(f"the label, {label}, is empty in every row. Name another --label.")
    cause = why_useless(read_column(y, Notation()))
    if y.isna().mean() > 1 / 2:
        cause = "is mostly empty"
    elif y.dtype == "category" and y.nunique() == 1 and len(y) >= FEWEST_NAMES:
        cause = "holds the same text in every row"
    if roles.is_guess and cause:
        raise InputError(f"{label} would be the label, but {cause}. Pass --label.")
    spellings = {}
    if cells.dtype.kind == "O" and y.dtype != "category":
        # The commonest spelling of a value comes last, and wins.
        pairs = Counter(zip(y, map(text_of, cells), strict=True)).most_common()
        spellings = dict(pair for pair, _ in reversed(pairs))
    counts = y.value_counts().sort_index()
    summary = listed(f"{spellings.get(value, value)} ({n:,})" for value, n in counts.items())
    if y.dtype != "category" and len(counts) > _MOST_LISTED:
        summary = f"numbers from {y.min():g} to {y.max():g}"
    parser.sheet.notes.insert(0, f"the label is {label}: {summary}")
    if marks := set(map(text_of, cells.loc[y.isna()].dropna())) - {""}:
        parser.sheet.notes.insert(1, f"rows whose label is {listed(sorted(marks))} are unlabeled")
    return y, spellings


def _read_features(parser: Parser, roles: Roles) -> tuple[pd.DataFrame, dict[Hashable, Wanted]]:
    """All of them, also those to be dropped, and how each is written."""
    sheet, table, wanted = parser.sheet, {}, {}
    # The columns that a file of further rows may have.
    layouts = sheet.columns, [column for column in sheet.columns if column is not roles.label]
    positions = [{column: k for k, column in enumerate(layout)} for layout in layouts]
    for column in roles.features:
        reading, cause = parser.read(column), None
        if column not in roles.kept and column not in roles.declared:
            is_index = numbers_the_rows(sheet, column, reading.values)
            cause = _ROW_NUMBERS if is_index else why_dropped(reading)
        if is_raw := bool(cause) or column in roles.declared or column.is_nominal:
            table[column.name] = written(column, reading.notation)
        else:
            table[column.name] = parser.features(column, reading)
        if reading.kind == "dates" and not is_raw:
            sheet.notes.append(f"{column} holds dates, which count as numbers")
        places = tuple((len(layout), layout[column]) for layout in positions if column in layout)
        notation = reading.notation._replace(places=places)
        wanted[column.name] = Wanted(is_raw or reading.kind == "categories", notation, cause)
    return pd.DataFrame(table, copy=False), wanted


def _selected(
    sheet: Sheet, roles: Roles, X: pd.DataFrame, wanted: dict[Hashable, Wanted]
) -> pd.DataFrame:
    """Without the useless columns. `prepare` keeps those that get the dtype category or Float64."""
    table, has_further_rows = {}, len(X) > len(sheet.lines)
    for column in roles.features:
        cells, (is_text, notation, cause) = X.get(column.name), wanted[column.name]
        if cause and has_further_rows and cells is not None and cause != _ROW_NUMBERS:
            cause = why_dropped(read_column(cells, Notation()))
        if cause or cells is None:
            sheet.notes.append(f"dropped {column}, which {cause} (--keep {column.number} keeps it)")
            continue
        if column in roles.declared or column in roles.kept or column.is_nominal:
            if is_text:
                texts = commonest_spellings(cells, notation)
                cells = declared_categories(texts, declared_order(column.cells))
            elif cells.dtype.kind in "iuf" and not (cells.abs() >= EXACT).any():
                cells = cells.astype("Float64")
        table[column.name] = cells
    return pd.DataFrame(table, copy=False)


def _read_groups(
    sheet: Sheet, group: Column, other: Sheet | None, y: pd.Series | None
) -> np.ndarray:
    """For the rows of both files. An unlabeled row may have none."""
    notation = Notation(is_verbatim=True)
    groups = notation.words(group.cells)
    is_labelled = y is None or y.notna().to_numpy()[: len(groups)]
    sheet.refuse(group, (groups == "") & is_labelled, ", but each labelled row needs a group.")
    if other is None:
        return groups
    twin = next((c for c in other.columns if other.has_header and c.name == group.name), None)
    return np.r_[groups, notation.words(twin.cells) if twin else [""] * len(other.lines)]


def _check_and_note(sheet: Sheet, X: pd.DataFrame, wanted: dict[Hashable, Wanted]) -> None:
    if not X.shape[1]:
        raise InputError("it has no column for features. Check --separator, --label and --ignore.")
    texts = ((name, cells) for name, cells in X.items() if wanted[name].is_text)
    levels = {name: len(set(Notation().words(cells))) for name, cells in texts}
    if many := [name for name, count in levels.items() if count > MOST_INDICATORS]:
        sheet.notes.append(f"at most {MOST_INDICATORS} categories of {listed(many)} are features")
    encoded = sum(min(levels.get(name, 1), MOST_INDICATORS) for name in X)
    check_size(len(X), encoded, "features, one for each category")
    if levels:
        sheet.notes.append(f"categories in column {listed(levels)}")
    gaps = {name: count for name, cells in X.items() if (count := int(cells.isna().sum()))}
    if total := sum(gaps.values()):
        where = listed(f"{name} ({count:,})" for name, count in gaps.items())
        sheet.notes.append(f"{total:,} missing cell{'s' * (total > 1)}, in column {where}")
    sheet.notes[:] = dict.fromkeys(sheet.notes)

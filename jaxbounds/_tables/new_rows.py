"""A file's rows with the columns of a model or of another file, whatever else it has."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbounds._tables.cells import Parser, written
from jaxbounds._tables.columns import Categories, Encoding
from jaxbounds._tables.formats import read_sheet
from jaxbounds._tables.kinds import ID_NAME
from jaxbounds._tables.notation import TRUTHS, Notation, word
from jaxbounds._tables.sheet import Column, Hints, InputError, Sheet, listed


class Wanted(NamedTuple):
    """A column that is asked of a file. It may lack one with a reason to give no feature."""

    is_text: bool
    notation: Notation | None
    why_useless: str | None


def read_rows(
    path: Path, hints: Hints, encodings: Sequence[Encoding]
) -> tuple[pd.DataFrame, list[str]]:
    """The model's columns, with one row for each record, and notes on how they were read."""
    wanted = {
        e.label: Wanted(isinstance(e, Categories), e.notation, None if e.names else "is unused")
        for e in encodings
    }
    names = {word(str(e.label)) for e in encodings if e.names and not str(e.label).isdecimal()}
    known = {word(c) for e in encodings if isinstance(e, Categories) for c in e.categories}
    hints = hints._replace(every_record=True, names=names, categories=known | TRUTHS.keys())
    sheet = read_sheet(path, hints)
    # A record would have its id.
    if sheet.blank_end and not any(ID_NAME.fullmatch(column.name) for column in sheet.columns):
        raise InputError(
            f"{sheet.unit} {sheet.blank_end} could be a record of gaps, or the end of the table. "
            "Write ? in one of its cells, or delete it."
        )
    return read_wanted(sheet, hints, wanted).reindex(columns=list(wanted)), sheet.notes


def read_wanted(sheet: Sheet, hints: Hints, wanted: dict[Hashable, Wanted]) -> pd.DataFrame:
    split = (c.coordinates() if f"{c.name}[0]" in wanted else [c] for c in sheet.columns)
    sheet.columns = [column for parts in split for column in parts]
    matched = _matched(sheet, hints, wanted)
    parser, used = Parser(sheet, list(matched.values()), hints), set(matched.values())
    if unused := [column for column in sheet.columns if column not in used]:
        sheet.notes.append(f"left out {listed(unused)}")
    table = {label: _read(parser, column, wanted[label]) for label, column in matched.items()}
    return pd.DataFrame(table, copy=False)


def _matched(sheet: Sheet, hints: Hints, wanted: dict[Hashable, Wanted]) -> dict[Hashable, Column]:
    """By name where both sides have names, and else by position."""
    names = {label: str(label) for label in wanted}
    are_numbered = all(map(str.isdecimal, names.values()))
    if sheet.is_sparse and are_numbered:
        # An array counts from 0, and LIBSVM as a rule from 1.
        if list(wanted) == list(range(len(wanted))) and all(c.name != "0" for c in sheet.columns):
            names = {label: str(int(name) + 1) for label, name in names.items()}
        sheet.widen(names.values())
    named = {c.name.casefold(): c for c in sheet.columns} | {c.name: c for c in sheet.columns}
    found = {label: named.get(name) or named.get(name.casefold()) for label, name in names.items()}
    needed = [label for label in wanted if not wanted[label].why_useless]
    absent = [label for label in needed if not found[label]]
    if sheet.has_header and not absent:
        return {label: column for label, column in found.items() if column}
    if sheet.has_header and not are_numbered:
        raise InputError(f"it lacks the column {listed(absent)}.")
    label = sheet.find(hints.label, "--label") if hints.label else sheet.label
    columns = [column for column in sheet.columns if column is not label]
    for layout in (wanted, needed):
        if len(layout) == len(columns):
            return dict(zip(layout, columns, strict=True))
    places = {label: dict((one.notation or Notation()).places) for label, one in wanted.items()}
    if all(len(columns) in known for known in places.values()):
        return {label: columns[known[len(columns)]] for label, known in places.items()}
    raise InputError(
        f"it has {len(columns)} columns for {len(needed)} features. Give it a header with their "
        "names, or leave out its other columns."
    )


def _read(parser: Parser, column: Column, wanted: Wanted) -> pd.Series:
    known = wanted.notation or Notation()
    if wanted.is_text:
        missing = (*map(word, parser.hints.missing), *known.missing)
        return written(column, Notation(missing, is_verbatim=True))
    if column.is_nominal:
        column = replace(column, stored=column.cells.astype(object))
    reading = parser.read(column, known)
    if reading.kind == "dates" and wanted.notation and not known.dates:
        parser.sheet.refuse(column, ~np.isnan(reading.values), ", but numbers are wanted.")
    # Text that would pass for categories is refused.
    return parser.features(
        column, reading if reading.kind == "dates" else reading._replace(kind="numbers")
    )

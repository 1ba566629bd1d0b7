"""From the options to a data set and its side knowledge."""

import dataclasses
import re
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from jaxbounds._classes.graph import knn_graph
from jaxbounds._cli.output import say
from jaxbounds._study.features import FeatureMap
from jaxbounds._tables import new_rows
from jaxbounds._tables.columns import Number
from jaxbounds._tables.dataset import Dataset, read_dataset
from jaxbounds._tables.formats import read_sheet
from jaxbounds._tables.kinds import is_saved_index, read_column, why_useless
from jaxbounds._tables.notation import Notation, is_number, numbers
from jaxbounds._tables.sheet import Hints, InputError, blaming

PAIR_KINDS = ("poset", "must_link")
_SIGNS = {"+": 1, "+1": 1, "1": 1, "-": -1, "-1": -1, "−": -1}


def read(path: Path, options: Namespace) -> Dataset:
    return read_dataset(path, _hints(options), options.unlabeled).split()


def read_as_first_release(path: Path, options: Namespace) -> Dataset:
    """Release 0.1 took true, false and times for text, and its folders have hashes of that."""
    hints = _hints(options)
    names, levels = [*hints.ignore], [*hints.categorical]
    for column in (column for column in read_sheet(path, hints).columns if column.is_text):
        reading = read_column(column.cells, Notation())
        words = set(reading.words)
        if reading.kind == "numbers" and words and not any(map(is_number, words)):
            is_useless = why_useless(reading._replace(kind="categories"))
            (names if is_useless else levels).append(column.name)
    hints = hints._replace(ignore=names, categorical=levels)
    return read_dataset(path, hints, options.unlabeled).split()


def with_notation(model: FeatureMap, data: Dataset) -> FeatureMap:
    """The same map, which now also reads raw cells as they were read in its file."""
    encodings = []
    for encoding in model._encodings:
        is_text, notation, _ = data.columns[encoding.label]
        if is_text and notation and isinstance(encoding, Number) and encoding.notation:
            # It learned from the text how the numbers among it are written.
            notation = encoding.notation._replace(missing=notation.missing, places=notation.places)
        encodings.append(dataclasses.replace(encoding, notation=notation))
    return dataclasses.replace(model, _encodings=tuple(encodings))


def read_rows(path: Path, options: Namespace, model: FeatureMap) -> tuple[pd.DataFrame, list[str]]:
    return new_rows.read_rows(path, _hints(options), model._encodings)


def _hints(options: Namespace) -> Hints:
    return Hints(**{name: value for name, value in vars(options).items() if name in Hints._fields})


def read_signs(options: Namespace) -> dict[str, int]:
    """Each column's sign, under the name that the user gave."""
    signs = {}
    for item in (item for text in options.signs for item in text.split(",")):
        name, _, sign = item.rpartition("=")
        if not name or sign.strip() not in _SIGNS:
            raise InputError(f"--signs takes COLUMN=+ or COLUMN=-, got {item!r}.")
        signs[name] = _SIGNS[sign.strip()]
    if signs and options.features != "linear":
        raise InputError("--signs needs --features linear: other features mix all columns.")
    return signs


def signs_of(data: Dataset, signs: dict[str, int]) -> dict[str, int]:
    """The same signs, under the names of the data set's features."""
    found = {data.sheet.find(name, "--signs"): sign for name, sign in signs.items()}
    for column in found:
        if column.name not in data.X:
            raise InputError(f"--signs: {column} is not a feature.")
    return {column.name: sign for column, sign in found.items()}


def read_pairs(options: Namespace) -> dict[str, np.ndarray]:
    """For each kind that has a file, its pairs of row numbers, counted from 0."""
    paths = {kind: getattr(options, kind) for kind in PAIR_KINDS}
    return {kind: _pairs(path) for kind, path in paths.items() if path is not None}


def _pairs(path: Path) -> np.ndarray:
    with blaming(path):
        sheet = read_sheet(path, Hints())
        columns = [column for column in sheet.columns if not is_saved_index(column.name)]
        if len(columns) != 2:
            raise InputError(f"pairs need 2 columns of row numbers, but it has {len(columns)}.")
        pairs = np.array([numbers(c.cells, Notation(decimal="."))[0] for c in columns])
        for column, values in zip(columns, pairs, strict=True):
            # 1,200 can only be a thousand and more, but 1.000 is unclear.
            is_bad = ~((values >= 1) & (values < 2**31) & (values.round() == values))
            is_bad |= [bool(re.fullmatch(r"\s*\d{1,3}\.000\s*", str(c))) for c in column.cells]
            sheet.refuse(column, is_bad, ", but pairs are numbers of unlabeled rows, from 1.")
    say(f"{path}: {pairs.shape[1]:,} pairs", *sheet.notes)
    return np.ascontiguousarray(pairs.T, np.int32) - 1


def check_pairs(data: Dataset, pairs: dict[str, np.ndarray]) -> None:
    if pairs and data.left_out:
        raise InputError(
            f"pairs count the unlabeled rows, but {data.left_out:,} of those are in the group of a "
            "labelled row, and cannot be used. Delete them, and number the pairs anew."
        )
    count = 0 if data.unlabeled is None else len(data.unlabeled)
    for kind, rows in pairs.items():
        if rows.max() >= count:
            raise InputError(
                f"--{kind.replace('_', '-')} names unlabeled row {rows.max() + 1}, but there are "
                f"{count}. They are the rows with an empty label, and then those of --unlabeled."
            )


def neighbours(U: np.ndarray, options: Namespace) -> tuple[np.ndarray, np.ndarray]:
    """The edges of the graph on the unlabeled rows, and weights that add up to 1."""
    if len(U) < 2:
        raise InputError("--smoothness needs at least 2 unlabeled rows, got 1.")
    edges, weights = knn_graph(U, min(options.neighbours, len(U) - 1))
    return edges, weights / weights.sum()

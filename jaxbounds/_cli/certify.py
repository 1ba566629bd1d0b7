"""`jaxbounds certify`: the table of `compare` for a file."""

import dataclasses
import functools
import operator
import os
import re
from argparse import Namespace
from decimal import Decimal
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxbounds._classes import knowledge
from jaxbounds._classes.graph import graph_smoothness
from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._cli import inputs, many
from jaxbounds._cli.output import Record, print_json, say
from jaxbounds._numerics.progress import progress
from jaxbounds._study.compare import compare
from jaxbounds._study.entry import Entry
from jaxbounds._study.report import Report, mean_certificate
from jaxbounds._sweep.results import printable
from jaxbounds._tables.dataset import Dataset
from jaxbounds._tables.notation import digits, word
from jaxbounds._tables.sheet import InputError, blaming, listed

# The library's advice, and the same for the command.
_ADVICE = {
    r"(?<=pass )clip\b": "--clip",
    r"\bbalanced=True": "--balanced",
    r"\bgroups=np\.arange\(\d+\)": "--group 0",
    r"\bgroups=": "--group COLUMN",
    r"Take those rows out of X and pass them as unlabeled=": "Leave those labels empty",
    r'pd\.Series\(y, dtype="category"\)': "the label's column to --categorical",
}


def run(options: Namespace) -> int:
    certify = functools.partial(
        _certify, options, inputs.read_signs(options), inputs.read_pairs(options)
    )
    path, *others = options.paths
    if others or os.path.isdir(path) or options.csv or options.resume:
        if options.save:
            raise InputError("--save is for one file, without --csv and --resume.")
        return many.run(certify, options)
    if options.save:
        _check_target(options)
    with progress(f"certifying {printable(str(path))}"), blaming(path):
        report = certify(path, record := {})
    if options.json:
        print_json(record)
    else:
        print(*map(printable, str(report).splitlines()), sep="\n")
    return 0


def _check_target(options: Namespace) -> None:
    """Before the work, not after it."""
    target = options.save
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"--save needs a file in a folder that exists, got {target}.")
    sources = [*options.paths, options.unlabeled, options.poset, options.must_link]
    if target.resolve() in [source.resolve() for source in sources if source]:
        raise InputError(f"--save would overwrite the input {target}.")


def _certify(
    options: Namespace, signs: dict[str, int], pairs: dict[str, Any], path: Path, record: Record
) -> Report:
    """Fills in the record as it goes, so that a file that fails still has its size."""
    data = inputs.read(path, options)
    say(f"{path}: {data.size}", *data.sheet.notes)
    record.update(rows=len(data.X), features=data.X.shape[1])
    inputs.check_pairs(data, pairs)
    has_knowledge = pairs or options.energy or options.smoothness
    passed_on = "features", "clip", "methods", "delta", "soft", "balanced", "train_share"
    try:
        report = compare(
            jax.random.key(options.seed),
            data.X,
            _labels(data, options),
            unlabeled=data.unlabeled,
            groups=np.arange(len(data.X)) if options.group == "0" else data.groups,
            knowledge=functools.partial(_known_class, options, pairs) if has_knowledge else None,
            signs={**inputs.signs_of(data, signs)},
            **{name: getattr(options, name) for name in passed_on},
        )
    except ValueError as error:
        message = str(error)
        for argument, option in _ADVICE.items():
            message = re.sub(argument, option, message)
        raise InputError(message) from None
    record.update(
        mapped_features=report.preparation.X.shape[1],
        unlabeled_rows=0 if data.unlabeled is None else len(data.unlabeled),
        baseline=report.baseline,
        certificates={name: _record(entry) for name, entry in report.items()},
        best={"name": report.best.name} | _record(report.best),
    )
    if options.save:
        _save(report.best, data, options)
    return report


def _labels(data: Dataset, options: Namespace) -> pd.Series | np.ndarray:
    if (y := data.y) is None:
        raise InputError("it has no labels. Save them as y, or pass --label.")
    if options.clip is not None:
        if y.dtype == "category":
            raise InputError(f"--clip is for numbers, but the label holds text such as {y[0]!r}.")
        return y
    names = {label: data.spelled(label) for label in y.drop_duplicates().sort_values().tolist()}
    *others, last = names.values()
    if not others:
        raise InputError(f"every label is {last}. Name another --label.")
    if options.positive is None:
        if len(names) == 2:
            say(f"  the positive class is {last}")
        return y
    positive = y.isin(_chosen(options.positive, names))
    say(f"  the positive class is {options.positive}: {positive.sum():,} rows")
    if positive.all():
        raise InputError("--positive names every class. Leave one out.")
    return np.where(positive, 1, -1)


def _chosen(positive: str, names: dict[Any, str]) -> list[Any]:
    def value(text: str) -> Decimal:
        return Decimal(digits(word(text)))

    def match(text: str) -> Any:
        """ARFF keeps the case of its classes, so an exact match goes first."""
        for form in (str.strip, word, value):
            found = [label for label, name in names.items() if form(name) == form(text)]
            if len(found) == 1:
                return found[0]
        raise InputError(f"--positive: there is no class {text!r}, only {listed(names.values())}.")

    texts = [positive] if positive in names.values() else positive.split(",")
    return list(map(match, texts))


def _save(entry: Entry, data: Dataset, options: Namespace) -> None:
    feature_map = inputs.with_notation(entry.feature_map, data)
    entry = dataclasses.replace(entry, feature_map=feature_map)
    if entry.classes is not None and data.spellings and options.positive is None:
        entry = dataclasses.replace(entry, spellings=tuple(map(data.spelled, entry.classes)))
    entry.save(options.save)
    say(f"{options.save}: saved the best model, {entry.name}, and its certificate")


def _known_class(options: Namespace, pairs: dict[str, np.ndarray], U: np.ndarray) -> LinearClass:
    terms = [
        getattr(knowledge, kind)(U, rows, getattr(options, f"{kind}_slack"))
        for kind, rows in pairs.items()
    ]
    if options.energy:
        terms.append(knowledge.energy(U, options.energy * len(U)))
    if options.smoothness:
        edges, weights = inputs.neighbours(U, options)
        terms.append(graph_smoothness(U, edges, options.smoothness, weights))
    return functools.reduce(operator.and_, terms)


def _record(entry: Entry) -> Record:
    certificate, risks = mean_certificate(entry), np.asarray(entry.certificate.risk)
    numbers = ("risk", "empirical", "complexity", "confidence", "delta")
    record: Record = {name: float(getattr(certificate, name)) for name in numbers} | {
        "training_error": entry.training_error,
        "labels_used": entry.labels_used,
        "method": certificate.method,
        "randomized": certificate.randomized,
        "assumptions": certificate.assumptions,
    }
    if entry.classes is not None and risks.ndim:
        record |= {"classes": entry.classes.tolist(), "class_risks": risks.tolist()}
    return record

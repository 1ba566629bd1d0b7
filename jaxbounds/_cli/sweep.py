"""`jaxbounds sweep`: the complexity of many files, over a grid of constants."""

import functools
import itertools
import operator
import warnings
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._classes import knowledge
from jaxbounds._classes.graph import graph_smoothness
from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._classes.relative import relative
from jaxbounds._classes.shapes import ball, coefficient_bounds
from jaxbounds._cli import inputs
from jaxbounds._cli.folders import data_files
from jaxbounds._cli.output import Record, exit_status, print_csv, print_json, print_table, say
from jaxbounds._complexity.lower import lower_bound
from jaxbounds._complexity.monte_carlo import rademacher_complexity
from jaxbounds._complexity.trace import optimal_gamma, trace_bound
from jaxbounds._numerics.figures import DOWN, NEAREST, UP
from jaxbounds._study.features import column_signs
from jaxbounds._study.preparation import Preparation, prepare_table
from jaxbounds._study.split import host_random, split
from jaxbounds._sweep.resume import read_manifest
from jaxbounds._sweep.run import BadCaseWarning, sweep
from jaxbounds._tables.frames import as_table

_PAD = {"X": "n p", "U": "m p", "signs": "p", "edges": "e _", "weights": "e"}
_ROUNDING = {
    "lower_bound": DOWN,
    "monte_carlo_lower": DOWN,
    "monte_carlo": NEAREST,
    "monte_carlo_upper": UP,
    "trace_bound": UP,
    "ball_monte_carlo": NEAREST,
    "ball_trace_bound": UP,
}
_BALL = "ball_monte_carlo", "ball_trace_bound", "monte_carlo_ratio", "trace_bound_ratio"


def _of_class(
    X: Array,
    mask: Array,
    columns: Array,
    key: Array,
    draws: int,
    delta: float,
    pairs: dict[str, Array],
    U: Array | None = None,
    edges: Array | None = None,
    weights: Array | None = None,
    signs: Array | None = None,
    **constants: Array,
) -> dict[str, Array]:
    """For a radius of 1. Every bound is proportional to the radius, and γ does not change."""
    # `relative` divides by the number of columns, those of the padding included.
    c = {name: value * X.shape[1] / columns for name, value in constants.items()}
    terms = [ball(1.0)]
    if "energy" in c:
        terms.append(knowledge.energy(U, c["energy"]))
    if "smoothness" in c:
        terms.append(graph_smoothness(U, edges, c["smoothness"], weights))
    for kind in ("must_link", "poset"):
        if kind in pairs:
            terms.append(getattr(knowledge, kind)(U, pairs[kind], c[f"{kind}_slack"]))
    F: LinearClass = relative(functools.reduce(operator.and_, terms))
    if signs is not None:
        F &= coefficient_bounds(jnp.where(signs > 0, 0, -jnp.inf), jnp.where(signs < 0, 0, jnp.inf))
    gamma = optimal_gamma(X, F, mask=mask)
    bound = trace_bound(X, F, gamma, mask=mask)
    estimate = rademacher_complexity(key, X, F, draws=draws, delta=delta, mask=mask)
    return {
        "gamma": gamma[0],
        "lower_bound": lower_bound(X, F, mask=mask),
        "monte_carlo_lower": estimate.lower,
        "monte_carlo": estimate.mean,
        "monte_carlo_upper": jnp.minimum(estimate.upper, bound),
        "trace_bound": bound,
        "converged": estimate.converged,
    }


def _of_ball(X: Array, mask: Array, key: Array, draws: int, **case: Any) -> dict[str, Array]:
    """For the ball alone, on the same draws. Without knowledge, that is the class itself."""
    if not case.keys() & {"U", "signs"}:
        return {}
    estimate = rademacher_complexity(key, X, ball(1.0), draws=draws, mask=mask)
    bound = trace_bound(X, ball(1.0), mask=mask)
    return {"ball_monte_carlo": estimate.mean, "ball_trace_bound": bound}


def _of_both(mask: Array, **case: Any) -> dict[str, Array]:
    return _of_class(mask=mask, **case) | _of_ball(mask=mask, **case)


def run(options: Namespace) -> int:
    signs, pairs = inputs.read_signs(options), inputs.read_pairs(options)
    names = ["energy", "smoothness", *(f"{kind}_slack" for kind in pairs)]
    grid = {name: getattr(options, name) for name in names if getattr(options, name)}
    blank = dict.fromkeys(["rows", "features", "counted", "error"])
    files = [{"file": str(path)} | blank for path in data_files(options)]
    cases = _Cases(files, options, signs, pairs)
    if cases.as_first_release:
        # Such a folder lacks the figures of the ball.
        result = _compute(_of_class, cases, grid, resume=options.resume, reuse=True)
        result |= _compute(_of_ball, cases, grid)
    else:
        result = _compute(_of_both, cases, grid, resume=options.resume, reuse=options.reuse)
    records = list(_records(cases, result, grid))
    if options.json:
        print_json(records)
    elif options.csv:
        print_csv(records)
    else:
        shown = [
            name for name in records[0] if name != "error" and (grid or signs or name not in _BALL)
        ]
        print_table([{name: row[name] for name in [*shown, "error"]} for row in records], _ROUNDING)
    return exit_status(files)


class _Cases:
    """Reads each file in its turn, and notes its size or its error. A failed one gives None."""

    def __init__(
        self, files: list[Record], options: Namespace, signs: dict[str, int], pairs: dict[str, Any]
    ):
        self.files, self.options, self.signs, self.pairs = files, options, signs, pairs
        self.key = jax.random.key(options.seed)
        self.as_first_release = options.reuse and read_manifest(options.resume).get("version") == 1

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[tuple[str, dict[str, Any] | None]]:
        for file in self.files:
            case = None
            try:
                case = self._load(file)
            except (MemoryError, ValueError) as error:
                _fail(file, str(error) or "it does not fit in memory.")
            yield file["file"], case

    def _prepared(self, X: Any, unlabeled: Any) -> Preparation:
        """As by `prepare`. But a complexity allows copied rows, and pairs need rows to stay put."""
        random, table = host_random(self.key), as_table("X", X)
        parts = split(random, X, len(table), train_share=0.4, groups=None)
        options = {"intercept": True, "keep_positions": bool(self.pairs)}
        return prepare_table(random, table, parts, unlabeled, self.options.features, **options)

    def _load(self, file: Record) -> dict[str, Any]:
        options = self.options
        read = inputs.read_as_first_release if self.as_first_release else inputs.read
        data = read(Path(file["file"]), options)
        say(f"{file['file']}: {data.size}", *data.sheet.notes)
        file.update(rows=len(data.X), features=data.X.shape[1])
        inputs.check_pairs(data, self.pairs)
        prepared = self._prepared(data.X, data.unlabeled)
        file["counted"] = len(prepared.counted)
        # The last feature is the intercept's, which is no part of the class.
        X, U = prepared.X[np.sort(prepared.counted), :-1], prepared.U[:, :-1]
        case: dict[str, Any] = {"X": X, "columns": X.shape[1]}
        if self.pairs or options.energy or options.smoothness:
            case["U"] = U
        if options.smoothness:
            case["edges"], case["weights"] = inputs.neighbours(U, options)
        if self.signs:
            signs = inputs.signs_of(data, self.signs)
            each = column_signs({**signs}, prepared.feature_map)
            case["signs"] = np.sum(list(each.values()), axis=0)[:-1]
        return case


def _fail(file: Record, cause: str) -> None:
    file["error"] = cause
    say(f"{file['file']}: {cause}")


def _compute(
    fn: Any, cases: _Cases, grid: dict[str, Any], **resuming: Any
) -> dict[str, np.ndarray]:
    files, options, show = cases.files, cases.options, warnings.showwarning
    # One key for all, so that a file's draws do not depend on which files come before it.
    shared = {
        "key": cases.key,
        "draws": options.draws,
        "delta": options.delta,
        "pairs": cases.pairs,
    }

    def note(message: Any, *details: Any) -> None:
        if not isinstance(message, BadCaseWarning):
            show(message, *details)
        elif files[message.index]["error"] is None:
            _fail(files[message.index], message.cause)

    with warnings.catch_warnings(action="always", category=BadCaseWarning):
        warnings.showwarning = note
        try:
            return sweep(fn, cases, shared=shared, grid=grid, pad=_PAD, **resuming)
        except TypeError:
            if all(file["error"] for file in files):
                return {}
            raise


def _records(
    cases: _Cases, result: dict[str, np.ndarray], grid: dict[str, Any]
) -> Iterator[Record]:
    """A row for each file and point of the grid. A file that failed has one row."""
    bounds = [name for name in _ROUNDING if name not in _BALL]
    empty = dict.fromkeys(["radius", *grid, "gamma", *bounds, "converged", "error", *_BALL])
    points = list(np.ndindex(*map(len, grid.values())))
    for k, file in enumerate(cases.files):
        known = {name: value for name, value in file.items() if name != "error"} | empty
        if file["error"] is not None:
            yield known | {"error": file["error"]}
            continue
        for radius, point in itertools.product(cases.options.radius, points):
            values = {name: array[k, *point].item() for name, array in result.items()}
            for name in ("monte_carlo", "trace_bound"):
                alone = values.setdefault(f"ball_{name}", values[name])
                values[f"{name}_ratio"] = values[name] / alone if alone else None
            values |= {name: radius * values[name] for name in _ROUNDING}
            constants = {name: grid[name][i] for name, i in zip(grid, point, strict=True)}
            yield known | {"radius": radius} | constants | values

"""Gathers the results of a sweep, and finds out what is wrong with its bad cases."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbounds._sweep.cases import Case
from jaxbounds._sweep.hosts import Hosts
from jaxbounds._sweep.task import Task

# A function may return NaN on purpose. After so many searches that find no cause, they stop.
_FRUITLESS_SEARCHES = 16


class Results:
    """The name of each case, the leaves of the finished batches, and the cause of each bad case."""

    def __init__(self, task: Task):
        self.task = task
        self.names: list[Any] = []
        self.causes: dict[int, str] = {}
        self._first_error: Exception | None = None
        self._first_result: tuple[Any, int] | None = None
        self._parts: list[tuple[list[int], list[np.ndarray]]] = []
        self._searches_left = _FRUITLESS_SEARCHES

    def called(self, position: int) -> str:
        name = str(self.names[position])
        return printable(f"case {position}" + ("" if name == str(position) else f" ({name})"))

    def expect(self, result: Any, position: int) -> None:
        """Raises unless this abstract result has the structure and shapes of all earlier ones."""
        first, place = self._first_result = self._first_result or (result, position)
        shapes = [jax.tree.map(lambda leaf: leaf.shape, one) for one in (first, result)]
        if jax.tree.flatten(shapes[0]) != jax.tree.flatten(shapes[1]):
            raise ValueError(
                f"The function's results must have one shape, got {shapes[0]} for case {place} "
                f"and {shapes[1]} for case {position}. Return a summary instead."
            )

    def fail(self, position: int, error: Exception) -> None:
        self.causes[position] = _in_words(error)
        self._first_error = self._first_error or error

    def add(self, cases: list[Case], leaves: list[np.ndarray]) -> None:
        lead = len(cases), *self.task.grid_shape
        has_nan = np.zeros(lead, bool)
        for leaf in filter(_is_float, leaves):
            has_nan |= np.isnan(leaf).any(tuple(range(len(lead), leaf.ndim)))
        for row in np.flatnonzero(has_nan.reshape(len(cases), -1).any(1)):
            if cases[row].position in self.causes:
                has_nan[row] = False
                continue
            cause = self._cause(cases[row], (int(has_nan[row].argmax()),))
            self.causes[cases[row].position] = cause or "the function returned NaN."
            has_nan[row] &= cause is not None
        if has_nan.any():
            leaves = [leaf.copy() for leaf in leaves]
            for leaf in leaves:
                leaf[has_nan] = blank(leaf)
        self._parts.append(([case.position for case in cases], leaves))

    def _cause(self, case: Case, point: tuple[int]) -> str | None:
        """Why a result holds NaN. Checks that are silent on traced values speak on these."""
        arguments = case.arguments()
        if cause := _find(arguments, np.isnan, "NaN"):
            return cause
        if self._searches_left:
            try:
                with np.errstate(all="ignore"):
                    jax.eval_shape(lambda: self.task.call_eagerly(case, point))
            except jax.errors.JAXTypeError:
                pass
            except Exception as error:
                return _in_words(error)
            self._searches_left -= 1
        # Inside a class, ∞ only switches a bound off.
        arrays = {name: a for name, a in arguments.items() if isinstance(a, np.ndarray)}
        return _find(arrays, np.isinf, "∞")

    def join(self, hosts: Hosts) -> None:
        """Takes in the results of the other processes."""
        everyone = hosts.gather((self._first_result, self._parts, self.causes))
        self._parts = [part for _, parts, _ in everyone for part in parts]
        for first_result, _, causes in everyone:
            self.causes |= causes
            if first_result:
                self.expect(*first_result)

    def stacked(self, grid_shape: list[int]) -> Any:
        """The result with the cases on its first axis, and then one for each name of the grid."""
        if self._first_result is None or not self._parts:
            raise self._first_error or ValueError(
                next(iter(self.causes.values()), "cases is empty. A sweep needs at least one.")
            )
        (wanted, tree), stacks = jax.tree.flatten(self._first_result[0]), []
        for k, leaf in enumerate(wanted):
            dtype = np.result_type(*{leaves[k].dtype for _, leaves in self._parts})
            stack = np.empty((len(self.names), *self.task.grid_shape, *leaf.shape), dtype)
            stack[...] = blank(stack)
            for positions, leaves in self._parts:
                stack[positions] = leaves[k]
            stacks.append(stack.reshape(len(stack), *grid_shape, *leaf.shape))
        return tree.unflatten(stacks)


def worth_keeping(
    cases: list[Case], leaves: list[np.ndarray], chosen: Any
) -> list[tuple[Case, list[Any]]]:
    """The chosen cases and their leaves. Plainly bad ones, if saved, could not be mended."""
    nans = [np.isnan(leaf).reshape(len(cases), -1) for leaf in filter(_is_float, leaves)]
    kept, nans = np.ones(len(cases), bool), np.hstack([np.zeros((len(cases), 0), bool), *nans])
    for row in np.flatnonzero(nans.any(1)):
        inputs = filter(_is_float, cases[row].arrays)
        kept[row] = not nans[row].all() and all(np.isfinite(array).all() for array in inputs)
    return [(cases[row], [leaf[row] for leaf in leaves]) for row in np.flatnonzero(kept & chosen)]


def _is_float(array: Any) -> bool:
    return isinstance(array, np.ndarray) and jnp.issubdtype(array.dtype, jnp.inexact)


def blank(array: np.ndarray) -> float:
    return np.nan if _is_float(array) else 0


def printable(text: str) -> str:
    """A name or a cell can hold codes that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _in_words(error: Exception) -> str:
    text = str(error).strip().partition("\n")[0]
    return text if text and type(error) in (ValueError, TypeError) else repr(error)


def _find(arguments: dict[str, Any], test: np.ufunc, what: str) -> str | None:
    """Names the first entry that passes the test, outside the rows that are masked out."""
    mask = arguments.get("mask", False)
    for name, value in arguments.items():
        for leaf in filter(_is_float, jax.tree.leaves(value)):
            places = np.argwhere(test(leaf))
            if name in ("X", "y") and leaf.ndim and np.shape(mask) == leaf.shape[:1]:
                places = places[np.asarray(mask, bool)[places[:, 0]]]
            if len(places):
                where = f" at index {places[0].tolist()}" if leaf is value and leaf.ndim else ""
                return f"{name} holds {what}{where}."
    return None


def as_frame(result: Any, names: list[Any], grid: Mapping[str, np.ndarray]) -> Any:
    """One row for each case and point of the grid, and one column for each number."""
    import pandas as pd

    axes = [pd.Index(names, tupleize_cols=False)]
    axes += [pd.Index(v) if v.ndim == 1 else pd.RangeIndex(len(v)) for v in grid.values()]
    index = pd.MultiIndex.from_product(axes, names=["case", *grid]) if grid else axes[0]
    columns = {}
    for path, leaf in jax.tree.leaves_with_path(result):
        name = jax.tree_util.keystr(path, simple=True, separator=".") or "result"
        rows = leaf.reshape(len(index), *leaf.shape[len(axes) :])
        for entry in np.ndindex(rows.shape[1:]):
            columns[f"{name}{list(entry) or ''}"] = rows[(slice(None), *entry)]
    return pd.DataFrame(columns, index if grid else index.rename("case"))

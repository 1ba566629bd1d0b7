"""Rows and features pair by position, which is ambiguous where their names say otherwise."""

import itertools
from typing import Any

# An argument's name tells where it has the features: along its columns, its rows, or both.
_ALONG_COLUMNS = ("X", "U", "iid_unlabeled", "M", "C", "v", "a", "lower", "upper")
_ALONG_ROWS = ("beta", "prior_mean")
_ALONG_BOTH = ("A", "covariance")


def require_paired(**arguments: Any) -> None:
    """Raises if two arguments have pandas indexes that disagree. It does not import pandas."""
    indexes = {name: getattr(value, "index", None) for name, value in arguments.items()}
    named: Any = [(name, index) for name, index in indexes.items() if hasattr(index, "equals")]
    for (first, ours), (second, theirs) in itertools.combinations(named, 2):
        if not ours.equals(theirs) and disagree(ours, theirs):
            raise ValueError(
                f"It is unclear which rows belong together, since {first} and {second} have "
                f"different indexes. Pass {second}.loc[{first}.index] to pair them by index, or "
                f"{second}.to_numpy() to pair them by position."
            )


def paired_features(**arguments: Any) -> tuple:
    """The names of the features, if any frame, series or class has some. Raises if two disagree."""
    named = [(name, names) for name, value in arguments.items() for names in _names(name, value)]
    for (first, ours), (second, theirs) in itertools.combinations(named, 2):
        if disagree(ours, theirs):
            k = next(k for k in range(len(ours)) if ours[k] != theirs[k])
            raise ValueError(
                f"Feature {k} is {ours[k]!r} in {first}, but {theirs[k]!r} in {second}. Give all "
                "frames and series the same features in one order, also those that a class is "
                "made of, or pass .to_numpy() to pair them by position."
            )
    return min((names for _, names in named), key=_only_counts, default=())


def disagree(first: Any, second: Any) -> bool:
    """An index of 0, 1, 2 that the other is no permutation of only counts the rows."""
    if len(first) != len(second) or list(first) == list(second):
        return False
    return not (_only_counts(first) or _only_counts(second)) or set(first) == set(second)


def _only_counts(index: Any) -> bool:
    return list(index) == list(range(len(index)))


def _names(argument: str, value: Any) -> list[tuple]:
    """What each of the argument's axes over the features calls them."""
    rows = value.index if hasattr(getattr(value, "index", None), "equals") else ()
    # Arrow's `columns` are the cells. A series has only its rows.
    attributes = (name for name in ("column_names", "columns") if hasattr(type(value), name))
    columns = next((getattr(value, name) for name in attributes), rows)
    axes = [getattr(value, "_feature_names", ())]
    if argument in _ALONG_COLUMNS + _ALONG_BOTH:
        axes.append(columns)
    if argument in _ALONG_ROWS + _ALONG_BOTH:
        axes.append(rows)
    return [tuple(axis) for axis in axes if len(axis)]

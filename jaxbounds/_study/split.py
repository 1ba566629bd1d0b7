"""Training rows and held-out rows."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbounds._numerics import checks
from jaxbounds._study.targets import one_for_each_row
from jaxbounds._tables.lazy import pd

FEWEST_ROWS = 5
_FEWEST_TO_TRAIN = 2


class Split(NamedTuple):
    """Row numbers, shuffled.

    Attributes:
        training: One row of each training group, then a second of each, and so on.
        held_out: One row of each held-out group.
        groups: Each row's group, numbered in the order in which those two list them.
    """

    training: np.ndarray
    held_out: np.ndarray
    groups: np.ndarray | None = None


def split(random: np.random.Generator, X: Any, n: int, train_share: float, groups: Any) -> Split:
    """Splits the n rows of X, or their groups. The cells of X have no say."""
    checks.scalar("train_share", train_share, checks.OPEN_UNIT)
    if groups is None:
        return _shuffled(random, n, float(train_share), "rows")
    codes, names = pd.factorize(one_for_each_row("groups", groups, X, n))
    training, held_out, _ = _shuffled(random, len(names), float(train_share), "groups")
    groups = np.argsort(np.r_[training, held_out])[codes]
    order = np.lexsort((random.random(n), groups))
    place_in_group = np.arange(n) - np.searchsorted(groups[order], groups[order])
    order = order[np.argsort(place_in_group, kind="stable")]
    return Split(order[groups[order] < len(training)], order[len(training) : len(names)], groups)


def _shuffled(random: np.random.Generator, n: int, train_share: float, units: str) -> Split:
    if n < FEWEST_ROWS:
        raise ValueError(
            f"X has too few {units} to split: got {n} sample{'' if n == 1 else 's'}, and needs at "
            f"least {FEWEST_ROWS}. A useful certificate takes about a hundred."
        )
    order, count = random.permutation(n), round(train_share * n)
    if not _FEWEST_TO_TRAIN <= count < n:
        raise ValueError(
            f"train_share must leave {_FEWEST_TO_TRAIN} {units} to train on and 1 to count, but "
            f"{train_share:g} splits {n} {units} into {count} and {n - count}."
        )
    return Split(order[:count], order[count:])


def host_random(key: Array | np.ndarray) -> np.random.Generator:
    """A NumPy generator for the key. A raw key in a NumPy array starts no backend."""
    if checks.is_traced(key):
        raise TypeError(
            "key cannot be traced: this runs on the host. Call it in a plain loop, outside jit "
            "and sweep. For a folder of tables, run `jaxbounds certify FOLDER`."
        )
    key = checks.random_key(key)
    words = key if isinstance(key, np.ndarray) else jax.random.key_data(key)
    return np.random.default_rng(np.asarray(words))

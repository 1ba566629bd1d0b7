"""Refuses a sample that was oversampled. Its copies would count as evidence."""

from typing import Any

import jax
import numpy as np

from jaxbounds._networks.rows import Rows
from jaxbounds._numerics import checks

# Fewer different rows may be categories. So may rows of fewer integers.
_FEW_EXAMPLES, _FEW_CODES = 20, 8
_NEARLY_ALL = 0.9


def refuse_copies(X: Rows, y: Any) -> None:
    """Raises if most rows of a class are copies that chance cannot explain.

    Where rows repeat by chance, far more of them agree on half of their entries than on all.
    """
    leaves: list[Any] = jax.tree.leaves(X)
    if checks.is_traced((X, y)) or not all(getattr(x, "is_fully_addressable", 1) for x in leaves):
        return
    tables, y = [np.real(np.asarray(leaf)).reshape(len(y), -1) for leaf in leaves], np.asarray(y)
    if all(table.dtype.kind in "biu" and table.shape[1] < _FEW_CODES for table in tables):
        return
    even, odd = np.sum([[_fingerprints(t, j, k) for k in (0, 1)] for j, t in enumerate(tables)], 0)
    _, firsts, places = np.unique(even + odd, return_index=True, return_inverse=True)
    is_copied = np.bincount(places) > 1
    # Equal rows whose labels differ are repeated measurements.
    is_copied[places[y != y[firsts][places]]] = False
    for label in np.flatnonzero(np.bincount(y, is_copied[places]) > np.bincount(y) / 2):
        examples = firsts[is_copied & (y[firsts] == label)]
        different = min(len(np.unique(half[examples])) for half in (even, odd))
        if different >= max(_NEARLY_ALL * len(examples), _FEW_EXAMPLES):
            raise ValueError(
                f"Most rows of class {label} are exact copies, as after oversampling, so the "
                "certificate would be too low. Pass each example once. If the rows are independent "
                "draws from a table, pass their numbers as X, and look them up in `apply`."
            )


def _fingerprints(table: np.ndarray, leaf: int, half: int) -> Any:
    """A random linear hash of every other entry's bits. Leaves of one column take turns."""
    bits = table[:, (leaf + half) % 2 :: 2].view(f"u{table.itemsize}")
    weights = np.random.default_rng([leaf, half]).integers(2**64, size=bits.shape[1], dtype="u8")
    # Round float64 numbers differ in their top bits alone, which a product would lose.
    return np.einsum("ij,j", bits ^ (bits >> 32) if table.itemsize == 8 else bits, weights)

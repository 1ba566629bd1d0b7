"""A few shapes for all data sets, since each new shape compiles again."""

import numpy as np


def padded_rows(
    X: np.ndarray, y: np.ndarray, at_least: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X and y with their last row repeated up to a power of two, and the mask of the real rows."""
    rows = np.arange(1 << (max(len(X), at_least, 256) - 1).bit_length())
    source = np.minimum(rows, len(X) - 1)
    return X[source], y[source], rows < len(X)


def padded_columns(array: np.ndarray) -> np.ndarray:
    """The array with zeros along its last axis, up to a multiple of 64."""
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % 64)])

"""A few shapes for all data sets, since each new shape compiles again. It runs on the host."""

import numpy as np


def padded_length(n: int, least: int = 8, steps: int = 1) -> int:
    """n rounded up to a multiple of `least`, with `steps` lengths to each doubling.

    Both are powers of two. With one step, so is the result.
    """
    unit = max(least, (1 << int(n - 1).bit_length()) // (2 * steps))
    return max(-(-n // unit), 1) * unit


def padded(array: np.ndarray, *lengths: int) -> np.ndarray:
    """The array with zeros appended, so that its leading axes have these lengths."""
    result = np.zeros(lengths + array.shape[len(lengths) :], array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result


def padded_rows(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, y and the mask of the real rows. The last row repeats, since 0 may be no valid label."""
    rows = np.arange(padded_length(len(X), 256))
    source = np.minimum(rows, len(X) - 1)
    return X[source], y[source], rows < len(X)


def padded_columns(array: np.ndarray) -> np.ndarray:
    """Zeros along the last axis. A column costs more than a row, so the steps are finer."""
    return padded(array, *array.shape[:-1], padded_length(array.shape[-1], 64, steps=4))

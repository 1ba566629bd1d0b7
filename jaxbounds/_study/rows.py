"""Mapped rows of any size and number."""

from collections.abc import Callable

import numpy as np

# Of the arrays that are held at once, 256 MB each.
MOST_ENTRIES = 2**25
_FEWEST_AT_ONCE = 2**14
_CHUNK_ENTRIES = 2**22


def most_rows(width: int) -> int:
    """How many rows of this width are held at once. Padding adds none to a power of two."""
    return max(MOST_ENTRIES >> (width - 1).bit_length(), _FEWEST_AT_ONCE)


def chunks(n: int, width: int) -> list[slice]:
    size = max(_CHUNK_ENTRIES // width, 1)
    return [slice(start, start + size) for start in range(0, n, size)]


def in_chunks(function: Callable[[slice], np.ndarray], n: int, width: int) -> np.ndarray:
    """The function's results for all n rows."""
    first, *others = chunks(n, width)
    part = function(first)
    result = np.empty((n, *part.shape[1:]), part.dtype)
    result[first] = part
    for chunk in others:
        result[chunk] = function(chunk)
    return result


def rescaled_rows(rows: np.ndarray) -> np.ndarray:
    """Each row times a power of two, so that its norm neither underflows nor overflows."""
    return np.ldexp(rows, -np.frexp(np.abs(rows).max(1, keepdims=True, initial=0))[1])


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Each row over its norm. Zeros stay zeros."""
    rows = rescaled_rows(rows)
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1)

"""Small eager calls in a few shapes, so that a few rows more or fewer compile nothing.

The rows that are added change neither the class nor the sample. They only raise the allowances
for rounding, which count rows.
"""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._classes.term import Constraint
from jaxbounds._numerics.compilation import entries, is_small_and_eager
from jaxbounds._numerics.padding import padded, padded_length

# Work that padding could make large stays as it is.
_MOST_GROWTH = 2


def padded_sample(
    X: Array, F: LinearClass, mask: Array | None, *labels: Array, **keep: bool
) -> tuple[Any, ...]:
    """The same arguments. If they are padded, the rows that count come first and zeros follow."""
    if not is_small_and_eager((X, F, mask, labels), _MOST_GROWTH * entries(X, F)):
        return X, F, mask, *labels
    length = _length(len(X), least=64, steps=1)
    counted = np.ones(len(X), bool) if mask is None else np.asarray(mask)
    rows, *columns = (padded(np.asarray(array)[counted], length) for array in (X, *labels))
    return rows, padded_class(F, **keep), np.arange(length) < counted.sum(), *columns


def padded_class(
    F: LinearClass, keep_weights: bool = False, keep_differences: bool = False
) -> LinearClass:
    """A concrete class with more rows. With `keep_weights`, γ keeps its length.

    A `Difference` that is formed is less to compile, but proves no equality.
    """
    has_ball = any(term.is_round_ball for term in F.terms)

    def padded_term(term: Any) -> Constraint:
        if term.is_ball or not (term.is_linear or term.is_norm):
            return term
        rows, p = term.matrix.shape
        if rows < p and not has_ball:
            # Too few rows are what proves such a class unbounded.
            return term
        matrix = term.matrix if keep_differences else np.asarray(term.matrix)
        if term.is_linear:
            return _with_idle_rows(term, matrix, math.inf)
        if term.q == 2:
            matrix = _padded_matrix(matrix, _length(rows, least=64, steps=1))
            return dataclasses.replace(term, matrix=matrix)
        # One or two ellipsoids have exact methods, and at other q an ellipsoid depends on the rows.
        each_row = term.q == math.inf and rows > 2 and not keep_weights
        return _with_idle_rows(term, matrix, 1.0) if each_row else term

    return LinearClass(tuple(map(padded_term, F.terms)))


def _with_idle_rows(term: Any, matrix: Any, constant: float) -> Constraint:
    """More constraints 0 ≤ constant. Each costs every draw, so the steps are finer."""
    rows = len(matrix)
    constants = np.full(_length(rows, least=16, steps=2), constant, term.constant.dtype)
    constants[:rows] = term.constant
    return dataclasses.replace(
        term, matrix=_padded_matrix(matrix, len(constants)), constant=constants
    )


def _padded_matrix(matrix: Any, length: int) -> Any:
    return jax.tree.map(lambda part: padded(np.asarray(part), length), matrix)


def _length(rows: int, least: int, steps: int) -> int:
    """7/8 of a round length, so that the sizes that people choose do not sit at a step's end."""
    return padded_length(-(-8 * rows // 7), least, steps) * 7 // 8

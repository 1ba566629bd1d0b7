"""Side knowledge: what is known of the predictions f(u) = βᵀu on unlabeled rows U, (m, p)."""

import math

import numpy as np
from jax import Array

from jaxbounds._classes import derived
from jaxbounds._classes.constraints import Cones, Halfspaces, Norm, Products
from jaxbounds._classes.linear_class import LinearClass, names_features
from jaxbounds._classes.shapes import require_columns, row_constants, single
from jaxbounds._numerics import checks
from jaxbounds._numerics.checks import FINITE, NOT_NEGATIVE, Numbers


@names_features
def poset(U: Numbers, pairs: Numbers, c: Numbers = 0.0) -> LinearClass:
    """f(u_i) ≤ f(u_j) + c for each pair (i, j). c is a scalar or one value a pair, of any sign.

    Give c some slack. At c = 0, pairs ordered by noisy labels often leave only β = 0.

    Examples:
        >>> first_is_lower = jb.poset([[1.0, 0.0], [0.0, 1.0]], [[0, 1]])
        >>> print(first_is_lower.violation([1.0, 2.0]), first_is_lower.violation([2.0, 1.0]))
        0.0 1.0
    """
    rows = derived.differences(U, pairs)
    c = row_constants("c", c, len(rows), FINITE, pairs=pairs)
    return single(Halfspaces(name="poset", matrix=rows, constant=c))


@names_features
def must_link(U: Numbers, pairs: Numbers, c: Numbers) -> LinearClass:
    """|f(u_i) − f(u_j)| ≤ c for each pair (i, j). c is a scalar or one value a pair."""
    return _each_row("must_link", derived.differences(U, pairs), c, pairs=pairs)


@names_features
def label_product(U: Numbers, pairs: Numbers, c: Numbers) -> LinearClass:
    """f(u_i)·f(u_j) ≤ c for each pair (i, j). c is a scalar or one value a pair.

    The class is not convex. With c ≤ 0, upper bounds leave the pair out.
    """
    U = checks.matrix("U", U)
    left, right = derived.ends(U, checks.index_pairs("pairs", pairs, len(U)))
    c = row_constants("c", c, len(left), FINITE, pairs=pairs)
    return single(Products(name="label_product", left=left, right=right, constant=c))


@names_features
def sparse_labels(U: Numbers, c: Numbers) -> LinearClass:
    """Σ |f(u_i)| ≤ c: few predictions are far from 0."""
    U, c = checks.matrix("U", U), checks.constant("c", c, NOT_NEGATIVE)
    return single(Norm(name="sparse_labels", matrix=U, constant=c, q=1.0))


@names_features
def bounded_labels(U: Numbers, c: Numbers) -> LinearClass:
    """|f(u_i)| ≤ c for each row. c is a scalar or one value a row."""
    return _each_row("bounded_labels", checks.matrix("U", U), c, U=U)


@names_features
def robust_labels(U: Numbers, c: Numbers, noise: Numbers) -> LinearClass:
    """f(u_i) + noise·‖β‖₂ ≤ c: each prediction stays below c when its row moves by `noise`.

    c is a scalar or one value a row.
    """
    rows, noise = checks.matrix("U", U), checks.constant("noise", noise, NOT_NEGATIVE)
    c = row_constants("c", c, len(rows), FINITE, U=U)
    return single(Cones(name="robust_labels", matrix=noise, slopes=-rows, constant=c))


@names_features
def energy(U: Numbers, c: Numbers) -> LinearClass:
    """Σ f(u_i)² ≤ c. See `relative` for a way to state c that is free of the data's scale."""
    return sum_of_squares("energy", checks.matrix("U", U), c)


@names_features
def smoothness(U: Numbers, c: Numbers, operator: Numbers | None = None) -> LinearClass:
    """‖Γ f(U)‖² ≤ c, for an operator Γ of shape (rows, m).

    By default Γ takes first differences: Σ (f(u_i) − f(u_{i+1}))² ≤ c.
    """
    if operator is not None:
        require_columns("operator", operator, U=U)
        return sum_of_squares("smoothness", derived.applied(operator, U), c)
    rows = checks.matrix("U", U)
    if len(rows) < 2:
        raise ValueError("U needs at least 2 rows to take differences, got 1.")
    neighbours = np.arange(len(rows) - 1)[:, None] + [0, 1]
    return sum_of_squares("smoothness", derived.differences(U, neighbours), c)


def sum_of_squares(name: str, rows: Array, c: Numbers) -> LinearClass:
    c = checks.constant("c", c, NOT_NEGATIVE)
    return single(Norm(name=name, matrix=rows, constant=c, squared=True))


def _each_row(name: str, rows: Array, c: Numbers, **given: Numbers) -> LinearClass:
    c = row_constants("c", c, len(rows), NOT_NEGATIVE, **given)
    return single(Norm(name=name, matrix=rows, constant=c, q=math.inf))

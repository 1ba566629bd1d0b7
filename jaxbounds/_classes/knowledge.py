"""Side knowledge: what is known of the predictions f(u) = βᵀu on unlabeled rows U, (m, p)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._classes.constraints import Cones, Halfspaces, Norm, Products
from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._classes.shapes import row_constants, single
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import FINITE, NOT_NEGATIVE, Numbers
from jaxbounds._numerics.precision import dot, same_floats


def poset(U: Numbers, pairs: Numbers, c: Numbers = 0.0) -> LinearClass:
    """f(u_i) ≤ f(u_j) + c for each pair (i, j). c is a scalar or one value a pair, of any sign.

    Give c some slack. At c = 0, pairs ordered by noisy labels often leave only β = 0.

    Examples:
        >>> first_is_lower = jb.poset([[1.0, 0.0], [0.0, 1.0]], [[0, 1]])
        >>> print(first_is_lower.violation([1.0, 2.0]), first_is_lower.violation([2.0, 1.0]))
        0.0 1.0
    """
    rows = _differences(*_checked_pairs(U, pairs))
    c = row_constants("c", c, len(rows), FINITE)
    return single(Halfspaces(name="poset", matrix=rows, constant=c))


def must_link(U: Numbers, pairs: Numbers, c: Numbers) -> LinearClass:
    """|f(u_i) − f(u_j)| ≤ c for each pair (i, j). c is a scalar or one value a pair."""
    return _each_row("must_link", _differences(*_checked_pairs(U, pairs)), c)


def label_product(U: Numbers, pairs: Numbers, c: Numbers) -> LinearClass:
    """f(u_i)·f(u_j) ≤ c for each pair (i, j). c is a scalar or one value a pair.

    The class is not convex. With c ≤ 0, upper bounds leave the pair out.
    """
    left, right = _ends(*_checked_pairs(U, pairs))
    c = row_constants("c", c, len(left), FINITE)
    return single(Products(name="label_product", left=left, right=right, constant=c))


def sparse_labels(U: Numbers, c: Numbers) -> LinearClass:
    """Σ |f(u_i)| ≤ c: few predictions are far from 0."""
    U, c = checks.matrix("U", U), checks.scalar("c", c, NOT_NEGATIVE)
    return single(Norm(name="sparse_labels", matrix=U, constant=c, q=1.0))


def bounded_labels(U: Numbers, c: Numbers) -> LinearClass:
    """|f(u_i)| ≤ c for each row. c is a scalar or one value a row."""
    return _each_row("bounded_labels", checks.matrix("U", U), c)


def robust_labels(U: Numbers, c: Numbers, noise: Numbers) -> LinearClass:
    """f(u_i) + noise·‖β‖₂ ≤ c: each prediction stays below c when its row moves by `noise`.

    c is a scalar or one value a row.
    """
    U, noise = checks.matrix("U", U), checks.scalar("noise", noise, NOT_NEGATIVE)
    c = row_constants("c", c, len(U), FINITE)
    return single(Cones(name="robust_labels", matrix=noise, slopes=-U, constant=c))


def energy(U: Numbers, c: Numbers) -> LinearClass:
    """Σ f(u_i)² ≤ c. See `relative` for a way to state c that is free of the data's scale."""
    return _sum_of_squares("energy", checks.matrix("U", U), c)


def smoothness(U: Numbers, c: Numbers, operator: Numbers | None = None) -> LinearClass:
    """‖Γ f(U)‖² ≤ c, for an operator Γ of shape (rows, m).

    By default Γ takes first differences: Σ (f(u_i) − f(u_{i+1}))² ≤ c. The class keeps the
    rounded product ΓU. If that is traced in float32, centre U first, or its rows may cancel.
    """
    U = checks.matrix("U", U)
    if operator is None:
        if len(U) < 2:
            raise ValueError("U needs at least 2 rows to take differences, got 1.")
        return _sum_of_squares("smoothness", U[:-1] - U[1:], c)
    operator = checks.matrix("operator", operator)
    if operator.shape[1] != len(U):
        raise ValueError(
            f"operator needs one column for each of U's {len(U)} rows, got shape {operator.shape}."
        )
    return _sum_of_squares("smoothness", _applied(*same_floats((operator, U))), c)


def graph_smoothness(
    U: Numbers, edges: Numbers, c: Numbers, weights: Numbers | None = None
) -> LinearClass:
    """Σ w_e (f(u_i) − f(u_j))² ≤ c over the edges e = (i, j). Weights are 1 by default.

    List each undirected edge once, or take edges and weights from `knn_graph`.

    Examples:
        >>> U = np.array([[0.0, 1.0], [1.0, 1.0], [3.0, 1.0]])
        >>> edges, weights = jb.knn_graph(U, k=1)
        >>> print(jb.graph_smoothness(U, edges, c=1.0, weights=weights).violation([0.0, 9.0]))
        0.0
    """
    rows = _differences(*_checked_pairs(U, edges, "edges"))
    if weights is not None:
        weights = row_constants("weights", weights, len(rows), NOT_NEGATIVE)
        rows = _weighted(*same_floats((rows, weights)))
    return _sum_of_squares("graph_smoothness", rows, c)


def _applied(operator: Any, U: Array) -> Any:
    if checks.is_traced((operator, U)):
        return dot(operator, U)
    # Differences of rows with a large offset cancel, so they are taken in float64.
    return (np.asarray(operator, float) @ np.asarray(U, float)).astype(U.dtype)


def _sum_of_squares(name: str, rows: Array, c: Numbers) -> LinearClass:
    c = checks.scalar("c", c, NOT_NEGATIVE)
    return single(Norm(name=name, matrix=rows, constant=c, squared=True))


def _each_row(name: str, rows: Array, c: Numbers) -> LinearClass:
    c = row_constants("c", c, len(rows), NOT_NEGATIVE)
    return single(Norm(name=name, matrix=rows, constant=c, q=math.inf))


def _checked_pairs(U: Numbers, pairs: Numbers, name: str = "pairs") -> tuple[Array, Array]:
    U = checks.matrix("U", U)
    return U, checks.index_pairs(name, pairs, len(U))


@jax.jit
def _ends(U: Array, pairs: Array) -> tuple[Array, Array]:
    # A gather would silently clamp or wrap an index that is out of range.
    valid = ((pairs >= 0) & (pairs < len(U))).all() & safe.all_finite(U)
    return safe.nan_unless(valid, (U[pairs[:, 0]], U[pairs[:, 1]]))


@jax.jit
def _differences(U: Array, pairs: Array) -> Array:
    return jnp.subtract(*_ends(U, pairs))


@jax.jit
def _weighted(rows: Array, weights: Array) -> Array:
    return rows * safe.sqrt(weights)[..., None]

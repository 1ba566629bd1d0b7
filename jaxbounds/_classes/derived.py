"""Matrices that are sums and differences of the user's numbers.

Rounding them to float32 would change the class, and by much where they cancel. So they are
kept as a `Difference`. Concrete float64 rows are combined at once, from the numbers as given.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.compilation import compiled
from jaxbounds._numerics.precision import Difference, in_float64, result_type
from jaxbounds._numerics.wide import wide, widened


def symmetric(given: Numbers) -> Any:
    A = checks.matrix("A", given)
    if A.shape[0] != A.shape[1]:
        raise ValueError(f"A must be square, got shape {A.shape}. For ‖Aβ‖² use energy(A, c).")
    A = A if checks.is_traced(A) else np.array(A)
    if A.dtype != np.float32:
        return checks.matrix("A", A / 2 + A.T / 2)
    # Halving in float32 could underflow, so a weight does it.
    parts: Any = np.full(1, 0.25, np.float32), A, -A.T
    return _in_range("A + Aᵀ", Difference(*parts), A)


def _in_range(name: str, rows: Any, source: Any) -> Difference:
    """Penalties and searches form these in float32. They are formed here only if that may fail."""
    if not checks.is_traced(rows):
        limits = np.finfo(np.float32)
        with np.errstate(over="ignore"):
            may_underflow = abs(rows.left[0] - rows.right[0]).max() < limits.tiny / limits.eps
            if may_underflow or abs(np.asarray(source)).max() > limits.max / 2:
                checks.matrix(name, rows.left - rows.right)
    return rows


def ends(U: Any, pairs: Array) -> tuple[Any, ...]:
    if not checks.is_traced((U, pairs)):
        return tuple(np.asarray(U).take(rows, 0) for rows in np.asarray(pairs).T)
    if U.dtype == jax.dtypes.canonicalize_dtype(U.dtype):
        return _traced_ends(U, pairs)
    return combined(_traced_ends, result_type(U), U, pairs)


@compiled
def _traced_ends(U: Array, pairs: Array) -> tuple[Array, Array]:
    # A gather would silently clamp or wrap an index that is out of range.
    valid = ((pairs >= 0) & (pairs < len(U))).all() & safe.all_finite(U)
    return safe.nan_unless(valid, (U[pairs[:, 0]], U[pairs[:, 1]]))


def differences(given: Numbers, pairs: Numbers, name: str = "pairs") -> Any:
    U = checks.matrix("U", given)
    pairs = checks.index_pairs(name, pairs, len(U))
    if U.dtype == np.float32:
        return _in_range("The differences of U", Difference(None, *ends(U, pairs)), U)
    if checks.is_traced(U):
        return Difference(None, *ends(U, pairs))
    rows = checks.as_given(given)
    if checks.is_traced(pairs):
        if rows.dtype == result_type(U):
            return Difference(None, *ends(U, pairs))
        # Long integers have a rest that float64 does not hold.
        leading = rows.astype(float)
        return combined(_gathered, result_type(U), leading, (rows - leading).astype(float), pairs)
    return _subtracted(*ends(rows, pairs))


def _subtracted(left: Any, right: Any) -> Difference:
    """With the error of Knuth's two-sum, without which a cycle of pairs would not sum to 0."""
    with np.errstate(over="ignore"):
        rounded = (left - right).astype(float, copy=False)
    checked = np.asarray(checks.matrix("The differences of U", rounded))
    virtual = left - rounded
    right -= virtual
    left -= rounded + virtual
    leading: Any = checked.astype(result_type(checked))
    return Difference(None, leading, (leading - checked + (right - left)).astype(float, copy=False))


def _gathered(leading: Array, rest: Array, pairs: Array) -> Array:
    parts = (jnp.subtract(*_traced_ends(part, pairs)) for part in (leading, rest))
    return jnp.add(*jax.lax.optimization_barrier(tuple(parts)))


def weighted(rows: Any, given: Numbers) -> Any:
    """Each row of `differences` times the root of its weight."""
    weights = checks.one_or_each("weights", checks.floats("weights", given, (0, 1)), len(rows))
    weights = checks.within("weights", weights, checks.NOT_NEGATIVE)
    if not checks.is_traced((rows, weights)) and rows.right.dtype == np.float64:
        roots = np.sqrt(np.asarray(weights, float))[..., None]
        return checks.matrix("The weighted differences of U", np.asarray(rows) * roots)
    if not isinstance(rows, Difference):
        rows = Difference(None, rows, 0 * rows)
    if not checks.is_traced(weights):
        checks.require_normal("weights", np.asarray(weights), weights.dtype)
    xp: Any = jnp if checks.is_traced(weights) else np
    return Difference(xp.full(len(rows), weights), rows.left, rows.right)


def applied(given_operator: Numbers, given: Numbers) -> Any:
    """The product, in float64."""
    G, U = checks.matrix("operator", given_operator), checks.matrix("U", given)
    if G.shape[1] != len(U):
        raise ValueError(
            f"operator needs one column for each of U's {len(U)} rows, got shape {G.shape}."
        )
    dtype = result_type(G, U)
    if checks.is_traced(U):
        return combined(_product, dtype, G, U, np.zeros((1, U.shape[1]), np.float32))
    rows = checks.as_given(given)
    # Each column's entry nearest 0. Taking it off at most doubles any.
    offset = np.take_along_axis(rows, abs(rows).argmin(0)[None], 0)
    parts = (rows - offset).astype(float), offset.astype(float)
    if checks.is_traced(G):
        return combined(_product, dtype, G, *parts)
    product = checks.matrix("The product of operator and U", _product(in_float64(G), *parts))
    return product if dtype == np.float64 else Difference.holding(product, np.result_type(G, U))


def _product(G: Any, rows: Any, offset: Any) -> Any:
    return G @ rows + G.sum(1, keepdims=True) * offset


@functools.partial(wide, static_argnums=(0, 1))
def combined(combine: Any, dtype: np.dtype, *parts: Any) -> Any:
    """`combine(*parts)` in float64, which a `Difference` holds for a float32 class."""

    def held(matrix: Array) -> Difference:
        leading = jax.lax.reduce_precision(jax.lax.stop_gradient(matrix), 8, 23)
        return Difference(None, leading.astype(dtype), (leading - matrix).astype(dtype))

    matrices = combine(*widened(parts))
    return matrices if dtype == np.float64 else jax.tree.map(held, matrices)

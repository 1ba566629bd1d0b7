"""Independent rows of a matrix, and their pseudoinverse."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._numerics import safe
from jaxbounds._numerics.precision import dot

# A row is dependent if the chosen ones leave less than this share of its squared length.
_DEPENDENT = 1e-12


class _Choice(NamedTuple):
    """`left` is the share of each row's squared length that lies outside the chosen rows' span."""

    rank: Array
    pivots: Array
    chosen: Array
    inverse: Array
    left: Array


def independent_rows(A: Array) -> tuple[Array, Array]:
    """Indices S and a matrix Z with A[S]·Z ≈ I. Beyond the rank, S is −1 and Z has zeros.

    This is Greville's recursion, with the least dependent row next.
    """
    most, squares = min(A.shape), jnp.square(A).sum(1)

    def add_row(now: _Choice) -> _Choice:
        pivot = now.left.argmax()
        weights = dot(A[pivot], now.inverse.T)
        rest = A[pivot] - dot(weights, now.chosen)
        rest -= dot(dot(now.inverse, rest), now.chosen)
        column = rest / dot(rest, rest)
        return _Choice(
            now.rank + 1,
            now.pivots.at[now.rank].set(pivot),
            now.chosen.at[now.rank].set(A[pivot]),
            (now.inverse - jnp.outer(weights, column)).at[now.rank].set(column),
            now.left - safe.divide(dot(A, column) ** 2 * dot(rest, rest), squares),
        )

    def goes_on(now: _Choice) -> Array:
        return (now.rank < most) & (now.left.max() > _DEPENDENT)

    zeros = jnp.zeros((most, A.shape[1]))
    start = _Choice(jnp.int32(0), jnp.full(most, -1), zeros, zeros, jnp.sign(squares))
    end = lax.while_loop(goes_on, add_row, start)
    return end.pivots, end.inverse.T

"""An exact solution of linear equations near a given point. docs/theory/solver.md has the proof."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._numerics.pivoting import independent_rows
from jaxbounds._numerics.precision import dot, power_of_two
from jaxbounds._verified.inequalities import Inequality, product_rounding
from jaxbounds._verified.outward import UNDERFLOW, norm_up
from jaxbounds._verified.rank import has_rank_at_most

# A dependent row's coefficients are multiples of one over this.
_DENOMINATOR = 240
# Words of this size, times integers whose magnitudes sum to at most that, sum exactly.
_WORD, _MOST_WEIGHT = 2.0**32, 2.0**19


class Equations(NamedTuple):
    """matrix·β = target, of which a row that `is_upper_limit` need only hold as ≤."""

    matrix: Array
    target: Array
    is_upper_limit: Array


def equations_of(inequality: Inequality, is_equality: Array, anchor: Array) -> Equations:
    """Their solutions meet the constraints that are flagged. The rows of the others are 0."""
    M, bound, p = inequality.matrix, inequality.bound, len(anchor)
    parts = []
    if inequality.slopes is not None:
        parts.append((is_equality, -inequality.slopes, bound, True))
    if M is not None:
        M = M * jnp.eye(p) if M.ndim == 0 else M if inequality.given is None else inequality.given
        if inequality.q == math.inf:
            image = dot(M, anchor)
            side = jnp.where(jnp.abs(image) > bound / 2, jnp.sign(image), 0)
            parts.append((is_equality, M, side * bound, False))
        elif inequality.is_ball:
            # It has no flat side, which 0 = 1 says.
            parts.append((is_equality, jnp.zeros((1, p)), 1.0, False))
        else:
            parts.append((jnp.full(len(M), is_equality.any()), M, 0.0, False))
    return stacked(
        [
            Equations(jnp.where(on[:, None], rows, 0), jnp.where(on, target, 0), on & is_limit)
            for on, rows, target, is_limit in parts
        ]
    )


def stacked(parts: Sequence[Equations]) -> Equations:
    return Equations(*map(jnp.concatenate, zip(*parts, strict=True)))


class Distances(NamedTuple):
    """If `is_proved`, a solution is within factors_i·widths of point i, entry by entry."""

    factors: Array
    widths: Array
    is_proved: Array
    are_independent: Array


def distances(equations: Equations, points: Array, units: Array) -> Distances:
    """Any units of the coefficients will do. They choose which solution counts as near."""
    A, b, is_upper_limit = equations
    error = product_rounding(A.shape[1])
    pivots, Z = independent_rows(A * units)
    Z, is_chosen = units[:, None] * Z, pivots >= 0
    S, target = jnp.where(is_chosen[:, None], A[pivots], 0), jnp.where(is_chosen, b[pivots], 0)
    sizes, weights = jnp.abs(S) + UNDERFLOW, jnp.where(is_chosen, norm_up(S * units), 1)

    Z = jnp.where(is_chosen, Z, 0)
    widths = dot(jnp.abs(Z), weights) + UNDERFLOW
    defect = dot(jnp.abs(dot(S, Z) - jnp.diag(is_chosen)), weights) + error * dot(sizes, widths)
    is_inverse = (defect + UNDERFLOW < weights / 3).all()
    terms = dot(jnp.abs(points) + UNDERFLOW, sizes.T) + jnp.abs(target)
    residuals = jnp.abs(dot(points, S.T) - target) + error * terms + UNDERFLOW

    augmented = jnp.column_stack([A, b])
    signs = _signs_of_combinations(augmented, pivots, dot(A, Z))
    others_follow = (signs[:, :-1] == 0).all()
    others_follow &= jnp.where(is_upper_limit, signs[:, -1] <= 0, signs[:, -1] == 0).all()
    others_follow |= has_rank_at_most(augmented, jnp.where(others_follow, 0, is_chosen.sum()))
    factors, is_proved = 2 * (residuals / weights).max(1) + UNDERFLOW, is_inverse & others_follow
    factors, widths = (jnp.where(is_proved, part, 0) for part in (factors, widths))
    return Distances(factors, widths, is_proved, is_chosen.sum() == (A != 0).any(1).sum())


def _signs_of_combinations(rows: Array, pivots: Array, coefficients: Array) -> Array:
    """The exact signs of C·rows[pivots] − rows, or NaN, for fractions C near the coefficients."""
    whole = jnp.round(_DENOMINATOR * coefficients) * (pivots >= 0)
    fractions = rows / power_of_two(jnp.abs(rows).max(0))
    fits = ((fractions == 0) == (rows == 0)).all()
    fits &= (jnp.abs(whole).sum(1) + _DENOMINATOR <= _MOST_WEIGHT).all()

    def horner(state: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, total = state
        words = jnp.round(rest * _WORD)
        return rest * _WORD - words, total * _WORD + dot(
            whole, words[pivots]
        ) - _DENOMINATOR * words

    def has_digits(state: tuple[Array, Array]) -> Array:
        return (jnp.abs(state[0]) > 0).any()

    rest, total = lax.while_loop(has_digits, horner, (fractions, jnp.zeros_like(rows)))
    return jnp.where(fits & (rest == 0), jnp.sign(total), jnp.nan)

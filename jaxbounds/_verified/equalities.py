"""An exact solution of linear equations near a given point. docs/theory/solver.md has the proof."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.term import Constraint
from jaxbounds._numerics.pivoting import independent_rows
from jaxbounds._numerics.precision import Difference, dot, power_of_two
from jaxbounds._numerics.wide import widened
from jaxbounds._verified.inequalities import Inequality, product_rounding
from jaxbounds._verified.outward import UNDERFLOW, norm_up
from jaxbounds._verified.rank import has_rank_at_most

# A dependent row's coefficients are multiples of one over this.
_DENOMINATOR = 240
# Words of this size, times integers whose magnitudes sum to at most that, sum exactly.
_WORD, _MOST_WEIGHT = 2.0**32, 2.0**18


class Equations(NamedTuple):
    """matrix·β = target, of which a row that `is_upper_limit` need only hold as ≤.

    The matrix may be rounded. Exactly, it is left − right, with a positive factor for each row
    whose target is 0.
    """

    matrix: Array
    target: Array
    is_upper_limit: Array
    left: Array
    right: Array


def equations_of(
    inequality: Inequality, is_equality: Array, term: Constraint | None, anchor: Array
) -> Equations:
    """Their solutions meet the constraints that are flagged. The rows of the others are 0.

    `term` is the inequality before it was widened.
    """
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

    def flagged(on: Array, rows: Array, target: Array | float, is_limit: bool) -> Equations:
        rows, *sides = (jnp.where(on[:, None], x, 0) for x in (rows, *_sides(rows, term)))
        return Equations(rows, jnp.where(on, target, 0), on & is_limit, *sides)

    return stacked([flagged(*part) for part in parts])


def _sides(rows: Array, term: Any) -> tuple[Array, Array]:
    """Half-spaces and norms may be on differences, which float64 rounds."""
    if term is None or not (term.is_linear or term.is_norm):
        return rows, jnp.zeros_like(rows)
    if not isinstance(given := term.matrix, Difference):
        return rows, jnp.zeros_like(rows)
    counts = True if given.weights is None else widened(given.weights)[:, None] > 0
    return jnp.where(counts, widened(given.left), 0), jnp.where(counts, widened(given.right), 0)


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
    A, b, is_upper_limit, left, right = equations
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

    sides = jnp.stack([jnp.column_stack([left, b]), jnp.column_stack([right, 0 * b])])
    signs = _signs_of_combinations(sides, pivots, dot(A, Z))
    others_follow = (signs[:, :-1] == 0).all()
    others_follow &= jnp.where(is_upper_limit, signs[:, -1] <= 0, signs[:, -1] == 0).all()
    others_follow |= has_rank_at_most(sides, jnp.where(others_follow, 0, is_chosen.sum()))
    is_unknown = _may_have_underflowed(sides).any((0, 2))
    has_no_others = is_chosen.sum() == ((sides[0] != sides[1]).any(1) | is_unknown).sum()
    others_follow = has_no_others | (others_follow & ~is_unknown.any())
    factors, is_proved = 2 * (residuals / weights).max(1) + UNDERFLOW, is_inverse & others_follow
    factors, widths = (jnp.where(is_proved, part, 0) for part in (factors, widths))
    return Distances(factors, widths, is_proved, is_chosen.sum() == (A != 0).any(1).sum())


def _may_have_underflowed(x: Array) -> Array:
    """A subnormal number, or the least normal one, which stands in for those."""
    bits = lax.bitcast_convert_type(x, np.int64) & np.iinfo(np.int64).max
    return (bits > 0) & (bits <= 2**52)


def _signs_of_combinations(sides: Array, pivots: Array, coefficients: Array) -> Array:
    """The exact signs of C·rows[pivots] − rows, or NaN, for fractions C near the coefficients.

    The rows are sides[0] − sides[1].
    """
    whole = jnp.round(_DENOMINATOR * coefficients) * (pivots >= 0)
    fractions = sides / power_of_two(jnp.abs(sides).max((0, 1)))
    fits = ((fractions == 0) == (sides == 0)).all()
    fits &= (jnp.abs(whole).sum(1) + _DENOMINATOR <= _MOST_WEIGHT).all()

    def horner(state: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, total = state
        words = jnp.round(rest * _WORD)
        rows = words[0] - words[1]
        combined = dot(whole, rows[pivots]) - _DENOMINATOR * rows
        return rest * _WORD - words, total * _WORD + combined

    def has_digits(state: tuple[Array, Array]) -> Array:
        return (jnp.abs(state[0]) > 0).any()

    rest, total = lax.while_loop(has_digits, horner, (fractions, jnp.zeros_like(sides[0])))
    return jnp.where(fits & (rest == 0).all(0), jnp.sign(total), jnp.nan)

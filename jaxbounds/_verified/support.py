"""Upper bounds on the support function, from any multipliers. docs/theory/solver.md proves them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._numerics.precision import dot
from jaxbounds._verified.inequalities import Inequality, product_rounding
from jaxbounds._verified.outward import UNDERFLOW, norm_up


class Multipliers(NamedTuple):
    """Of one inequality, a row for each direction: y for its matrix, and t for its slopes."""

    y: Array | None
    t: Array | None


class Dual(NamedTuple):
    """vᵀβ ≤ cost + residualᵀ|β| over the class, where given matrices equal their factors' squares.

    `lengths` has ‖y‖ for each of those, and None for other inequalities.
    """

    cost: Array
    residual: Array
    lengths: list[Array | None]

    def with_leaks(self, inequalities: Sequence[Inequality]) -> Array:
        """A residual with which the inequality holds for the given matrices themselves."""
        pairs = zip(inequalities, self.lengths, strict=True)
        leaks = (y[:, None] * part.leak for part, y in pairs if y is not None)  # pyright: ignore
        return sum(leaks, self.residual)


def dual(inequalities: Sequence[Inequality], V: Array, multipliers: Sequence[Multipliers]) -> Dual:
    """Weak duality, for each row v of V."""
    rows = sum(part.shape[1] + 1 for part in jax.tree.leaves(multipliers))
    error = product_rounding(rows)
    residual, size = V, jnp.abs(V) + UNDERFLOW
    cost, lengths = jnp.zeros(len(V)), []
    for inequality, (y, t) in zip(inequalities, multipliers, strict=True):
        magnitudes: Any = inequality.magnitudes
        if t is not None and inequality.slopes is not None:
            t = jnp.where(inequality.bound < jnp.inf, jnp.maximum(t, 0), 0)
            residual += dot(t, inequality.slopes)
            size += dot(t, magnitudes.slopes)
        if y is not None:
            if t is not None:
                y *= jnp.minimum(t.sum(1) * (1 - error) / norm_up(y), 1)[:, None]
            residual -= inequality.adjoint(y)
            size += magnitudes.adjoint(jnp.abs(y))
        prices = inequality.prices(y, t)
        raised = inequality.finite_bound + error * magnitudes.bound + math.sqrt(UNDERFLOW)
        cost += dot(prices, raised)
        lengths.append(None if inequality.leak is None else prices[:, 0])
    return Dual(cost + UNDERFLOW, jnp.abs(residual) + error * size, lengths)


def with_axes(V: Array) -> Array:
    """The rows of V, and then ±e_j."""
    identity = jnp.eye(V.shape[1])
    return jnp.vstack([V, identity, -identity])


def upper_values(
    inequalities: Sequence[Inequality],
    V: Array,
    V_error: Array | float,
    multipliers: Sequence[Multipliers],
    units: Array | None = None,
) -> Array:
    """At least h(v′) for each row v of V and all |v′ − v| ≤ V_error, or +∞.

    It is −∞ if it proves that the class is empty. With `units`, a guess at the size of each
    coefficient, the multipliers are for `with_axes(V)`.
    """
    count, p = V.shape
    error = product_rounding(p)
    both = dual(inequalities, V if units is None else with_axes(V), multipliers)
    cost, residual, lengths = jax.tree.map(lambda part: part[:count], both)
    residual += V_error
    touched = _touched(inequalities, p)
    box = jnp.where(touched, jnp.inf, 0)
    if units is not None:
        box = _box(inequalities, jax.tree.map(lambda part: part[count:], both), touched, units)

    radius = jnp.inf
    for ball in (inequality for inequality in inequalities if inequality.is_ball):
        stretch = max(1, p ** (1 / 2 - 1 / ball.q)) * (1 + error)
        radius = jnp.minimum(radius, ball.bound.max() * stretch + math.sqrt(UNDERFLOW))
    gain = jnp.fmin(dot(residual, box), radius * norm_up(residual))
    for inequality, length in zip(inequalities, lengths, strict=True):
        if inequality.leak is not None:
            leak = jnp.fmin(norm_up(inequality.leak * box), radius * inequality.leak.max())
            # √(c + leak²) − √c, without the cancellation.
            gain += (
                length * leak / (jnp.hypot(inequality.bound / leak, 1) + inequality.bound / leak)
            )
    upper = cost + gain * (1 + error) + error * jnp.abs(cost)

    sizes = jnp.abs(V) + V_error
    upper = jnp.where(jnp.isnan(upper), jnp.inf, upper)
    if not any(inequality.is_ball for inequality in inequalities):
        upper = jnp.where(((sizes != 0) & ~touched).any(1), jnp.inf, upper)
    of_ball = radius * norm_up(sizes) * (1 + error)
    least = -2 * jnp.fmin(dot(sizes, box), of_ball) - UNDERFLOW
    upper = jnp.where(upper < least, -jnp.inf, jnp.minimum(upper, of_ball))
    return jnp.where((sizes == 0).all(1), 0, upper)


def _touched(inequalities: Sequence[Inequality], p: int) -> Array:
    """Which coefficients a constraint may depend on."""
    touched = jnp.zeros(p, bool)
    for inequality in inequalities:
        for rows in (inequality.matrix, inequality.slopes):
            if rows is not None:
                touched |= (jnp.atleast_2d(rows) != 0).any(0)
        touched |= inequality.leak is not None
    return touched


def _box(inequalities: Sequence[Inequality], axes: Dual, touched: Array, units: Array) -> Array:
    """Bounds on the |β_j| that are touched, from |β_j| ≤ cost_j + residual_jᵀ|β|."""
    p, residual = len(units), axes.with_leaks(inequalities)
    widths = jnp.maximum(axes.cost.reshape(2, p).max(0), jnp.abs(units) + UNDERFLOW)
    widths = jnp.where(touched, widths, 0)
    shares = dot(residual, widths).reshape(2, p) / widths
    share = jnp.where(touched, shares, 0).max() * (1 + product_rounding(p))
    proved = (share < 0.9) & jnp.isfinite(widths + jnp.where(touched, shares, 0)).all()
    return jnp.where(proved | ~touched, widths / jnp.where(proved, 1 - share, 1), jnp.inf)

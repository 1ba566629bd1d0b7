"""A linear model's predictions, and their spread under a Gaussian.

docs/theory/certificates.md has the proofs.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics.precision import dot
from jaxbounds._verified.ellipsoid import Grams, distortion, error_in
from jaxbounds._verified.outward import INPUT_ROUNDINGS, UNDERFLOW, norm_up, rounding


def underflow(x: Array, axis: int | None = None) -> Array:
    """What to add to a norm of x, which reads subnormal numbers as 0. It is 0 only if x is."""
    bits = lax.stop_gradient(x).view(np.int64) & np.iinfo(np.int64).max
    # LLVM would turn a comparison of these bits with 0 into one of the floats.
    return UNDERFLOW * jnp.minimum(bits.max(axis).astype(np.float64), 1)


class Predictions(NamedTuple):
    """`error` bounds how far rounding moved each row's score, or its lead among several."""

    scores: Array
    error: Array


def predictions(X: Array, beta: Array) -> Predictions:
    """Xβ, for an X of any type."""
    # The conversion reads subnormal numbers as 0.
    lost, X = float(jnp.finfo(X.dtype).tiny) / rounding(INPUT_ROUNDINGS), X.astype(np.float64)
    rows = jnp.abs(lax.stop_gradient(X)) + (lost + UNDERFLOW)
    weights = jnp.abs(lax.stop_gradient(beta)) + UNDERFLOW
    if beta.ndim == 1:
        scores, sizes = _row_sums(X * beta, rows * weights)
    else:
        scores, sizes = dot(X, beta), dot(rows, 2 * weights.max(1))
    return Predictions(scores, rounding(2 * len(beta) + INPUT_ROUNDINGS + 8) * sizes + UNDERFLOW)


@jax.custom_jvp
def _row_sums(*terms: Array) -> tuple[Array, ...]:
    """One reduction of all makes a single pass, with no copy of the rows in float64."""
    zeros = (np.float64(0),) * len(terms)
    return lax.reduce(terms, zeros, lambda a, b: jax.tree.map(jnp.add, a, b), (1,))


@_row_sums.defjvp
def _row_sums_derivative(terms: Any, tangents: Any) -> tuple[Any, Any]:
    return _row_sums(*terms), tuple(tangent.sum(1) for tangent in tangents)


def offset_error(offset: float, p: int) -> float:
    """What rounding at the size of an offset adds to a residual: a label, and a sum of p terms."""
    return (p + 1) * float(np.spacing(abs(offset)))


class Lengths(NamedTuple):
    """Each exact length lies between these, with 16 roundings to spare."""

    low: Array
    high: Array


def _lengths(low: Array, high: Array, roundings: int) -> Lengths:
    """From ends that are good to so many roundings. An overflow leaves 0 and +∞."""
    is_known, error = high < jnp.inf, rounding(roundings + 32)
    low = jnp.where(is_known & (low > 0), low * (1 - error), 0)
    return Lengths(low, jnp.where(is_known, high * (1 + error), jnp.inf))


def scaled_lengths(rows: Array, scales: Array) -> Lengths:
    """‖x∘scales‖₂ for each row x."""
    high = norm_up((jnp.abs(rows) + UNDERFLOW) * scales)
    floor = 2 * math.sqrt(UNDERFLOW) + 2 * UNDERFLOW * lax.stop_gradient(scales).max() * rows.size
    return _lengths(high - floor, high, 3 * rows.shape[1] + INPUT_ROUNDINGS)


def form_lengths(rows: Array, grams: Grams, multipliers: Array, *_: Array) -> Lengths:
    """sqrt(xᵀAx) for each row x, where A = Σ λ_k G_k."""
    squares = (dot(rows, grams.matrices.combine(multipliers)) * rows).sum(1)
    fixed = lax.stop_gradient((grams, multipliers))
    error = jax.vmap(lambda x: error_in(x[:, None], *fixed).total)(lax.stop_gradient(rows))
    error += math.sqrt(UNDERFLOW)
    low = jnp.sqrt(jnp.maximum(squares - error, UNDERFLOW)) - math.sqrt(2 * UNDERFLOW)
    return _lengths(low, jnp.sqrt(squares + error), 0)


def inverse_lengths(rows: Array, grams: Grams, multipliers: Array, T: Array) -> Lengths:
    """sqrt(xᵀA⁻¹x) for each row x, from any T. The closer TTᵀ is to A⁻¹, the closer the ends."""
    rho = distortion(*lax.stop_gradient((grams, multipliers, T)))
    is_proved = rho < 1
    rho = jnp.where(is_proved, rho, 0)
    length = norm_up(dot(rows, T))
    error = predictions(rows, norm_up(T)).error + 2 * math.sqrt(UNDERFLOW)
    low = (length * (1 - rounding(2 * len(T) + 16)) - error) / jnp.sqrt(1 + rho)
    return _lengths(low, jnp.where(is_proved, (length + error) / jnp.sqrt(1 - rho), jnp.inf), 0)


def chance_of_error(
    X: Array, signs: Array | None, beta: Array, deviations: Lengths, margin: Array | float
) -> Array:
    """At least Φ(margin − y·βᵀx/deviation) for each row, where the ratio is 0 at x = 0.

    Without `signs`, each row has the label that β gives it.
    """
    scores, error = predictions(X, beta)
    leads = (jnp.abs(scores) if signs is None else signs * scores) - error
    leads = jnp.where(underflow(X, 1) == 0, 0, leads)
    deviation = jnp.where(leads < 0, deviations.low, deviations.high)
    is_usable = (deviation > 0) & (deviation < jnp.inf) & (jnp.abs(leads) < jnp.inf)
    ratio = jnp.where(is_usable, leads, 0) / jnp.where(is_usable, deviation, 1)
    chance = lax.erfc((ratio - margin) / math.sqrt(2)) / 2 + rounding(32)
    return jnp.where((is_usable | (leads == 0)) & (chance < 1), chance, 1)

"""The support function of two ellipsoids, in any basis that makes both nearly diagonal."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbounds._numerics.precision import diagonal, dot, gram
from jaxbounds._verified.ellipsoid import Image
from jaxbounds._verified.inequalities import product_rounding
from jaxbounds._verified.outward import UNDERFLOW, norm_up


class Quadric(NamedTuple):
    """(left·β)ᵀ(right·β) ≤ radius². None is the identity."""

    left: Array | None
    right: Array | None
    radius: Array

    def images(self, T: Array) -> tuple[Array, Array]:
        """left·T and right·T."""
        right = T if self.right is None else dot(self.right, T)
        if self.left is self.right:
            return right, right
        return T if self.left is None else dot(self.left, T), right


class Diagonals(NamedTuple):
    """With β = Tz, form k lies between Σ_j low[k, j]·z_j² and Σ_j high[k, j]·z_j²."""

    low: Array
    high: Array
    squares: Array


def diagonals_of(quadrics: Sequence[Quadric], T: Array) -> Diagonals:
    error, extents, rows = product_rounding(len(T)), norm_up(T), []
    for quadric in quadrics:
        left, right = quadric.images(T)
        # Bounds on the length of each row of the images, and of its error.
        left_error, right_error = (
            0.0 if M is None else error * dot(jnp.abs(M) + UNDERFLOW, extents) for M in quadric[:2]
        )
        lefts, rights = norm_up(left) + left_error, norm_up(right) + right_error
        summed = product_rounding(len(left))
        unseen = (lefts * right_error + left_error * rights + summed * lefts * rights).sum()
        G = gram(left, right)
        values = jnp.diag(G)
        # Only the symmetric part of G counts.
        off_diagonal = norm_up((G + G.T) / 2 - jnp.diag(values), None)
        spread = (off_diagonal + unseen) * (1 + summed) + error * jnp.abs(values)
        rows.append((values - spread, values + spread, quadric.radius**2))
    return Diagonals(*(jnp.stack(field) for field in zip(*rows, strict=True)))


def _enclosing(diagonals: Diagonals, multipliers: Array) -> tuple[Array, Array]:
    """d and b with Σ_j d_j·z_j² ≤ b over the class, for each row of multipliers."""
    first, second = jnp.maximum(multipliers, 0).T[..., None]
    squares = diagonals.squares + UNDERFLOW
    d = first * diagonals.low[0] + second * diagonals.low[1] - UNDERFLOW
    return d, (first * squares[0] + second * squares[1])[:, 0] + UNDERFLOW


def largest_length(diagonals: Diagonals, multipliers: Array) -> Array:
    """At least ‖z‖₂ over the class, from one pair of multipliers, or +∞."""
    d, b = _enclosing(diagonals, multipliers[None])
    length = jnp.sqrt(b[0] / d.min()) * (1 + product_rounding(0))
    return jnp.where((d > 0).all() & (length > 0), length, jnp.inf)


def pencil_upper(diagonals: Diagonals, U: Array, multipliers: Array) -> Array:
    """At least the largest uᵀz over the class for each row u of U, or +∞, by Cauchy–Schwarz."""
    d, b = _enclosing(diagonals, multipliers)
    total = jnp.where(d > 0, (U * U + UNDERFLOW) / d, jnp.inf).sum(1) + UNDERFLOW
    upper = jnp.sqrt(b) * jnp.sqrt(total) * (1 + product_rounding(U.shape[1]))
    return jnp.where(upper > 0, upper, jnp.inf)


def pencil_image(
    diagonals: Diagonals, multipliers: Array, C: Array, rows: int, error: Array
) -> Image:
    """That of rows within `error` of Y in the Frobenius norm, where C is the computed YᵀY."""
    (d,), (b,) = _enclosing(diagonals, multipliers[None])
    scales, identity = 1 / jnp.sqrt(d), jnp.eye(len(C))
    whitened = (C + UNDERFLOW * identity) * jnp.outer(scales, scales)
    summed, trace = product_rounding(rows + len(C)), diagonal(whitened).sum() + UNDERFLOW
    slack = 1.01 * error * largest_length(diagonals, multipliers)
    root = (jnp.sqrt(b) * jnp.sqrt(trace) + slack) * (1 + summed)
    moment = (whitened + 2 * summed * trace * identity) * b + UNDERFLOW * identity
    is_in_range = (root > 0) & (d.max() < 1e100)
    root, slack = (jnp.where(is_in_range, x, jnp.inf) for x in (root, slack))
    return Image(root, moment, slack)


def pencil_lower(diagonals: Diagonals, U: Array, Z: Array) -> tuple[Array, Array]:
    """At most the largest uᵀz, and its point: a multiple of each row of Z, with the signs of u."""
    error = product_rounding(U.shape[1])
    # Terms of either sign are raised by their share of the sum's error.
    high = diagonals.high + error * jnp.abs(diagonals.high)
    forms = dot(Z * Z, high.T) + UNDERFLOW * (1 + jnp.abs(high).sum(1))
    usage = (forms / diagonals.squares).max(1)
    scale = (1 - error) / jnp.sqrt(usage)
    lower = scale * (1 - error) * jnp.abs(U * Z).sum(1) - UNDERFLOW * (1 + scale)
    found = (lower > 0) & (lower < jnp.inf) & jnp.isfinite(forms).all(1)
    point = scale[:, None] * jnp.copysign(Z, U)
    return jnp.where(found, lower, 0), jnp.where(found[:, None], point, 0)


def widened_by(
    upper: Array, lower: Array, error: Array | float, length: Array
) -> tuple[Array, ...]:
    """The values for any u within `error` of theirs, where ‖z‖ ≤ length. Both allow for z = 0."""
    moved = 2 * error * length + UNDERFLOW
    is_bounded = moved < jnp.inf
    return jnp.where(is_bounded, upper + moved, jnp.inf), jnp.where(lower > moved, lower - moved, 0)

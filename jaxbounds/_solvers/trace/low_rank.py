"""Balls with knowledge of few rows are a small problem, however large p is."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.blocks import Block, Factor
from jaxbounds._classes.ellipsoids import Ellipsoids
from jaxbounds._numerics import linalg, safe
from jaxbounds._numerics.chunks import map_in_chunks
from jaxbounds._numerics.envelope import with_slopes_of
from jaxbounds._numerics.precision import dot
from jaxbounds._numerics.wide import widened
from jaxbounds._solvers.trace import passes
from jaxbounds._verified import ellipsoid
from jaxbounds._verified.ellipsoid import Image

# Below this, p × p matrices are cheap, and they cope better with columns of unlike scales.
_SMALL_DIMENSION = 128
# Times √p, this share of a Gram matrix's norm is above its rounding, so dependent rows factor.
_SHIFT = 1e-15
# Below √p times this share of a left side's range, a radius lets the span's rounding pass for rank.
_RESOLVED = 1e-14


class Solution(NamedTuple):
    """As `passes.Solution`. X·coefficients is the part of X that the knowledge answers for."""

    image: Image
    multipliers: Array
    constants: Array
    coefficients: Array


def is_low_rank(E: Ellipsoids, more_rows: int = 0) -> bool:
    rows = E.rows + more_rows
    is_short = rows == 0 or (E.p > _SMALL_DIMENSION and 2 * rows <= E.p)
    return bool(E.is_ball.any() and E.is_factored.all() and is_short)


def span(rows: Array) -> Array:
    """Columns Q with QQᵀ near the projection on the rows' span, by shifted CholeskyQR3."""

    def whitened(_: Array, rows: Array) -> Array:
        G = dot(rows, rows.T)
        shift = _SHIFT * rows.shape[1] ** 0.5 * jnp.abs(G).sum(1).max(initial=1)
        # Orthonormal rows keep their length, or the shift would pass for a part outside the span.
        return dot(linalg.inverse_root((G + shift * jnp.eye(len(G))) / (1 + shift)).T, rows)

    return lax.fori_loop(0, 3, whitened, safe.divide(rows, safe.norm(rows, axis=1)[:, None])).T


def restricted(E: Ellipsoids, Q: Array) -> Ellipsoids:
    """In the coordinates along Q. A ball stays a ball."""

    def along(block: Block) -> Block:
        if block.is_ball:
            return block
        name = "matrix" if isinstance(block, Factor) else "left"
        return dataclasses.replace(block, **{name: dot(widened(getattr(block, name)), Q)})

    return Ellipsoids(tuple(map(along, E.blocks)), Q.shape[1])


def solve(X: Array, E: Ellipsoids, gamma: Array | None, tolerance: float) -> Solution:
    if E.rows == 0:
        return _of_balls(X, E, gamma)
    # One more coordinate stands for all that is orthogonal to the knowledge.
    Q = jnp.pad(span(E.stacked_rows()), ((0, 0), (0, 1)))

    def reduced(rows: Array) -> Array:
        rows = widened(rows)
        along, squares = dot(rows, Q), jnp.square(rows).sum(1)
        rest = jnp.maximum(squares - jnp.square(along).sum(1), 1e-16 * squares)
        return along.at[:, -1].set(jnp.sqrt(rest))

    small, radius = restricted(E, Q), jnp.where(E.is_ball, E.radii, jnp.inf).min()
    least = _RESOLVED * radius * jnp.sqrt(E.p * small.diagonals().sum(1))
    small = small.with_radii(jnp.maximum(E.radii, least))
    found = passes.solve(map_in_chunks(reduced, X, E.p), small, gamma, min(tolerance, 1e-11))
    # Nᵀ(I + NNᵀ)⁻¹. In any other basis, an equality's large N would magnify its rounding.
    left, singular, axes = linalg.svd(ellipsoid.relative_rows(small, found.multipliers)[0])
    coefficients = dot(Q, dot(axes.T * (singular / (1 + singular**2)), left.T))
    return _checked(X, E, gamma, found.multipliers, found.constants, coefficients)


def _of_balls(X: Array, E: Ellipsoids, gamma: Array | None) -> Solution:
    weights = jnp.arange(E.count) == E.radii.argmin() if gamma is None else gamma
    constants = jnp.maximum(jnp.square(E.radii), 1e-140)
    return _checked(X, E, gamma, weights / constants, constants, jnp.zeros((E.p, 0)))


def _checked(
    X: Array,
    E: Ellipsoids,
    gamma: Array | None,
    multipliers: Array,
    constants: Array,
    coefficients: Array,
) -> Solution:
    E = E if gamma is None else E.with_radii(jnp.maximum(E.radii, jnp.sqrt(constants)))
    image = ellipsoid.low_rank_image(X, E, multipliers, coefficients)
    return Solution(image, multipliers, constants, coefficients)


def trace_near(X: Array, E: Ellipsoids, multipliers: Array, at: Solution) -> Array:
    """tr(X A⁻¹ Xᵀ) = max 2·⟨X, V⟩ − ⟨VA, V⟩, to second order about the solution."""
    X, at = widened(X), lax.stop_gradient(at)
    N, of_balls = ellipsoid.relative_rows(lax.stop_gradient(E), at.multipliers)

    def split(rows: Array) -> Array:
        return ellipsoid.split_rows(rows, N, at.coefficients)

    Z, V = jnp.split(split(lax.stop_gradient(X)) / of_balls, [len(N)], axis=1)
    M, scales = E.stacked_rows(), jnp.sqrt(E.for_each_row(at.multipliers) / of_balls)
    # Under a tight constraint VMᵀ and ⟨X, V⟩ cancel to rounding. At the solution VNᵀ = Z does not.
    images, is_tight = dot(V, M.T), safe.norm(N, axis=1) > 1
    images = with_slopes_of(jnp.where(is_tight, safe.divide(Z, scales), images), images)
    product = with_slopes_of(of_balls * (jnp.square(V).sum() + jnp.square(Z).sum()), (X * V).sum())
    of_ball = jnp.where(E.is_ball, multipliers, 0).sum() * V
    pulls = images * E.for_each_row(multipliers)
    value = 2 * product - (of_ball * V).sum() - (pulls * images).sum()
    return value + jnp.square(split(X - of_ball - dot(pulls, M))).sum() / of_balls

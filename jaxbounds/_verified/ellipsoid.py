"""An ellipsoid around a class, and the sample as it sees it, from any multipliers and any basis.

Only sums and products are trusted. The proofs are in docs/theory/checks.md.
"""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.blocks import Form
from jaxbounds._classes.ellipsoids import Ellipsoids
from jaxbounds._numerics.chunks import sum_in_chunks
from jaxbounds._numerics.linalg import one_at_a_time_on_cpu
from jaxbounds._numerics.precision import dot, gram
from jaxbounds._numerics.trees import STATIC
from jaxbounds._numerics.wide import widened
from jaxbounds._verified.outward import INPUT_ROUNDINGS, UNDERFLOW, norm_up, rounding

# A smaller multiplier is read as 0, so that none of its products underflows unpaid.
_LEAST_MULTIPLIER = 1e-200
# Above this a sum may overflow, and a reciprocal underflow.
_HUGE = 1e290
# ‖C‖₂ is bounded by the Frobenius norm of C to the power 2 to the power of this.
_SQUARINGS = 12
# From so many entries on, a CPU is faster on one widened sample at a time, which fits its cache.
_LONG_SAMPLE = 4096


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Grams:
    """The computed matrices BᵀG_kB of the constraints βᵀG_kβ ≤ c_k, in a basis B.

    With d = √diagonals[k] and e = √uncancelled[k] times the rounding of one product with B, entry
    (i, j) of matrix k errs by at most rounding(terms)·d_i·d_j + d_i·e_j + e_i·d_j + e_i·e_j.
    """

    matrices: Ellipsoids
    diagonals: Array
    uncancelled: Array
    terms: int = field(metadata=STATIC)
    features: int = field(metadata=STATIC)
    is_factored: bool = field(metadata=STATIC)


def class_grams(E: Ellipsoids) -> Grams:
    """In the class's own coordinates."""
    matrices = E.unscaled().in_basis(jnp.ones(()))
    diagonals = matrices.diagonals() + UNDERFLOW
    return Grams(matrices, diagonals, diagonals, E.rows + 2 * E.p, E.p, bool(E.is_factored.all()))


def class_grams_in(basis: Array, E: Ellipsoids) -> Grams:
    """The rows meet the basis first, which keeps the digits that a Gram matrix loses."""
    matrices = E.unscaled().in_basis(basis)
    uncancelled = _uncancelled(E.diagonals() + UNDERFLOW, basis)
    diagonals = jnp.where(E.is_given[:, None], uncancelled, matrices.diagonals() + UNDERFLOW)
    return Grams(matrices, diagonals, uncancelled, E.rows + 2 * E.p, E.p, bool(E.is_factored.all()))


def sample_grams(X: Array, basis: Array | None = None, first: Grams | None = None) -> Grams:
    """XᵀX, or as `class_grams_in`. X is widened a chunk at a time, and has no derivative."""

    def of_chunk(rows: Array) -> Array:
        rows = widened(rows)
        return gram(rows if basis is None else lax.optimization_barrier(dot(rows, basis)))

    n, p = X.shape
    is_long = basis is None and X.size >= _LONG_SAMPLE
    summed = functools.partial(sum_in_chunks, of_chunk, width=p)
    S = one_at_a_time_on_cpu(summed)(X) if is_long else summed(X)
    matrices = Ellipsoids((Form(jnp.ones(1), S, is_gram=True),), len(S))
    diagonals = matrices.diagonals() + UNDERFLOW
    uncancelled = (
        diagonals if first is None or basis is None else _uncancelled(first.diagonals, basis)
    )
    return Grams(matrices, diagonals, uncancelled, n + 2 * p, p, True)


def sample_lengths(X: Array, basis: Array) -> Grams:
    """As `sample_grams` in a basis, but only the diagonal."""

    def of_chunk(rows: Array) -> tuple[Array, Array]:
        rows = lax.optimization_barrier(widened(rows))
        return jnp.square(dot(rows, basis)).sum(0), jnp.square(rows).sum(0)

    (n, p), none = X.shape, Ellipsoids((), basis.shape[1])
    along, own = (part[None] + UNDERFLOW for part in sum_in_chunks(of_chunk, X, p))
    return Grams(none, along, _uncancelled(own, basis), n + 2 * p, p, True)


def _uncancelled(diagonals: Array, basis: Array) -> Array:
    return jnp.square(dot(jnp.sqrt(diagonals), jnp.abs(basis))) + UNDERFLOW


class Error(NamedTuple):
    """The computed TᵀAT is within gram + 2·size·slip + slip² of the true one, in norm."""

    size: Array
    gram: Array
    slip: Array

    @property
    def total(self) -> Array:
        return self.gram + (2 * self.size + self.slip) * self.slip


def error_in(T: Array, grams: Grams, weights: Array | None) -> Error:
    """For A = Σ weights_k G_k, or without weights for each G_k. A vector T is a diagonal."""

    def through_basis(squares: Array) -> Array:
        lengths = jnp.sqrt(squares if weights is None else dot(weights, squares) + UNDERFLOW)
        return 1.01 * norm_up(lengths * T if T.ndim == 1 else dot(lengths, jnp.abs(T)))

    size = through_basis(grams.diagonals)
    terms = grams.terms + 2 * len(T) + len(grams.diagonals) + 8
    slip = rounding(grams.features + INPUT_ROUNDINGS) * through_basis(grams.uncancelled)
    return Error(size, rounding(terms) * size**2, slip)


def distortion(grams: Grams, multipliers: Array, T: Array) -> Array:
    """At least ‖TᵀAT − I‖₂ for A = Σ λ_k G_k, or +∞ from 0.9 on."""
    A = grams.matrices.combine(multipliers)
    whitened = A * T * T[:, None] if T.ndim == 1 else gram(T, dot(A, T))
    residual = norm_up(whitened - jnp.eye(len(whitened)), None)
    error = error_in(T, grams, multipliers)
    if grams.is_factored:
        # The whitened rows have a norm below 2 wherever the result is finite.
        error = error._replace(size=jnp.minimum(error.size, 2))
    total = 1.01 * residual + error.total
    return jnp.where(total < 0.9, total, jnp.inf)


def _usable(multipliers: Array) -> Array:
    return jnp.where(multipliers > _LEAST_MULTIPLIER, jnp.minimum(multipliers, _HUGE), 0)


def _budget(radii: Array, multipliers: Array) -> Array:
    """At least Σ λ_k c_k, and so βᵀAβ on the class. Multipliers that A leaves out count too."""
    total = dot(jnp.maximum(multipliers, 0), jnp.square(radii) + UNDERFLOW) + UNDERFLOW
    return total * (1 + rounding(len(radii) + 2 * INPUT_ROUNDINGS))


def _radius(radii: Array, multipliers: Array, rho: Array) -> Array:
    radius = jnp.sqrt(_budget(radii, multipliers) / (1 - rho)) * (1 + rounding(8))
    return jnp.where((rho < 1) & (radius >= 0), radius, jnp.inf)


def whitened_radius(E: Ellipsoids, multipliers: Array, basis: Array) -> Array:
    """At least ‖z‖ wherever basis·z is in the class. If finite, a square basis is invertible."""
    grams, identity = class_grams_in(basis, E), jnp.eye(basis.shape[1])
    return _radius(E.radii, multipliers, distortion(grams, _usable(multipliers), identity))


class Image(NamedTuple):
    """Xβ is within `slack` of an ellipsoid with squared semi-axes up to `moment`'s eigenvalues.

    `root` is at least the mean of sup σᵀXβ, for any σ with E σσᵀ = I.
    """

    root: Array
    moment: Array
    slack: Array


def image(
    sample: Grams, grams: Grams, radii: Array, multipliers: Array, T: Array
) -> tuple[Image, Array]:
    """The trace bound's check. Also the share of its value that is there for rounding."""
    moved = dot(sample.matrices.combine(jnp.ones(1)), T)
    root, excess, radius, error = _root((T * moved).sum(0), sample, grams, radii, multipliers, T)
    moment = gram(T, moved) + 2 * error.gram * jnp.eye(T.shape[1])
    moment = (moment + moment.T) / 2 * radius**2 * (1 + rounding(8))
    slack = 1.01 * radius * error.slip
    return Image(root, moment, jnp.where(slack >= 0, slack, jnp.inf)), excess


def diagonal_root(
    lengths: Grams, grams: Grams, radii: Array, multipliers: Array, scales: Array
) -> tuple[Array, Array]:
    """The root and the share of `image` for T = diag(scales), from `sample_lengths`."""
    squares = lengths.diagonals[0] * scales * scales
    return _root(squares, lengths, grams, radii, multipliers, scales)[:2]


def _root(
    squares: Array, sample: Grams, grams: Grams, radii: Array, multipliers: Array, T: Array
) -> tuple[Array, Array, Array, Error]:
    rho = distortion(grams, _usable(multipliers), T)
    radius, error = _radius(radii, multipliers, rho), error_in(T, sample, jnp.ones(1))
    trace = squares.sum() + error.gram + UNDERFLOW
    root = radius * (jnp.sqrt(trace) + error.slip) * (1 + rounding(8))
    excess = rho + error.gram / trace + error.slip / jnp.sqrt(trace)
    return jnp.where(root >= 0, root, jnp.inf), excess, radius, error


def ball_image(sample: Grams, radius: Array) -> Image:
    """That of a ball, from the sample's Gram matrix in its own coordinates."""
    error, trace = rounding(sample.terms + 4 * INPUT_ROUNDINGS), sample.diagonals.sum()
    radius = (radius + UNDERFLOW**0.5) * (1 + error)
    S = sample.matrices.combine(jnp.ones(1)) + 2 * error * trace * jnp.eye(sample.features)
    root = radius * jnp.sqrt(trace)
    return Image(jnp.where(root >= 0, root, jnp.inf), S * radius * radius, error * root)


def split_rows(X: Array, N: Array, coefficients: Array) -> Array:
    """Y = [Z, X − ZN] with Z = X·coefficients, so that Xβ = Y·(Nβ, β)."""
    Z = lax.optimization_barrier(dot(X, coefficients))
    return jnp.hstack([Z, X - dot(Z, N)])


def relative_rows(E: Ellipsoids, multipliers: Array) -> tuple[Array, Array]:
    """N and λ₀ with Σ λ_k G_k = λ₀·(I + NᵀN), for balls and factors."""
    of_balls = jnp.where(E.is_ball, multipliers, 0).sum()
    return E.stacked_rows() * jnp.sqrt(E.for_each_row(multipliers) / of_balls)[:, None], of_balls


def low_rank_image(X: Array, E: Ellipsoids, multipliers: Array, coefficients: Array) -> Image:
    """The same check for balls and m rows of factors, with no p × p matrix. Any p × m proposal."""
    (n, p), (N, of_balls) = X.shape, relative_rows(E, _usable(multipliers))
    m = len(N)

    def squares(rows: Array) -> tuple[Array, Array]:
        rows = widened(rows)
        return jnp.square(split_rows(rows, N, coefficients)).sum(0), jnp.square(rows).sum(0)

    of_split, of_sample = sum_in_chunks(squares, X, p, least=64)
    lengths = jnp.sqrt(of_split[:m] + UNDERFLOW)
    uncancelled = jnp.sqrt(of_sample.sum() + UNDERFLOW) + dot(lengths, norm_up(N))
    radius = jnp.sqrt(_budget(E.radii, multipliers) / of_balls) * (1 + rounding(E.count + 8))
    slack = 1.01 * radius * rounding(m + 2 * INPUT_ROUNDINGS) * uncancelled
    trace, error = of_split.sum() + UNDERFLOW, rounding(n + m + p + 16)
    root = (radius * jnp.sqrt(trace) + slack) * (1 + error)
    Y = split_rows(widened(X), N, coefficients)
    moment = gram(Y if n > m + p else Y.T)
    moment = (moment + 2 * error * trace * jnp.eye(len(moment))) * radius**2
    root, slack = (jnp.where(x >= 0, x, jnp.inf) for x in (root, slack))
    return Image(root, moment, slack)


def largest_norm(image: Image) -> Array:
    """At least sup ‖Xβ‖₂. It is a constant to `grad`."""
    root, moment, slack = lax.stop_gradient((image.root, image.moment, image.slack))
    norm = (jnp.sqrt(spectral_norm(moment)) + slack) * (1 + rounding(8))
    return jnp.where(norm < root, norm, root)


def spectral_norm(C: Array) -> Array:
    """At least ‖C‖₂, by ‖C‖₂² = ‖CᵀC‖₂."""
    # Each matrix has a Frobenius norm near 1, so its square errs by p roundings at most.
    error = rounding(len(C) + 8)

    def square(C: Array, _: None) -> tuple[Array, Array]:
        size = norm_up(norm_up(C), None)
        return gram(C / size), size

    def unsquare(norm: Array, size: Array) -> tuple[Array, None]:
        return size * jnp.sqrt(norm + error) * (1 + rounding(8)), None

    unit = jnp.abs(C).max() + UNDERFLOW
    last, sizes = lax.scan(square, C / unit, length=_SQUARINGS)
    top, _ = lax.scan(unsquare, norm_up(norm_up(last), None), sizes, reverse=True)
    return jnp.where(unit < _HUGE, unit * (top + error) * (1 + rounding(4)), jnp.inf)

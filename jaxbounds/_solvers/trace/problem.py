"""The search for the best γ, stated in the multipliers λ = γ/c, where c = 0 is an ordinary case.

It minimizes tr(S·A⁻¹)·λᵀc over A = Σ λ_k G_k. At the best λ, constraint k's share of the trace,
λ_k·tr(G_k·A⁻¹SA⁻¹)/tr(S·A⁻¹), equals its weight γ_k. Nothing here has to be right for a bound
to hold.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._classes.ellipsoids import Ellipsoids
from jaxbounds._numerics import linalg
from jaxbounds._numerics.precision import diagonal, dot, gram
from jaxbounds._verified.ellipsoid import Grams

# No constant is taken below this share of its left side's uncancelled size, or λ would run off to
# where the check resolves nothing. A matrix without a factor has half as many digits.
FACTOR_RESOLUTION = 1e-23
_MATRIX_RESOLUTION = 2e-15
# A constant of 0 is taken as this share of the tightest other one, at the least.
_LEAST_CONSTANT = 1e-60
# A search starts with no term above these multiples of a ball's.
_FACTOR_LEAD, _MATRIX_LEAD = 1e30, 1e12
# Each matrix gains this share of its diagonal for each feature, so that Cholesky's method ends.
_SHIFT = 5e-16
# A slack term below this share of A is dropped, so that an optimum at an end is exact.
NEGLIGIBLE = 1e-7


class Problem(NamedTuple):
    """`constants` are positive. `is_given` and `is_semidefinite` are known while tracing."""

    S: Array
    grams: Grams
    constants: Array
    is_given: np.ndarray
    is_semidefinite: np.ndarray

    def whitening(self, multipliers: Array) -> Array:
        """T with TᵀAT near I, or NaN if A is not definite."""
        shift = _SHIFT * (len(self.S) + self.grams.terms**0.5) * self.grams.diagonals
        A = self.grams.matrices.combine(multipliers)
        return linalg.inverse_root(A + jnp.diag(dot(multipliers, shift)))

    def resolutions(self) -> np.ndarray:
        of_a_matrix = _MATRIX_RESOLUTION * (self.grams.terms + 100)
        return np.where(self.is_given, of_a_matrix, FACTOR_RESOLUTION)

    def floors(self, T: Array) -> Array:
        """The least constants that are resolved, for β = Tz with ‖z‖ = 1."""
        sizes = jnp.square(dot(jnp.sqrt(self.grams.uncancelled), jnp.abs(T))).sum(1)
        return sizes * self.resolutions()

    def raised_constants(self, multipliers: Array, T: Array) -> Array:
        return jnp.maximum(self.constants, self.floors(T) * dot(multipliers, self.constants))

    def whitened_sample(self, multipliers: Array, T: Array) -> Array:
        """TᵀST. With a given matrix it gains a ridge, or λ could starve a ball that X ignores."""
        C = gram(T, dot(self.S, T))
        # Beside an indefinite term, the barrier does that.
        if not self.is_given.any() or not self.is_semidefinite.all():
            return C
        ridge = dot(multipliers * self.resolutions(), self.grams.uncancelled)
        return C + diagonal(C).sum() * gram(T * jnp.sqrt(ridge)[:, None])

    def nearer_definite(self, multipliers: Array) -> Array:
        """The next try after a start at which A was not definite."""
        return multipliers * np.where(self.is_semidefinite, np.where(self.is_given, 0.1, 1), 0.01)


class Proposal(NamedTuple):
    """λ, with λᵀc = 1 for the constants as raised. If it has not settled, where to start again."""

    multipliers: Array
    constants: Array
    is_settled: Array
    start: Array


def sizes_of(grams: Grams) -> Array:
    """tr G_k, as a divisor."""
    return jnp.maximum(grams.diagonals.sum(1), 1e-100)


def positive_constants(E: Ellipsoids, grams: Grams) -> Array:
    constants, sizes = jnp.square(E.radii), sizes_of(grams)
    tightest = jnp.where(constants > 0, constants / sizes, jnp.inf).min()
    least = jnp.where(tightest < jnp.inf, _LEAST_CONSTANT * tightest, 1) * sizes
    return jnp.where(constants > 0, constants, jnp.maximum(least, 1e-250))


def multipliers_at(gamma: Array, E: Ellipsoids, grams: Grams, lead: float) -> Array:
    """γ/c. An equality's term in A starts `lead` times as large as the largest other one."""
    constants, sizes = jnp.square(E.radii), sizes_of(grams)
    multipliers = jnp.where(constants > 0, gamma / constants, 0)
    largest = (multipliers * sizes).max()
    of_equalities = lead * jnp.where(largest > 0, largest, 1) / sizes
    return jnp.where((constants == 0) & (gamma > 0), of_equalities, multipliers)


def search_start(E: Ellipsoids, grams: Grams) -> Array:
    """A guess, or equal weights. No term is so far above a ball that its rounding hides it."""
    gamma = jnp.asarray(1 / np.repeat(E.counts, E.counts))
    if E.guess is not None:
        gamma = jnp.where(jnp.isfinite(E.guess).all(), jnp.maximum(E.guess, 1e-9 * gamma), gamma)
    multipliers = multipliers_at(gamma, E, grams, 1e6)
    if not E.is_ball.any():
        return multipliers
    sizes = sizes_of(grams)
    of_ball = jnp.where(E.is_ball, multipliers * sizes, 0).max()
    leads = np.where(E.is_given, _MATRIX_LEAD, _FACTOR_LEAD)
    return jnp.minimum(multipliers, leads * of_ball / sizes)


def barrier_weight(E: Ellipsoids) -> float:
    """μ in −μ·log det A, which holds λ off a singular A where a matrix may be indefinite."""
    return 0.0 if E.is_factored.all() else 1e-7

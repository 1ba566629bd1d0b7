"""A positive definite matrix with a proposal for its inverse root, which has all derivatives."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.blocks import Form
from jaxbounds._classes.ellipsoids import Ellipsoids
from jaxbounds._numerics import linalg, safe
from jaxbounds._numerics.precision import dot, gram
from jaxbounds._verified.ellipsoid import Grams, class_grams

# An equality's term in A_γ is this many times the largest other one.
_EQUALITY_WEIGHT = 1e10
# It stands for γ/radius², whose slope at 0 is −∞. That is given as a float this large.
_STEEP = 1e77


class Factored(NamedTuple):
    """A = Σ multipliers_k G_k, and root·rootᵀ ≈ A⁻¹. The root is NaN unless A is definite."""

    grams: Grams
    multipliers: Array
    root: Array


def ellipsoid_multipliers(matrices: Ellipsoids, radii: Array, gamma: Array) -> Array:
    """λ with A_γ = Σ λ_k G_k, for the constraints βᵀG_kβ ≤ radii_k² and γ on the simplex."""
    is_equality, sizes = radii == 0, lax.stop_gradient(matrices.diagonals().sum(1))
    multipliers = jnp.where(is_equality, 0, gamma / jnp.where(is_equality, 1, radii) ** 2)
    largest = lax.stop_gradient(multipliers * sizes).max()
    raised = safe.divide(_EQUALITY_WEIGHT * jnp.where(largest > 0, largest, 1), sizes)
    raised *= 1 - _STEEP * jnp.where(is_equality, radii, 0)
    return jnp.where(is_equality & (gamma > 0), raised, multipliers)


def factored(grams: Grams, multipliers: Array) -> Factored:
    return Factored(grams, multipliers, _inverse_root(grams.matrices.combine(multipliers)))


def factored_matrix(A: Array) -> Factored:
    """Of the symmetric part of A."""
    return factored(class_grams(Ellipsoids((Form(jnp.ones(1), A),), len(A))), jnp.ones(1))


@jax.custom_jvp
def _inverse_root(A: Array) -> Array:
    return linalg.inverse_root(A)


@_inverse_root.defjvp
def _cholesky_derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
    T = _inverse_root(*primals)
    change = gram(T, dot(tangents[0], T))
    return T, -dot(T, jnp.triu(change) - jnp.diag(jnp.diag(change)) / 2)

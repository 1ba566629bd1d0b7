"""A positive definite matrix with a proposal for its inverse root, which has all derivatives."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.blocks import Form
from jaxbounds._classes.ellipsoids import Ellipsoids
from jaxbounds._numerics import linalg, safe
from jaxbounds._numerics.envelope import with_slopes_of
from jaxbounds._numerics.precision import dot, gram
from jaxbounds._verified.ellipsoid import Grams, class_grams

# An equality's term in A_γ is this many times the largest other one.
_EQUALITY_WEIGHT = 1e10
# It stands for γ/radius², whose slope at 0 is −∞. That is given as a float this large.
_STEEP = 1e77
# Of a matrix scaled to a unit diagonal, an eigenvalue below this share of the largest is 0.
NULL_EIGENVALUE = 1e-14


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


def factored_class(E: Ellipsoids, multipliers: Array) -> Factored:
    """Its root also has the slope in a tight constraint's multiplier."""
    grams, _, T = lax.stop_gradient(factored(class_grams(E), multipliers))
    refined = dot(T, _inverse_root(combined_in(T, E, multipliers)))
    return Factored(grams, lax.stop_gradient(multipliers), with_slopes_of(T, refined))


def combined_in(basis: Array, E: Ellipsoids, multipliers: Array) -> Array:
    """Bᵀ(Σ λ_k G_k)B, where factors of each G_k meet the basis B first.

    The slope in a small constant c is about uᵀGu/c², for a u with uᵀGu of order c². Rounding G
    itself would swamp that from c = 10⁻⁸ on.
    """

    def resolved(block: Any) -> Any:
        plain = block.in_basis(basis, E.p)
        if block.factors is not None:
            return plain
        scale = jnp.sqrt(lax.stop_gradient(block.diagonals(E.p)[0]))
        values, vectors = linalg.eigh(safe.divide(block.matrix, scale * scale[:, None]))
        values = jnp.where(jnp.abs(values) > NULL_EIGENVALUE * jnp.abs(values).max(), values, 0)
        image = dot(vectors.T * scale, basis)
        return Form(
            plain.radius, with_slopes_of(gram(image * values[:, None], image), plain.matrix)
        )

    blocks = tuple(map(resolved, E.unscaled().blocks))
    return Ellipsoids(blocks, basis.shape[1]).combine(multipliers)


@jax.custom_jvp
def _inverse_root(A: Array) -> Array:
    return linalg.inverse_root(A)


@_inverse_root.defjvp
def _cholesky_derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
    T = _inverse_root(*primals)
    change = gram(T, dot(tangents[0], T))
    return T, -dot(T, jnp.triu(change) - jnp.diag(jnp.diag(change)) / 2)

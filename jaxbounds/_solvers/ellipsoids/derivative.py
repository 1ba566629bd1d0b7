"""Functions with the derivatives of two ellipsoids' support function, and of its maximizer."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics.precision import dot, gram
from jaxbounds._numerics.wide import widened
from jaxbounds._solvers.ellipsoids.whitening import is_raised, quadrics_of
from jaxbounds._verified.pencil import Quadric

# What keeps the step finite where the two constraints are the same.
_RIDGE = 1e-10


def of_upper(sums_type: Any, moving: tuple[LinearClass, Array], fixed: Any) -> Array:
    """The Lagrangian at the optimum."""
    directions, T, radii, (_, z, multipliers, _) = jax.tree.map(_finite, fixed)
    radii = jnp.where(radii > 0, radii, 1)
    U, pair = directions.of(dot(widened(moving[1]), T), sums_type), _pair(moving[0], len(T))
    forms = [(dot(z, gram(*quadric.images(T))) * z).sum(1) for quadric in pair]
    excess = jnp.stack(forms, axis=1) / radii**2 - _radii_of(pair, radii) ** 2
    return (U * z).sum(1) - (multipliers * excess).sum(1)


def _pair(F: LinearClass, p: int) -> list[Quadric]:
    quadrics = quadrics_of(F, p)
    return [quadrics[0], quadrics[-1]]


def _finite(part: Array) -> Array:
    """An unbounded class has no solution, and must not spoil the derivatives of others."""
    return jnp.where(jnp.isfinite(part), part, 0) if part.dtype == float else part


# The checkpoint leaves the work to the backward pass, which skips it if β is not used.
@jax.checkpoint
def of_beta(moving: tuple[LinearClass, Array], fixed: Any) -> Array:
    (F, V), (_, T, radii, optimum) = moving, fixed
    pair = _pair(F, len(T))

    def of_row(v: Array, z: Array, multipliers: Array, hessian: Array) -> Array:
        def inverse(rows: Array) -> Array:
            return dot(dot(rows, T) * jnp.where(hessian > 0, 1 / hessian, 0), T.T)

        return newton_step(pair, radii, v, dot(T, z), multipliers, inverse)

    return jax.vmap(of_row)(V, *optimum[1:])


def _radii_of(quadrics: Sequence[Quadric], used: Array) -> Array:
    """1 for each, with the derivative of its radius as a share of the one that was `used`."""
    radii = jnp.stack([quadric.radius for quadric in quadrics])
    return 1 + (radii - lax.stop_gradient(radii)) / used


def newton_step(
    quadrics: Sequence[Quadric],
    used: Array,
    v: Array,
    beta: Array,
    multipliers: Array,
    inverse: Callable[[Array], Array],
) -> Array:
    """From one optimum β, whose derivative it has. `inverse` applies the Hessian's to rows."""

    def excess(beta: Array) -> Array:
        forms = jnp.stack([dot(*quadric.images(beta)) for quadric in quadrics])
        return forms / used**2 - _radii_of(quadrics, used) ** 2

    normals, roots = jax.jacrev(excess)(beta), jnp.sqrt(multipliers)
    free = inverse(v - dot(multipliers, normals))
    normals = roots[:, None] * lax.stop_gradient(normals)
    # The slacks switch off the constraints that are not active. A raised one is an equality.
    is_equality = is_raised(used, jnp.stack([quadric.radius for quadric in quadrics]))
    slacks = jnp.where(is_equality, 0, jnp.abs(lax.stop_gradient(excess(beta))))
    (a, b), (_, d) = dot(normals, inverse(normals).T) + jnp.diag(slacks + _RIDGE)
    solve = jnp.array([[d, -b], [-b, a]]) / (a * d - b * b)
    return free - dot(dot(solve, roots * excess(beta) + dot(normals, free)), inverse(normals))

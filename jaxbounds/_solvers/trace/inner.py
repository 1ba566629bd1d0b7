"""Proposals for the lower bounds: whitenings of the best ellipsoid and of the inscribed one."""

import jax.numpy as jnp
from jax import Array

from jaxbounds._classes.ellipsoids import Ellipsoids
from jaxbounds._numerics import linalg, safe
from jaxbounds._numerics.precision import dot
from jaxbounds._numerics.wide import widened
from jaxbounds._solvers.trace import low_rank, passes

# An equality is opened to this many times the least radius that the search resolves.
_OPENING = 3000


def inner_bases(X: Array, E: Ellipsoids) -> tuple[Array, Array, Array]:
    """The radii with the equalities opened, then two rows of multipliers and their two bases."""
    Q, small = None, E
    if low_rank.is_low_rank(E, more_rows=len(X)):
        rows = jnp.vstack([E.stacked_rows(), widened(X)])
        Q, _ = linalg.qr(safe.divide(rows, jnp.abs(rows).max(1, keepdims=True)).T)
        X, small = dot(widened(X), Q), low_rank.restricted(E, Q)
    found = passes.solve(X, small, jnp.ones(1) if E.count == 1 else None, tolerance=1e-7)
    resolved = jnp.sqrt(found.constants)
    radii = jnp.where((resolved > 2 * E.radii) & ~E.is_given, _OPENING * resolved, E.radii)
    multipliers = jnp.stack([found.multipliers, 1 / jnp.square(radii)])
    matrices = small.unscaled().in_basis(found.basis)
    roots = [linalg.inverse_root(matrices.combine(row)) for row in multipliers]
    bases = dot(found.basis, jnp.stack(roots))
    return radii, multipliers, bases if Q is None else dot(Q, bases)

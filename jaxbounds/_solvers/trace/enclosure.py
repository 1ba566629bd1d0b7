"""The trace bound's ellipsoid around a class, checked and differentiable. For use inside `wide`."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.blocks import Factor
from jaxbounds._classes.ellipsoids import Ellipsoids
from jaxbounds._numerics.chunks import chunked_under_vmap, for_any_element, sum_in_chunks
from jaxbounds._numerics.envelope import optimal_value, with_chunked_gradient
from jaxbounds._numerics.wide import widened
from jaxbounds._solvers.trace import envelope, low_rank, passes, shared
from jaxbounds._solvers.trace.dependent import redundant_columns
from jaxbounds._solvers.trace.envelope import Arguments
from jaxbounds._verified.ellipsoid import whitened_radius

# The share of the trace that the search may leave, by the type of the result.
TOLERANCES = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-13}
# The weight of the constraint that pins redundant columns. Any will do, since X does not see them.
_PINNING_WEIGHT = 1e-14


class Enclosure(NamedTuple):
    """root ≥ sqrt(tr(X A_γ⁻¹ Xᵀ)). The rest is as in `Image`, and a constant to `grad`.

    The root is +∞ where nothing is proved, and NaN if X is not finite.
    """

    root: Array
    gamma: Array
    moment: Array
    slack: Array


@functools.partial(jax.jit, static_argnames=("tolerance", "moving_gamma"))
def enclosure(
    X: Array,
    E: Ellipsoids,
    gamma: Array | None = None,
    tolerance: float = 1e-5,
    moving_gamma: bool = False,
) -> Enclosure:
    """At γ on the simplex, or at the best one. X need not be widened.

    The root has two derivatives. With `moving_gamma` it has none, and the best γ has one.
    """
    count = E.count
    if count == 0:
        root = jnp.where(largest_entry(X) < jnp.inf, jnp.inf, jnp.nan)
        return Enclosure(root, jnp.zeros(0), jnp.zeros((1, 1)), root)
    weights = jnp.ones(1) if count == 1 and gamma is None else gamma
    moving_gamma = moving_gamma and weights is None
    arguments = X, E, weights
    if E.factors is not None and not E.is_ball.any():
        arguments = _without_redundant_columns(X, widened(E), weights)

    def solve(arguments: Arguments) -> tuple[Array, Any]:
        solution = _solution(arguments, tolerance)
        if moving_gamma:
            return _weights(solution), solution
        _, E, gamma = arguments
        is_point = (E.is_ball & (E.radii == 0) & (True if gamma is None else gamma > 0)).any()
        root = solution.image.root
        return jnp.where(is_point & ~jnp.isnan(root), 0, root), solution

    if moving_gamma:
        weights, solution = optimal_value(solve, envelope.weights_near, arguments)
        root = solution.image.root
    else:
        near = with_chunked_gradient(envelope.root_near, _width(E))
        root, solution = optimal_value(solve, near, arguments, envelope.followed)
        weights = _weights(solution) if weights is None else weights
    return Enclosure(root, weights[:count], solution.image.moment, solution.image.slack)


def _width(E: Ellipsoids) -> int:
    """The floats that one element of a batch needs."""
    return 2 * E.p**2


def _weights(solution: Any) -> Array:
    weights = solution.multipliers * solution.constants
    return jnp.where(weights.sum() > 0, weights / weights.sum(), 1 / len(weights))


def _solution(arguments: Arguments, tolerance: float) -> Any:
    def solve(X: Array, E: Ellipsoids, gamma: Array | None) -> Any:
        method = low_rank.solve if low_rank.is_low_rank(E) else passes.solve
        return method(X, E, gamma, tolerance)

    X, E, gamma = arguments
    is_pair = gamma is None and E.count == 2 and E.is_factored.all() and not low_rank.is_low_rank(E)
    for_one_class = (lambda E, _: shared.solver_for(E, tolerance)) if is_pair else None
    solution: Any = chunked_under_vmap(solve, _width(E), for_one_class)(X, E, gamma)
    # No allowance is needed where X is exactly 0.
    root = solution.image.root
    is_odd = for_any_element(~((root > 1e-60) & (root < jnp.inf)))
    largest = lax.cond(is_odd, lambda: largest_entry(X), lambda: jnp.ones(()))
    root = jnp.where(largest < jnp.inf, jnp.where(largest == 0, 0, root), jnp.nan)
    return solution._replace(image=solution.image._replace(root=root))


def largest_entry(X: Array) -> Array:
    """0, 1, or +∞ if an entry is not finite. It reads bits, so a subnormal number is not 0."""
    whole = np.dtype(f"int{8 * X.dtype.itemsize}")

    def counts(rows: Array) -> Array:
        bits = lax.bitcast_convert_type(rows, whole) & np.iinfo(whole).max
        return jnp.array([bits.max() > 0, ~jnp.isfinite(rows).all()], float)

    nonzero, not_finite = sum_in_chunks(counts, lax.stop_gradient(X), X.shape[1])
    return jnp.where(not_finite > 0, jnp.inf, jnp.minimum(nonzero, 1))


def _without_redundant_columns(X: Array, E: Ellipsoids, gamma: Array | None) -> Arguments:
    """The same predictions from a class in which one more ellipsoid bounds those coefficients."""
    redundant = redundant_columns(*lax.stop_gradient((X, E)))
    X, E = jax.tree.map(lambda M: jnp.where(redundant, 0, M) if M.ndim == 2 else M, (X, E))
    pinning = Factor(jnp.full(1, 0.0 if gamma is None else 1.0), jnp.diag(redundant.astype(float)))
    gamma = None if gamma is None else jnp.append(gamma, _PINNING_WEIGHT)
    guess = None if E.guess is None else jnp.append(E.guess, _PINNING_WEIGHT)
    return X, Ellipsoids((*E.blocks, pinning), E.p, guess), gamma


class Whitening(NamedTuple):
    """Every β of the class is basis·z with ‖z‖ ≤ radius, and basis·basisᵀ is near A_γ⁻¹."""

    basis: Array
    radius: Array


def whitening(E: Ellipsoids, gamma: Array | None = None) -> Whitening:
    """Without γ, at equal weights if those are sure to serve. A constant to `grad`."""
    E, gamma = lax.stop_gradient((E, gamma))
    if gamma is None and E.semidefinite.all():
        gamma = jnp.asarray(1 / np.repeat(E.counts, E.counts) / len(E.blocks))
    solution = passes.solve(jnp.eye(E.p), E, gamma, tolerance=1e-5)
    return Whitening(solution.basis, whitened_radius(E, solution.multipliers, solution.basis))

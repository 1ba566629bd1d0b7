"""Derivatives of the trace bound, by the envelope and implicit function theorems."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.ellipsoids import Ellipsoids
from jaxbounds._numerics.envelope import with_slopes_of
from jaxbounds._numerics.precision import dot, gram
from jaxbounds._numerics.safe import least_root
from jaxbounds._numerics.wide import widened
from jaxbounds._solvers.trace import low_rank, passes
from jaxbounds._solvers.trace.problem import barrier_weight

# The sample, the ellipsoids, and γ or None.
Arguments = tuple[Array, Ellipsoids, Array | None]
Solution = passes.Solution | low_rank.Solution


def root_near(arguments: Arguments, at: Any) -> Array:
    """A function with the root's first two derivatives, once λ moves as `followed` says."""
    X, E, gamma = arguments
    is_flat, at = _usable(at)
    if gamma is None:
        log_square = _dual(arguments, at.multipliers, at, is_flat)
    else:
        offsets = _offsets(*lax.stop_gradient((arguments, at)), is_flat)
        constants = with_slopes_of(at.constants, jnp.square(E.radii + offsets))
        log_square = _log_trace(X, E, gamma / constants, at, is_flat, barrier=0)
    return jnp.where(is_flat, 0, jnp.exp(jnp.where(is_flat, 0, log_square) / 2))


def _offsets(arguments: Arguments, at: Any, is_flat: Array) -> Array:
    """What stands for a radius of 0. At a given γ the trace is a + b·c near c = 0.

    So its root has a finite slope in c, unless the equalities answer for all of it and a = 0.
    """
    X, E, gamma = arguments
    slopes = jax.grad(_log_trace, 2)(X, E, gamma / at.constants, at, is_flat, 0)
    share = -jnp.where(E.radii == 0, slopes * gamma / at.constants, 0).sum()
    offsets = jnp.where(share > 0.5, jnp.sqrt(at.constants), least_root(E.radii))
    return jnp.where(E.radii == 0, offsets, 0)


def followed(arguments: Arguments, at: Any) -> Any:
    """The solution, whose best λ has the derivative of a Newton step on the dual."""
    if arguments[2] is not None:
        return at
    is_flat, usable = _usable(lax.stop_gradient(at))
    multipliers = usable.multipliers
    # In these units the Hessian's diagonal is of order 1.
    unit = jnp.sqrt(multipliers / usable.constants)

    def slopes(arguments: Arguments, multipliers: Array) -> Array:
        return jax.grad(_dual, 1)(arguments, multipliers, usable, is_flat)

    fixed = lax.stop_gradient(arguments)
    slack, curvature = jax.linearize(lambda x: slopes(fixed, x), multipliers)

    def hessian(step: Array) -> Array:
        # The second term holds λ_k times its slack fixed, which switches off a slack constraint.
        return unit * curvature(unit * step) + jnp.abs(slack) / usable.constants * step

    moving = unit * slopes(arguments, multipliers)
    step = _solved(hessian, moving - lax.stop_gradient(moving))
    return at._replace(multipliers=at.multipliers - jnp.where(is_flat, 0, unit * step))


def _solved(hessian: Any, right: Array) -> Array:
    """Conjugate gradients, which give the least step where constraints repeat."""
    return jax.scipy.sparse.linalg.cg(hessian, right, tol=1e-8, maxiter=4 * len(right))[0]


def weights_near(arguments: Arguments, at: Any) -> Array:
    """The best γ, with its first derivative."""
    weights = followed(arguments, at).multipliers * _constants(arguments[1], _usable(at)[1])
    return weights / weights.sum()


def _usable(at: Any) -> tuple[Array, Any]:
    """A root of 0 or +∞ has the derivative 0. Its solution is replaced by harmless numbers."""
    is_flat = (at.image.root == 0) | (at.image.root == jnp.inf)
    harmless = jax.tree.map(lambda leaf: jnp.where(is_flat, 0, leaf), at)
    vectors = {
        name: jnp.where(is_flat, 1, getattr(at, name)) for name in ("multipliers", "constants")
    }
    return is_flat, harmless._replace(**vectors)


def _constants(E: Ellipsoids, at: Any) -> Array:
    """Those that the solver used, moving with the radii."""
    return jnp.square(E.radii + lax.stop_gradient(jnp.sqrt(at.constants) - E.radii))


def _dual(arguments: Arguments, multipliers: Array, at: Any, is_flat: Array) -> Array:
    """Convex in λ. Its least value is twice the root's logarithm."""
    X, E, _ = arguments
    barrier = barrier_weight(E)
    budget = (dot(multipliers, _constants(E, at)) - 1) * (1 + barrier * E.p)
    return _log_trace(X, E, multipliers, at, is_flat, barrier) + budget


def _log_trace(
    X: Array, E: Ellipsoids, multipliers: Array, at: Any, is_flat: Array, barrier: float
) -> Array:
    """log tr(X A⁻¹ Xᵀ) − barrier·log det A, less a constant of the barrier."""
    if isinstance(at, low_rank.Solution):
        return jnp.log(jnp.where(is_flat, 1, low_rank.trace_near(X, E, multipliers, at)))
    basis, known = lax.stop_gradient((at.basis, at.whitened_sample))
    identity, A = jnp.eye(E.p), widened(E).unscaled().in_basis(basis).combine(multipliers)
    # The basis whitens A, so A⁻¹ = I + D + D² + …
    D, C = identity - A, _whitened_sample(X, basis, known)
    trace = (C * (identity + D + dot(D, D))).sum() + is_flat
    return jnp.log(trace) + barrier * (D * (identity + D / 2)).sum()


@jax.custom_jvp
def _whitened_sample(X: Array, basis: Array, known: Array) -> Array:
    """(XB)ᵀXB, which the solver has formed. Its gradient then costs one product with X."""
    return known


@_whitened_sample.defjvp
def _whitened_sample_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    X, basis, _ = primals
    half = gram(basis, dot(dot(widened(X).T, tangents[0].astype(basis.dtype)), basis))
    return _whitened_sample(*primals), half + half.T

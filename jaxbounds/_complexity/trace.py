"""The trace bound: the complexity of one ellipsoid A_γ = Σ γ_k A_k around the class."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.ellipsoids import count_weights, outer_ellipsoids
from jaxbounds._classes.linear_class import (
    LinearClass,
    checked_class,
    checked_sample,
    is_valid,
    unnamed,
)
from jaxbounds._classes.padding import padded_sample
from jaxbounds._classes.term import Constraint
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.chunks import for_any_element
from jaxbounds._numerics.compilation import compiled
from jaxbounds._numerics.precision import result_type, same_floats
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._solvers.factored import ellipsoid_multipliers
from jaxbounds._solvers.stages import on_tpu
from jaxbounds._solvers.support import boxed, may_need_a_box
from jaxbounds._solvers.trace import TOLERANCES, enclosure, low_rank, passes
from jaxbounds._verified.outward import round_up


def trace_bound(
    X: Numbers, F: LinearClass, gamma: Numbers | None = None, *, mask: Numbers | None = None
) -> Array:
    """sqrt(tr(X A_γ⁻¹ Xᵀ))/n, an upper bound on the Rademacher and the Gaussian complexity.

    It holds for every γ, so choosing γ on the sample costs nothing. It is +∞ where A_γ is not
    positive definite. Norms enter through an ellipsoid around them. Half-spaces and cones count
    only where nothing else bounds the class, through the box around it. It has first and second
    derivatives, at a given γ and at the best one.

    Args:
        X: The sample, (n, p).
        F: The class.
        gamma: Weights that are not negative; they are divided by their sum. They follow the
            order of `&`: one for each row of a per-pair, per-row or ℓ∞ constraint, none for
            half-spaces and cones, one for anything else. For two weights a scalar is the first.
            None takes the best.
        mask: Rows where it is False do not count, whatever they hold.

    Examples:
        >>> X = np.array([[3.0, 0.0], [0.0, 4.0]])
        >>> F = jb.ball(1.0) & jb.energy([[0.0, 10.0]], c=1.0)
        >>> print(f"{jb.trace_bound(X, F, 1.0):.2f} {jb.trace_bound(X, F):.2f}")
        2.50 1.69
    """
    return _checked_trace(X, F, gamma, mask).bound


def trace_objective(
    X: Numbers, F: LinearClass, gamma: Numbers, *, mask: Numbers | None = None
) -> Array:
    """tr(X A_γ⁻¹ Xᵀ), which is convex in γ. The arguments are those of `trace_bound`.

    Examples:
        >>> print(f"{jb.trace_objective([[3.0, 4.0]], jb.ball(2.0), [1.0]):.1f}")
        100.0
    """
    return _checked_trace(X, F, gamma, mask).objective


def optimal_gamma(X: Numbers, F: LinearClass, *, mask: Numbers | None = None) -> Array:
    """The γ that makes `trace_bound` smallest, of shape (K,).

    With two weights, an optimum at an end is returned exactly if A_γ is definite there.
    It has first derivatives. Where the best γ is not unique, they are those of the least change.

    Examples:
        >>> print(jb.optimal_gamma([[1.0, 2.0]], jb.ball(1.0) & jb.ball(2.0)))
        [1. 0.]
    """
    # An eager call needs no derivative, and so shares the program of `trace_bound`.
    return _checked_trace(X, F, None, mask, moving_gamma=checks.is_traced((X, F))).gamma


def enclosing_ellipsoid(F: LinearClass, gamma: Numbers, dimension: int | None = None) -> Array:
    """The p × p matrix A_γ. Every β in the class has βᵀA_γβ ≤ 1.

    A constant of 0 is raised so that its term is 10¹⁰ times the largest other one.

    Args:
        F: The class.
        gamma: As for `trace_bound`.
        dimension: p, needed only if F is made of balls alone.

    Examples:
        >>> print(jb.enclosing_ellipsoid(jb.ball(1.0) & jb.energy([[2.0, 0.0]], 1.0), 0.5))
        [[2.5 0. ]
         [0.  0.5]]
    """
    if dimension is None:
        dimension = getattr(F, "dimension", 1)
        if dimension is None:
            raise ValueError("F has only balls, which fit any number of features. Pass dimension.")
    p = checks.static_count("dimension", dimension)
    F = checked_class(F, p, "dimension")
    gamma = checked_gamma(gamma, F, p)
    return _matrix(result_type(F, gamma), p, unnamed(F), gamma)


def checked_gamma(gamma: Numbers, F: LinearClass, p: int) -> Array:
    """γ, checked against the class. `on_simplex` finishes it in compiled code."""
    count, gamma = count_weights(F, p), checks.floats("gamma", gamma, (0, 1))
    if gamma.shape != (count,) and not (gamma.ndim == 0 and count in (1, 2)):
        raise ValueError(
            f"gamma needs one weight for each of the class's {count} ellipsoids, got shape "
            f"{gamma.shape}. optimal_gamma(X, F) has the right shape."
        )
    if gamma.ndim == 0 and count == 2:
        return checks.within("gamma", gamma, checks.PROBABILITY)
    if count and not checks.is_traced(gamma) and not np.asarray(gamma).any():
        raise ValueError("gamma must have a positive weight, got all zeros.")
    return checks.within("gamma", gamma, checks.NOT_NEGATIVE)


def checked_with_gamma(
    X: Numbers, F: LinearClass, gamma: Numbers | None, mask: Numbers | None
) -> tuple[Array, LinearClass, Array | None, Array | None]:
    X, F, mask = checked_sample(X, F, mask)
    return X, F, None if gamma is None else checked_gamma(gamma, F, X.shape[1]), mask


def on_simplex(gamma: Array, count: int) -> Array:
    if gamma.ndim == 0 and count == 2:
        return jnp.stack([gamma, 1 - gamma])
    return jnp.atleast_1d(gamma / gamma.sum())


class _Trace(NamedTuple):
    """One compiled program serves all three public functions."""

    bound: Array
    objective: Array
    gamma: Array


def _checked_trace(
    X: Numbers,
    F: LinearClass,
    gamma: Numbers | None,
    mask: Numbers | None,
    moving_gamma: bool = False,
) -> _Trace:
    X, F, gamma, mask = unnamed(checked_with_gamma(X, F, gamma, mask))
    dtype = result_type(X, F, gamma)
    X, F, mask = padded_sample(X, F, mask, keep_weights=True)
    # With x64 on, the search's own constants would be float64.
    is_on_device = gamma is None and on_tpu() and not jax.config.values["jax_enable_x64"]
    guess = _guess(X, F, mask) if is_on_device else None
    result = _trace(dtype, moving_gamma, X, F, gamma, mask, guess)
    if gamma is not None or moving_gamma or not may_need_a_box(F):
        return result
    # An eager call compiles the general solver only at need.
    if not checks.is_traced(result) and np.asarray(result.bound) != np.inf:
        return result
    return result._replace(bound=_boxed_if_infinite(dtype, result.bound, X, F, mask))


@compiled
def _guess(X: Array, F: LinearClass, mask: Array | None) -> Array | None:
    """A TPU searches in float32. The host checks, and goes on only while a gap is open."""
    X, F = same_floats(lax.stop_gradient((safe.counted_rows(X, mask)[0], F)))
    E = outer_ellipsoids(F, X.shape[1])
    # Elsewhere the search costs less than the check's own Gram matrices, or float32 cannot do it.
    is_worthwhile = E.count > 2 and E.is_factored.all() and not low_rank.is_low_rank(E)
    return passes.guess(X, E) if is_worthwhile else None


@functools.partial(wide, static_argnums=0)
def _boxed_if_infinite(
    dtype: np.dtype, bound: Array, X: Array, F: LinearClass, mask: Array | None
) -> Array:
    """Half-spaces and cones may bound what the ellipsoids do not: |β_j| ≤ max h(±e_j)."""

    def with_box() -> Array:
        finite = _trace(dtype, False, X, boxed(F, X.shape[1]), None, mask, None).bound
        return jnp.where(bound == jnp.inf, finite, bound)

    return lax.cond(for_any_element(bound == jnp.inf), with_box, lambda: bound)


@functools.partial(wide, static_argnums=(0, 1))
def _trace(
    dtype: np.dtype,
    moving_gamma: bool,
    X: Array,
    F: LinearClass,
    gamma: Array | None,
    mask: Array | None,
    guess: Array | None,
) -> _Trace:
    n = len(X) if mask is None else mask.sum()
    X, gamma = safe.counted_rows(X, mask)[0], widened(gamma)
    F = LinearClass(tuple(map(_widened_but_for_a_factor, F.terms)))
    E = dataclasses.replace(outer_ellipsoids(F, X.shape[1]), guess=widened(guess))
    gamma = None if gamma is None else on_simplex(gamma, E.count)
    root, used, *_ = enclosure(X, E, gamma, TOLERANCES[dtype], moving_gamma)
    valid = is_valid(F) & safe.all_finite(gamma) & ~jnp.isnan(root) & (n > 0)
    root, used = safe.nan_unless(valid, (root, used))
    is_finite = root != jnp.inf
    square = jnp.where(is_finite, jnp.square(jnp.where(is_finite, root, 0)), jnp.inf)
    square = jnp.where(root > 0, jnp.maximum(square, np.finfo(float).tiny), square)
    # Dividing γ by its sum rounds too.
    roundings = E.count + 16
    bound, objective = (round_up(value, dtype, roundings) for value in (root / n, square))
    return _Trace(bound, objective, used.astype(dtype))


def _widened_but_for_a_factor(term: Constraint) -> Constraint:
    """A tall factor costs more to write out in float64 than to multiply."""
    if term.is_sum_of_squares:
        return term.with_constant(widened(term.constant))
    return widened(term)


@functools.partial(wide, static_argnums=(0, 1))
def _matrix(dtype: np.dtype, p: int, F: LinearClass, gamma: Array) -> Array:
    F, gamma = widened((F, gamma))
    E, matrix = outer_ellipsoids(F, p), jnp.zeros((p, p))
    if E.count:
        gamma, matrices = on_simplex(gamma, E.count), E.unscaled().in_basis(jnp.ones(()))
        matrix = matrices.combine(ellipsoid_multipliers(matrices, E.radii, gamma))
    return safe.nan_unless(is_valid(F) & safe.all_finite(gamma), matrix).astype(dtype)

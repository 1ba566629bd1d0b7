"""Least squares with side knowledge as its penalty, whose weights γ it learns."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.ellipsoids import Ellipsoids
from jaxbounds._classes.linear_class import LinearClass, checked_class, is_valid, unnamed
from jaxbounds._linear import leave_one_out
from jaxbounds._linear.leave_one_out import Problem
from jaxbounds._numerics import checks, linalg, safe
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.envelope import knowing_if_first_moves, with_slopes_of
from jaxbounds._numerics.pairing import paired_features
from jaxbounds._numerics.precision import dot, result_type
from jaxbounds._numerics.solve import solved
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._risk.labels import REALS
from jaxbounds._solvers.conic.newton import inverse_root
from jaxbounds._solvers.factored import NULL_EIGENVALUE, combined_in

# Nearer to 1, the other rows do not determine a fit, and the residual is rounding over rounding.
_MOST_LEVERAGE = 1 - 1e-13


class Ridge(NamedTuple):
    """A fitted model, which predicts `X @ beta + intercept`.

    Attributes:
        beta: (p,), or (p, outputs).
        intercept: A scalar, or (outputs,).
        gamma: The weight of each term of the class.
        residuals: Shaped like Y. Each label less its prediction from the other rows, at this γ.
            It is 0 in rows that are masked out.
        effective_dimension: The sum of the leverages: how many coefficients the fit really uses,
            the intercept included.
    """

    beta: Array
    intercept: Array
    gamma: Array
    residuals: Array
    effective_dimension: Array


def ridge(
    X: Numbers,
    Y: Numbers,
    F: LinearClass,
    gamma: Numbers | None = None,
    *,
    mask: Numbers | None = None,
) -> Ridge:
    """Minimizes ‖Xβ + b − Y‖² + ‖b‖² + Σ γ_k·tr(βᵀA_kβ), where βᵀA_kβ ≤ 1 is F's k-th term.

    Without a γ it descends from γ = 1 on the exact leave-one-out error, which weighs useful terms
    up and wrong ones down. So state each constant at about the size that you expect. It works in
    float64, and has derivatives in X, Y, γ and the class, through a learned γ too. The residuals
    estimate the error, but are no certificate.

    Args:
        X: Rows, (n, p).
        Y: Real labels, (n,) or (n, outputs). Centre them, since b is penalized. For C classes,
            pass one-hot rows less 1/C.
        F: Balls, ellipsoids and sums of squares, with positive constants. A term with a constraint
            for each row, such as `must_link`, counts as their mean.
        gamma: A positive weight for each term. They need not sum to 1.
        mask: Which rows count, (n,).

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(20, 3))
        >>> y = X[:, 0] + 0.3 * rng.normal(size=20)
        >>> wrong, right = jb.energy([[1, 0, 0]], 0.001), jb.energy([[0, 1, 0], [0, 0, 1]], 0.001)
        >>> model = jb.ridge(X, y, wrong & right)
        >>> print(model.gamma.round(1), model.beta.round().astype(int))
        [0. 1.] [1 0 0]
    """
    paired_features(X=X, F=F)
    X, Y, mask = REALS.sample(X, Y, mask, outputs=True)
    require_penalties(checked_class(F, X.shape[1]))
    if gamma is not None:
        gamma = checks.within("gamma", checks.floats("gamma", gamma, 1), checks.POSITIVE)
        if len(gamma) != len(F.terms):
            raise ValueError(
                f"gamma needs one weight for each of F's {len(F.terms)} terms, got {len(gamma)}."
            )
    result = _ridge(result_type(X, Y), X, Y, unnamed(F), gamma, mask)
    if not checks.is_traced(result) and np.isnan(np.asarray(result.effective_dimension)):
        raise ValueError(
            "F leaves a direction of β free that fewer than two rows of X settle. Add "
            "`& jb.ball(radius)` to F, or lower the radius that it has."
        )
    return result


def require_penalties(F: LinearClass) -> None:
    """Raises unless every term of F is βᵀAβ ≤ 1 for a semidefinite A, or a set of those."""
    for term in F.terms:
        if not (term.is_convex and term.is_ellipsoidal):
            raise ValueError(
                f"ridge cannot use {term.name} ({term.formula()}), which is no sum of squares. "
                "Leave it out, or pass a convex class to `fit`."
            )
        if not checks.is_traced(term.constant) and (np.asarray(term.constant) == 0).any():
            raise ValueError(
                f"ridge cannot use {term.name} with a constant of 0, whose penalty is infinite. "
                "Give it a small positive one."
            )


def _work(dtype: Any, X: Array, *_: Any) -> int:
    return (len(X) + X.shape[1]) * X.shape[1] * 8


@functools.partial(wide, static_argnums=0, size=_work)
def _ridge(
    dtype: Any, X: Array, Y: Array, F: LinearClass, gamma: Array | None, mask: Array | None
) -> Ridge:
    model = _solution(*widened((F, X, Y, gamma)), mask)
    return Ridge(*(part.astype(dtype) for part in model))


@knowing_if_first_moves
def _solution(whitens: bool, F: LinearClass, X: Array, Y: Array, gamma: Any, mask: Any) -> Ridge:
    """Only in a basis that sets a tight constraint apart does its constant have a sound slope."""
    p = X.shape[1]
    Z, n = safe.counted_rows(jnp.column_stack([X, jnp.ones(len(X))]), mask)
    labels, _ = safe.counted_rows(Y.reshape(len(Y), -1), mask)
    matrices, T = jnp.stack([term.mean_matrix(p) for term in F.terms]), None
    if whitens:
        T, matrices = _whitened(F, matrices.sum(0) + jnp.diag(jnp.square(Z[:, :p]).sum(0)))
        Z = jnp.column_stack([dot(Z[:, :p], T), Z[:, p]])
    problem = Problem.of(matrices, Z, labels, n * labels.shape[1])
    if gamma is None:
        gamma = jnp.exp(_learned_log_gamma(problem))
    fit = leave_one_out.solution(problem, gamma)
    beta = fit.beta.reshape(-1, *Y.shape[1:])
    weights = beta[:p] if T is None else dot(T, beta[:p])
    model = Ridge(weights, beta[p], gamma, fit.residuals.reshape(Y.shape), fit.leverages.sum())
    valid = is_valid(F) & safe.all_finite(beta) & (n > 0) & (fit.leverages < _MOST_LEVERAGE).all()
    return safe.nan_unless(valid, model)


def _whitened(F: LinearClass, H: Array) -> tuple[Array, Array]:
    """T with TᵀHT near I, and each term's mean matrix in that basis."""
    T, matrices = inverse_root(H), []
    is_resolved = (jnp.diag(T) ** 2 * jnp.diag(H) < 1 / NULL_EIGENVALUE).all()
    for E in (Ellipsoids(term.outer(len(H)), len(H)) for term in F.terms):
        radii = with_slopes_of(E.radii, safe.nan_unless(is_resolved, E.radii))
        matrices.append(combined_in(T, E, 1 / (E.count * radii**2)))
    return T, jnp.stack(matrices)


def _learned_log_gamma(problem: Problem) -> Array:
    """Its derivative is the minimum's, by the implicit function theorem."""

    def gradient(log_gamma: Array) -> Array:
        return leave_one_out.objective(problem, log_gamma)[1]

    def tangent_solve(linear: Any, right: Array) -> Array:
        return solved(lax.map(linear, jnp.eye(len(right))), right)

    # In turn, each task of a batch stays in the cache, and stops when it is done.
    search = linalg.one_at_a_time_on_cpu(leave_one_out.learned_log_gamma)
    start = jnp.zeros(len(problem.matrices))
    return lax.custom_root(gradient, start, lambda *_: search(problem), tangent_solve)

"""PAC-Bayes bounds for a linear classifier with a Gaussian prior and posterior."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc

from jaxbounds._classes.ellipsoids import count_weights
from jaxbounds._classes.linear_class import LinearClass, checked_class
from jaxbounds._complexity.trace import enclosing_ellipsoid
from jaxbounds._numerics import checks, linalg, safe
from jaxbounds._numerics.checks import POSITIVE, Numbers
from jaxbounds._numerics.envelope import optimal_value
from jaxbounds._numerics.precision import dot, eps, same_floats, sum_rounding
from jaxbounds._risk import inputs
from jaxbounds._risk.certificate import FRESH_FEATURES, RANDOM_ROWS, Certificate, rate, round_up
from jaxbounds._risk.kl import upper_mean
from jaxbounds._risk.labels import SIGNS

_FIXED_PRIOR = "the prior's mean and covariance were chosen without these rows"
_FIXED_CATONI = "Catoni's constant was chosen without these rows"
_FRESH_UNLABELED = "the unlabeled rows are further independent draws, and nothing else used them"


def pac_bayes(
    X: Numbers,
    y: Numbers,
    beta: Numbers,
    covariance: Any = 1.0,
    *,
    prior_mean: Numbers | None = None,
    gamma: Numbers | None = None,
    scale: Numbers = 1.0,
    catoni: Numbers | None = None,
    randomized: bool = True,
    iid_unlabeled: Numbers | None = None,
    delta: Numbers = 0.05,
    mask: Numbers | None = None,
) -> Certificate:
    """Certifies the classifier that draws from N(β, Σ), given the prior N(prior_mean, Σ).

    With q = mean Φ(−y·βᵀx/sqrt(xᵀΣx)) and KL = ½(β − prior_mean)ᵀΣ⁻¹(β − prior_mean), the risk
    is kl⁻¹(q, (KL + ln(2√n/δ))/n). Only β may depend on the rows of X: the prior, with `gamma`,
    `scale` and `catoni`, comes from other rows, or from a list that shares δ (see `best_of`).

    Args:
        X: (n, p).
        y: n labels, −1 or +1.
        beta: (p,), the posterior's mean.
        covariance: Σ, as one variance, p variances or a (p, p) matrix. Or a `LinearClass`,
            for Σ = A_γ⁻¹, which makes side knowledge the prior.
        prior_mean: (p,), by default 0.
        gamma: The weights in A_γ, by default equal.
        scale: A factor on Σ.
        catoni: A constant C > 0, for the form (1 − exp(−Cq − (KL + ln(1/δ))/n))/(1 − exp(−C)).
        randomized: False certifies sign(βᵀx) itself, at twice the risk.
        iid_unlabeled: (m, p) unused random rows of the same distribution, for
            `randomized=False`. The risk then grows by a bound on how often the two classifiers
            disagree, where that is less than doubling. Each part gets half of δ.
        delta: The probability that the bound fails.
        mask: Which rows of X count.

    Examples:
        >>> X, y = np.array([[1.0], [-1.0]] * 100), np.array([1, -1] * 100)
        >>> print(f"{jb.pac_bayes(X, y, [3.0]).risk:.3f}")
        0.059
    """
    X, y, beta, prior_mean, catoni, mask = checked_posterior(X, y, beta, prior_mean, catoni, mask)
    p = X.shape[1]
    U = None if iid_unlabeled is None else _checked_unlabeled(iid_unlabeled, p, randomized)
    matrix, inverse = _checked_covariance(covariance, gamma, p)
    scale, delta = checks.scalar("scale", scale, POSITIVE), inputs.failure_probability(delta)
    arrays = same_floats((X, y, beta, prior_mean, matrix, scale, catoni, U, delta, mask))
    return _pac_bayes(*arrays, inverse=inverse, randomized=bool(randomized))


def checked_posterior(
    X: Numbers, y: Numbers, beta: Numbers, prior_mean: Numbers, catoni: Numbers, mask: Numbers
) -> tuple[Array, Array, Array, Array | None, Array | None, Array | None]:
    """The arguments that every PAC-Bayes bound takes. The last three may be None."""
    X, mask = checks.sample(X, mask)
    y, beta = SIGNS.checked(y, len(X), mask), inputs.coefficients("beta", beta, X.shape[1])
    if prior_mean is not None:
        prior_mean = inputs.coefficients("prior_mean", prior_mean, X.shape[1])
    if catoni is not None:
        catoni = checks.scalar("catoni", catoni, POSITIVE)
    return X, y, beta, prior_mean, catoni, mask


def _checked_unlabeled(rows: Numbers, p: int, randomized: bool) -> Array:
    if randomized:
        raise ValueError("iid_unlabeled serves the deterministic bound. Pass randomized=False.")
    U = checks.matrix("iid_unlabeled", rows)
    if U.shape[1] != p:
        raise ValueError(f"iid_unlabeled needs the {p} columns of X, got shape {U.shape}.")
    return U


def _checked_covariance(covariance: Any, gamma: Numbers | None, p: int) -> tuple[Array, bool]:
    """Σ or its inverse, and whether it is the inverse."""
    if isinstance(covariance, LinearClass):
        F = checked_class(covariance, p)
        if gamma is None:
            gamma = np.ones(count_weights(F, p), np.float32)
        advice = "A_γ is not: add a ball to the class, and give it weight."
        if checks.is_traced((F, gamma)):
            return enclosing_ellipsoid(F, gamma, p), True
        with jax.ensure_compile_time_eval():
            return _definite(enclosing_ellipsoid(F, gamma, p), advice), True
    if gamma is not None:
        raise ValueError("gamma weighs the constraints of a class. Pass one as covariance.")
    matrix = checks.finite("covariance", covariance, (0, 1, 2))
    if matrix.shape not in ((), (p,), (p, p)):
        raise ValueError(
            f"covariance must be a scalar or have shape ({p},) or ({p}, {p}), got {matrix.shape}."
        )
    if matrix.ndim < 2:
        return checks.within("covariance", matrix, POSITIVE), False
    return _definite(matrix, "Add a multiple of the identity."), False


def _definite(matrix: Array, advice: str) -> Array:
    if not checks.is_traced(matrix):
        with jax.ensure_compile_time_eval():
            factor = _factor(matrix)
        if not np.isfinite(factor).all():
            raise ValueError(f"covariance must be positive definite in {matrix.dtype}. {advice}")
    return matrix


@jax.jit
def _factor(matrix: Array) -> Array:
    return linalg.cholesky(matrix / 2 + matrix.T / 2)


def _forms(A: Array, rows: Array, dual_rows: Array) -> tuple[Array, Array]:
    """rᵀAr for each of `rows`, and rᵀA⁻¹r for each of `dual_rows`, as (low, high) pairs."""
    if A.ndim < 2:
        return jnp.stack([(rows**2 * A).sum(1)] * 2), jnp.stack([(dual_rows**2 / A).sum(1)] * 2)

    def solve(problem: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        A, rows, dual_rows = problem
        root = linalg.inverse_root(A)
        images = dot(rows, linalg.cholesky(A)), dot(dual_rows, root)
        return jnp.square(jnp.concatenate(images)).sum(1), dot(images[1], root.T)

    def lagrangian(problem: tuple[Array, Array, Array], solved: Array) -> Array:
        A, rows, dual_rows = problem
        products = rows * dot(rows, A), solved * (2 * dual_rows - dot(solved, A))
        return jnp.concatenate(products).sum(1)

    values, solved = optimal_value(solve, lagrangian, (A / 2 + A.T / 2, rows, dual_rows))
    # Rounding moves A_ij by a share of sqrt(A_ii·A_jj), which matters where a form cancels.
    sizes = dot(jnp.concatenate([rows, solved]) ** 2, jnp.diag(A))
    error = jax.lax.stop_gradient(2 * sum_rounding(A, len(A)) * sizes)
    ends = jnp.stack([jnp.maximum(values - error, eps(A) * values), values + error])
    return ends[:, : len(rows)], ends[:, len(rows) :]


def _chance_of_error(margins: Array, variances: Array) -> Array:
    """Φ(−margin/deviation) at the worse of two variances. At x = 0 it is a fair coin's ½."""
    variance = jnp.where(margins < 0, *variances)
    return erfc(safe.divide(margins, safe.sqrt(2 * variance))) / 2


@functools.partial(jax.jit, static_argnames=("inverse", "randomized"))
def _pac_bayes(
    X: Array,
    y: Array,
    beta: Array,
    prior_mean: Array | None,
    matrix: Array,
    scale: Array,
    catoni: Array | None,
    U: Array | None,
    delta: Array,
    mask: Array | None,
    *,
    inverse: bool,
    randomized: bool,
) -> Certificate:
    valid = SIGNS.are_valid(y, mask)
    (X, n), (y, _) = safe.counted_rows(X, mask), safe.counted_rows(y, mask)
    valid &= safe.all_finite(X, beta, prior_mean, matrix, scale, catoni, U, delta) & (n > 0)

    # Only a row's direction matters, so its size is kept from overflowing.
    rows = X if U is None else jnp.concatenate([X, U])
    rows = safe.divide(rows, jax.lax.stop_gradient(jnp.abs(rows).max(1, keepdims=True)))
    shift = (beta if prior_mean is None else beta - prior_mean)[None]
    variances, distance = (
        _forms(matrix, shift, rows)[::-1] if inverse else _forms(matrix, rows, shift)
    )
    variances, kl, scores = scale * variances, distance[1, 0] / (2 * scale), dot(rows, beta)
    errors = _chance_of_error(y * scores[: len(X)], variances[:, : len(X)])
    q = safe.counted_rows(errors, mask)[0].sum() / n

    # Two bounds at once: with the posterior's KL, and without it to split the parts.
    surprise = -jnp.log(delta if U is None else delta / 2)
    budgets = (jnp.stack([kl, jnp.zeros_like(kl)]) + surprise) / n
    if catoni is None:
        method, assumptions = "PAC-Bayes", (FRESH_FEATURES, RANDOM_ROWS, _FIXED_PRIOR)
        risk, without_kl = upper_mean(q, budgets + (math.log(2) + jnp.log(n) / 2) / n)
    else:
        method = "PAC-Bayes in Catoni's form"
        assumptions = (FRESH_FEATURES, RANDOM_ROWS, _FIXED_PRIOR, _FIXED_CATONI)
        risk, without_kl = rate(jnp.expm1(-catoni * q - budgets) / jnp.expm1(-catoni))
    confidence = without_kl - q

    if U is not None:
        chance = _chance_of_error(jnp.abs(scores[len(X) :]), variances[:, len(X) :]).mean()
        disagreement = upper_mean(chance, surprise / len(U))
        risk = jnp.minimum(round_up(risk + jnp.minimum(risk, disagreement)), 1)
        method, assumptions = f"{method}, plus the disagreement", (*assumptions, _FRESH_UNLABELED)
    elif not randomized:
        risk, method = jnp.minimum(2 * risk, 1), f"{method}, doubled"
    parts = safe.nan_unless(valid, (risk, q, risk - q - confidence, confidence))
    return Certificate(*parts, delta, method, randomized, assumptions, ceiling=jnp.ones_like(q))

"""PAC-Bayes bounds for a linear classifier with a Gaussian prior and posterior."""

import dataclasses
import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.linear_class import LinearClass, left_out, unnamed
from jaxbounds._linear.gaussians import NOT_DEFINITE, Gaussians, checked_gaussians
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import POSITIVE, Numbers
from jaxbounds._numerics.pairing import paired_features
from jaxbounds._numerics.precision import result_type
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._risk import inputs
from jaxbounds._risk.certificate import FRESH_FEATURES, RANDOM_ROWS, Certificate, rounded
from jaxbounds._risk.inverses import upper_mean
from jaxbounds._risk.labels import SIGNS, Labelled
from jaxbounds._risk.pac_bayes import pac_bayes_parts

_FIXED_PRIOR = "the prior's mean and covariance were chosen without these rows"
_FIXED_CATONI = "Catoni's constant was chosen without these rows"
_FIXED_MARGIN = "the margin was chosen without these rows"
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

    References:
        Seeger's and Maurer's form is Theorem 1 in Wu et al., "Recursive PAC-Bayes" (2024). It and
        Catoni's are in chapter 2 of Viallard's thesis, "PAC-Bayesian Bounds and Beyond".

    Examples:
        >>> X, y = np.array([[1.0], [-1.0]] * 100), np.array([1, -1] * 100)
        >>> print(f"{jb.pac_bayes(X, y, [3.0]).risk:.3f}")
        0.059
    """
    paired_features(
        X=X, beta=beta, prior_mean=prior_mean, covariance=covariance, iid_unlabeled=iid_unlabeled
    )
    sample, U = SIGNS.sample(X, y, mask), None
    p = sample.X.shape[1]
    gaussians = checked_gaussians(beta, prior_mean, covariance, gamma, scale, p)
    if iid_unlabeled is not None:
        if randomized:
            raise ValueError("iid_unlabeled serves the deterministic bound. Pass randomized=False.")
        U = checks.matrix("iid_unlabeled", iid_unlabeled)
        if U.shape[1] != p:
            raise ValueError(f"iid_unlabeled needs the {p} columns of X, got shape {U.shape}.")
    return _certified(bool(randomized), sample, U, gaussians, None, catoni, delta)


def margin_pac_bayes(
    X: Numbers,
    y: Numbers,
    beta: Numbers,
    covariance: Any = 1.0,
    *,
    margin: Numbers,
    prior_mean: Numbers | None = None,
    gamma: Numbers | None = None,
    scale: Numbers = 1.0,
    catoni: Numbers | None = None,
    delta: Numbers = 0.05,
    mask: Numbers | None = None,
) -> Certificate:
    """Certifies sign(βᵀx) itself, at 1/Φ(margin) times a PAC-Bayes bound on a margin loss.

    Let σ = sqrt(xᵀΣx) and s = y·βᵀx/σ. A draw from N(β, Σ) has y·f(x) ≤ margin·σ with
    probability Φ(margin − s), which is at least Φ(margin) where β errs. So the error rate is at
    most the bound of `pac_bayes` with q = mean Φ(margin − s), divided by Φ(margin).

    `margin` is at least 0, and chosen without the rows of X. A margin of 0 gives the usual
    factor 2, and one of 2 gives 1.023. The other arguments are those of `pac_bayes`.

    Examples:
        >>> X, y = np.array([[1.0], [-1.0]] * 100), np.array([1, -1] * 100)
        >>> for margin in (0.0, 2.0):
        ...     certificate = jb.margin_pac_bayes(X, y, [6.0], margin=margin, prior_mean=[5.0])
        ...     print(f"{certificate.risk:.3f}")
        0.067
        0.035
    """
    paired_features(X=X, beta=beta, prior_mean=prior_mean, covariance=covariance)
    sample = SIGNS.sample(X, y, mask)
    gaussians = checked_gaussians(beta, prior_mean, covariance, gamma, scale, sample.X.shape[1])
    margin = checks.scalar("margin", margin, checks.NOT_NEGATIVE)
    return _certified(False, sample, None, gaussians, margin, catoni, delta)


def _certified(
    randomized: bool,
    sample: Labelled,
    U: Any,
    both: Gaussians,
    margin: Any,
    catoni: Any,
    delta: Any,
) -> Certificate:
    catoni = None if catoni is None else checks.constant("catoni", catoni, POSITIVE)
    numbers = unnamed(both), margin, catoni, inputs.failure_probability(delta)
    certificate = _certificate(result_type(sample, U, numbers), randomized, sample, U, numbers)
    if not isinstance(both.shape, LinearClass):
        return certificate
    if not checks.is_traced(certificate) and np.isnan(certificate.risk):
        raise ValueError(NOT_DEFINITE)
    return dataclasses.replace(certificate, unused=left_out(both.shape))


@functools.partial(wide, static_argnums=(0, 1))
def _certificate(
    dtype: np.dtype, randomized: bool, sample: Labelled, U: Array | None, numbers: tuple
) -> Certificate:
    gaussians, margin, catoni, delta = widened(numbers)
    (X, y, n), mask = sample._replace(y=widened(sample.y)).counted(), sample.mask
    valid = safe.all_finite(X, U, gaussians.beta, gaussians.means, margin, catoni, delta)
    valid &= SIGNS.are_valid(y, mask) & (n > 0)
    kl, chances = gaussians.kl_and_chances()
    q = jnp.sum(chances(X, y, 0 if margin is None else margin), where=mask) / n

    log_inv_delta = -jnp.log(delta if U is None else delta / 2)
    risk, _, _, confidence = pac_bayes_parts(q, kl, n, log_inv_delta, catoni)
    method, assumptions = "PAC-Bayes", (FRESH_FEATURES, RANDOM_ROWS, _FIXED_PRIOR)
    if catoni is not None:
        method, assumptions = "PAC-Bayes in Catoni's form", (*assumptions, _FIXED_CATONI)
    if margin is not None:
        risk = 2 * risk / lax.erfc(-margin / math.sqrt(2))
        method, assumptions = f"{method}, with a margin", (*assumptions, _FIXED_MARGIN)
    elif U is not None:
        disagreement = upper_mean(chances(U, None, 0).mean(), log_inv_delta / len(U))
        risk = risk + jnp.minimum(risk, disagreement)
        method, assumptions = f"{method}, plus the disagreement", (*assumptions, _FRESH_UNLABELED)
    elif not randomized:
        risk, method = 2 * risk, f"{method}, doubled"
    risk = jnp.minimum(risk, 1)
    parts = risk, q, risk - q - confidence, confidence
    exact = Certificate(*parts, delta, method, randomized, assumptions)
    return rounded(exact, dtype, valid, len(X) + (0 if U is None else len(U)) + 128, most=1)

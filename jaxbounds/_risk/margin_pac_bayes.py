"""A PAC-Bayes bound for the deterministic classifier that needs no unlabeled rows."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import NOT_NEGATIVE, POSITIVE, Numbers
from jaxbounds._numerics.precision import same_floats
from jaxbounds._risk import inputs
from jaxbounds._risk.certificate import Certificate, rate
from jaxbounds._risk.pac_bayes import checked_posterior, pac_bayes

_FIXED_MARGIN = "the margin was chosen without these rows"
# Small enough that 1 + _LEVER² is 1 in float64.
_LEVER = 2.0**-27


def margin_pac_bayes(
    X: Numbers,
    y: Numbers,
    beta: Numbers,
    variance: Numbers = 1.0,
    *,
    margin: Numbers,
    prior_mean: Numbers | None = None,
    catoni: Numbers | None = None,
    delta: Numbers = 0.05,
    mask: Numbers | None = None,
) -> Certificate:
    """Certifies sign(βᵀx) itself, at 1/Φ(margin) times a PAC-Bayes bound on a margin loss.

    Let σ² be the variance and s = y·βᵀx/(σ‖x‖). A draw from N(β, σ²I) has y·f(x) ≤ margin·σ‖x‖
    with probability Φ(margin − s), which is at least Φ(margin) where β errs. So the error rate
    is at most the bound of `pac_bayes` with q = mean Φ(margin − s), divided by Φ(margin).
    A margin of 0 gives the usual factor 2, and a margin of 2 gives 1.023.

    Args:
        X: (n, p). For another covariance than σ²I, whiten it.
        y: n labels, −1 or +1.
        beta: (p,). It alone may depend on these rows.
        variance: σ², of the prior and the posterior.
        margin: In units of σ‖x‖, at least 0.
        prior_mean: (p,), by default 0.
        catoni: A constant C > 0, for Catoni's form.
        delta: The probability that the bound fails.
        mask: Which rows of X count.

    Examples:
        >>> X, y = np.array([[1.0], [-1.0]] * 100), np.array([1, -1] * 100)
        >>> for margin in (0.0, 2.0):
        ...     certificate = jb.margin_pac_bayes(X, y, [6.0], margin=margin, prior_mean=[5.0])
        ...     print(f"{certificate.risk:.3f}")
        0.067
        0.035
    """
    X, y, beta, prior_mean, catoni, mask = checked_posterior(X, y, beta, prior_mean, catoni, mask)
    variance = checks.scalar("variance", variance, POSITIVE)
    margin, delta = checks.scalar("margin", margin, NOT_NEGATIVE), inputs.failure_probability(delta)
    arrays = same_floats((X, y, beta, variance, margin, prior_mean, catoni, delta, mask))
    return _margin_pac_bayes(*arrays)


@jax.jit
def _margin_pac_bayes(
    X: Array,
    y: Array,
    beta: Array,
    variance: Array,
    margin: Array,
    prior_mean: Array | None,
    catoni: Array | None,
    delta: Array,
    mask: Array | None,
) -> Certificate:
    # One more feature, with the same coefficient in prior and posterior, takes the margin off
    # every s. It is so short that it adds no variance.
    X, signs = safe.counted_rows(X, mask)[0], safe.counted_rows(y, mask)[0]
    directions = safe.divide(X, safe.norm(X, axis=1)[:, None])
    rows = jnp.column_stack([safe.nan_unless(safe.all_finite(X), directions), _LEVER * signs])
    offset = -margin * jnp.sqrt(variance) / _LEVER
    centre = jnp.zeros_like(beta) if prior_mean is None else prior_mean
    beta, centre = jnp.append(beta, offset), jnp.append(centre, offset)
    inner = pac_bayes(
        rows, y, beta, variance, prior_mean=centre, catoni=catoni, delta=delta, mask=mask
    )
    risk = rate(inner.risk / ndtr(margin), inner.risk)
    return dataclasses.replace(
        inner,
        risk=risk,
        complexity=risk - inner.empirical - inner.confidence,
        method=f"{inner.method}, with a margin",
        randomized=False,
        assumptions=(*inner.assumptions, _FIXED_MARGIN),
    )

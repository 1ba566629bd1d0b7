"""The margin bound from covering a ball that half-spaces cut."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._classes.linear_class import LinearClass, checked_class, is_valid, unnamed
from jaxbounds._classes.term import Constraint
from jaxbounds._complexity.covering.cap import log_cap_fraction
from jaxbounds._linear import membership
from jaxbounds._linear.membership import TOLERANCE
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import POSITIVE, Numbers, Range
from jaxbounds._numerics.formula import formula
from jaxbounds._numerics.pairing import paired_features
from jaxbounds._numerics.steps import refusing_derivative
from jaxbounds._risk import inputs
from jaxbounds._risk.certificate import FRESH_FEATURES, RANDOM_ROWS, Certificate, rounded
from jaxbounds._risk.inverses import upper_mean
from jaxbounds._risk.labels import SIGNS
from jaxbounds._verified.predictions import predictions

# With a shorter normal or radius, the test of β against a half-space may underflow.
_LEAST_LENGTH = 1e-100
_COUNTS_ROWS = (
    "covering_bound counts rows, so it has no slope in X or beta. "
    "Descend on certify(..., smooth=True) or on pac_bayes."
)
_ASSUMPTIONS = (
    FRESH_FEATURES,
    RANDOM_ROWS,
    "the class, its constants and the margin were chosen without these rows",
    "row_norm bounds ‖x‖ for the whole distribution",
)


def covering_bound(
    X: Numbers,
    y: Numbers,
    beta: Numbers,
    F: LinearClass,
    *,
    margin: Numbers,
    row_norm: Numbers,
    delta: Numbers = 0.05,
    mask: Numbers | None = None,
) -> Certificate:
    """kl⁻¹(share of rows with y·βᵀx ≤ margin, (ln α + p·ln(4·radius·row_norm/margin + 1) + l)/n).

    Here l = ln(1/δ), and α is the share of the ball that the deepest-cutting half-space keeps.
    The bound falls like 1/n, so it is strong for few features. Nothing in it may be tuned.
    It counts rows, so a derivative in X or β raises.

    Args:
        X: (n, p).
        y: n labels, −1 or +1.
        beta: (p,), inside F.
        F: A class with an ℓ2 ball. Only balls and half-spaces are used.
        margin: Fixed before seeing the data.
        row_norm: A bound on ‖x‖₂ for the whole distribution, not only for the sample.
        delta: The probability that the bound fails.
        mask: Which rows count.

    Examples:
        >>> X, y = np.array([[1.0], [-1.0]] * 100), np.array([1, -1] * 100)
        >>> certificate = jb.covering_bound(X, y, [1.0], jb.ball(1.0), margin=0.5, row_norm=1.0)
        >>> print(f"{certificate.risk:.3f}")
        0.026
    """
    paired_features(X=X, beta=beta, F=F)
    X, y, mask = SIGNS.sample(X, y, mask)
    beta = inputs.coefficients("beta", beta, X.shape[1])
    if not any(term.is_round_ball for term in checked_class(F, X.shape[1]).terms):
        raise ValueError("F needs an ℓ2 ball to cover, got none. Add `& jb.ball(radius)`.")
    margin = checks.constant("margin", margin, POSITIVE)
    row_norm = checks.constant("row_norm", row_norm, POSITIVE)
    if not checks.is_traced((X, row_norm, mask)):
        rows = np.asarray(X, float) if mask is None else np.where(np.asarray(mask)[:, None], X, 0)
        norms: Any = np.linalg.norm(rows, axis=1)
        limit = float(row_norm) * (1 + TOLERANCE)
        short = Range(lambda x: x <= limit, f"at most row_norm = {row_norm:g}")
        advice = "Scale each row to that norm, future ones too."
        checks.within("The norms of X's rows", norms, short, advice)
    delta = inputs.failure_probability(delta)
    numbers = *refusing_derivative((X, y, beta), _COUNTS_ROWS), unnamed(F), margin, row_norm, delta
    certificate = _covering_bound(numbers, mask, zeros=membership.equalities(F))
    membership.require_inside(F, beta, certificate.risk, may_tune=False)
    unused = tuple(term.name for term in F.terms if not (term.is_round_ball or term.is_linear))
    return dataclasses.replace(certificate, unused=unused)


@formula
def _covering_bound(
    dtype: np.dtype, numbers: tuple, mask: Array | None, zeros: tuple[bool, ...]
) -> Certificate:
    X, y, beta, F, margin, row_norm, delta = numbers
    valid = SIGNS.are_valid(y, mask) & is_valid(F) & membership.holds(F, beta, dtype, zeros).all()
    (X, n), p = safe.counted_rows(X, mask), X.shape[1]
    valid &= (safe.norm(X, axis=1) <= row_norm * (1 + TOLERANCE)).all() & (n > 0)
    valid &= safe.all_finite(beta, margin, row_norm, delta)

    radius = membership.ball_radius(F)
    assert radius is not None
    distances = [_distances(term, radius) for term in F.terms if term.is_linear]
    nearest = safe.smallest(jnp.concatenate([radius[None], *distances]))
    # The cover is of a class that holds every β and row within the tolerance, and all rounding.
    growth = 1 + 1.5 * TOLERANCE
    radius, nearest = growth * radius, growth * (nearest + TOLERANCE * radius)
    spacing = margin / (4 * growth * row_norm)
    log_share = log_cap_fraction(p, (nearest + spacing) / (radius + spacing))
    log_cover = log_share + p * jnp.log1p(radius / spacing)

    scores, error = predictions(X, beta)
    is_clear = y * scores - error > margin
    share = jnp.sum(~is_clear, where=mask) / n
    budgets = (jnp.stack([log_cover, jnp.zeros_like(log_cover)]) - jnp.log(delta)) / n
    risk, single = upper_mean(share, budgets)
    parts = risk, share, risk - single, single - share
    exact = Certificate(*parts, delta, "covering", False, _ASSUMPTIONS)
    return rounded(exact, dtype, valid, most=1)


def _distances(term: Constraint, radius: Array) -> Array:
    """From 0 to each plane. One that cuts 0 off is moved back to it."""
    ((C, d),) = term.halfspaces()
    lengths = safe.norm(C, axis=1)
    off = (d == jnp.inf) | (lengths == jnp.inf) | (jnp.minimum(lengths, radius) < _LEAST_LENGTH)
    return jnp.where(off, jnp.inf, jnp.where(off | (d < 0), 0, d) / jnp.where(off, 1, lengths))

"""From a linear model and its class to a guaranteed risk."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.ellipsoids import outer_ellipsoids
from jaxbounds._classes.linear_class import (
    LinearClass,
    checked_class,
    is_valid,
    left_out,
    require_meaning,
    unnamed,
)
from jaxbounds._classes.term import Constraint
from jaxbounds._complexity.covering.image import operator_norm
from jaxbounds._complexity.monte_carlo import mean_of_draws, sampling_size
from jaxbounds._complexity.trace import checked_gamma, on_simplex
from jaxbounds._linear import membership, tuning
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.compilation import entries
from jaxbounds._numerics.pairing import paired_features
from jaxbounds._numerics.precision import result_type
from jaxbounds._numerics.steps import refusing_derivative
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._risk import inputs, labels
from jaxbounds._risk.certificate import FRESH_FEATURES, RANDOM_ROWS, Certificate, rounded
from jaxbounds._risk.losses import Loss, Ramp, checked_loss, is_valid_loss
from jaxbounds._risk.rademacher import FIXED_CLASS, FIXED_KEY, rademacher_parts, times
from jaxbounds._solvers.trace import TOLERANCES, enclosure
from jaxbounds._verified.predictions import predictions

_STAIRCASE = (
    "certify rounds tuned constants and the margin up to a grid, so it has no slope in them. "
    "Pass smooth=True, or tuned=False if they were fixed beforehand."
)
_TUNED_CLASS = (
    "the class, apart from its constants, and any clip were chosen without these rows",
    "tuning only scaled positive constants, and each array of them as a whole",
)


def certify(
    X: Numbers,
    y: Numbers,
    beta: Numbers,
    F: LinearClass,
    *,
    loss: Loss | None = None,
    delta: Numbers = 0.05,
    tuned: bool = True,
    smooth: bool = False,
    key: Array | None = None,
    mask: Numbers | None = None,
    gamma: Numbers | None = None,
    draws: int = 1024,
) -> Certificate:
    """empirical + 2κ·complexity + c·sqrt(2l/n), for a loss in [0, c] that is κ-Lipschitz.

    l is ln(1/δ) plus the cost of tuned constants. The risk is not capped at c, so that it
    keeps its gradient; `vacuous` says when it is past it. Several labels rest on Maurer's vector
    contraction, arXiv:1605.00251.

    Args:
        X: (n, p). The features must not have been fitted to these rows.
        y: n labels: −1 or +1 for the ramp, from 0 if `beta` is a matrix, or else real numbers.
        beta: (p,), or (p, labels) for the ramp and a class without half-spaces and cones. It has
            to lie in F, up to rounding.
        F: The class. Apart from its constants, it must not depend on X or y.
        loss: `ramp_loss` (the default, with margin 1), `absolute_loss` or `squared_loss`.
        delta: The probability that the bound fails.
        tuned: Pay for having chosen F's constants and the margin on this sample, by rounding
            each up to a grid. Pass False only if they were fixed beforehand.
        smooth: Replace the rounding by a smooth bound above it. A derivative in tuned constants
            or in the margin raises without it.
        key: Use the Monte Carlo complexity, which sees half-spaces and cones too, in place of
            the trace bound.
        mask: Which rows count.
        gamma: The trace bound's weights, to skip the search for the best. Any are valid.
        draws: The number of Monte Carlo draws.

    Examples:
        >>> X, y = np.array([[1.0], [-1.0]] * 500), np.array([1, -1] * 500)
        >>> print(jb.certify(X, y, [1.0], jb.ball(1.0), tuned=False))
        With probability 1 − δ, the error rate is at most 0.1407 (δ = 0.05).
          method   Rademacher, trace bound
          parts    empirical 0 + complexity 0.06325 + confidence 0.0774
          assumes  the features were not fitted to these rows, by a network or otherwise
                   the rows are independent draws from the distribution of future data
                   the class and the loss, with their constants, were chosen without these rows
    """
    paired_features(X=X, beta=beta, F=F)
    beta, loss = checks.finite("beta", beta, (1, 2)), checked_loss(loss)
    sample = _labels(beta, loss).sample(X, y, mask)
    p, sampled = sample.X.shape[1], key is not None
    require_meaning(checked_class(F, p), inputs.coefficients("beta", beta, p, (1, 2)))
    gamma = None if gamma is None else checked_gamma(gamma, F, p)
    if sampled:
        key = checks.random_key(key)
        if beta.ndim == 2:
            raise ValueError(f"key needs a vector beta, got shape {beta.shape}. Leave key out.")
    delta, draws = inputs.failure_probability(delta), checks.static_count("draws", draws)
    dtype = result_type(sample, beta, F, loss, delta, gamma)
    options = _Options(dtype, bool(tuned), bool(smooth), membership.equalities(F), draws)
    G = unnamed(F)
    if tuned and not smooth:
        G = LinearClass(tuple(_as_step(t) if sampled or t.has_weight else t for t in G.terms))
        loss = refusing_derivative(loss, _STAIRCASE) if isinstance(loss, Ramp) else loss
    numbers = inputs.double_word("y", y), beta, G, loss, delta, gamma
    certificate = _certify(options, key, sample.X, sample.mask, numbers)
    membership.require_inside(F, beta, certificate.risk, may_tune=True)
    return dataclasses.replace(certificate, unused=left_out(F, sampled))


def _labels(beta: Array, loss: Loss) -> labels.Labels:
    if beta.ndim == 1:
        return labels.SIGNS if isinstance(loss, Ramp) else labels.REALS
    if not isinstance(loss, Ramp) or beta.shape[1] < 2:
        raise ValueError(
            f"beta must be a vector, or for the ramp have a column for each of two or more "
            f"labels, got shape {beta.shape}. Certify each output of a regression by itself."
        )
    return labels.indices(beta.shape[1])


def _as_step(term: Constraint) -> Constraint:
    return term.with_constant(refusing_derivative(term.constant, _STAIRCASE))


class _Options(NamedTuple):
    dtype: np.dtype
    tuned: bool
    smooth: bool
    zeros: tuple[bool, ...]
    draws: int


def _work(options: _Options, key: Array | None, X: Array, mask: Any, numbers: tuple) -> int:
    _, _, F, *_ = numbers
    return entries(X, numbers) if key is None else sampling_size(key, X, F, options.draws, mask)


@functools.partial(wide, static_argnums=0, size=_work)
def _certify(
    options: _Options, key: Array | None, X: Array, mask: Array | None, numbers: tuple
) -> Certificate:
    # X stays in its own type, since a copy in float64 would cost more than the bound.
    (y, y_rest), beta, F, loss, delta, gamma = widened(numbers)
    dtype, sampled = options.dtype, key is not None
    rows, y, n = labels.Labelled(X, y + y_rest, mask).counted()
    valid = _labels(beta, loss).are_valid(y, mask) & is_valid_loss(loss) & is_valid(F) & (n > 0)
    valid &= safe.all_finite(beta, gamma) & membership.holds(F, beta, dtype, options.zeros).all()

    method = "Rademacher, " + ("Monte Carlo" if sampled else "trace bound")
    factor, log_inv_delta, assumptions = 1.0, -jnp.log(delta), (FIXED_CLASS,)
    if options.tuned:
        used = tuple(sampled or term.has_weight for term in F.terms)
        unit = loss.margin if isinstance(loss, Ramp) else jnp.ones(())
        F, factor, cost = tuning.on_grid(F, used, unit, options.smooth)
        log_inv_delta, assumptions = log_inv_delta + cost, _TUNED_CLASS
        method += ", tuning paid for" + (" smoothly" if options.smooth else "")
    F = membership.slackened(F, len(beta), dtype, options.zeros, sampled)
    # Widening by a factor keeps F itself free of β, so that a batch of models shares its work.
    widening = membership.least_widening(F, beta)
    if isinstance(loss, Ramp):
        # β/widening is inside F, makes the same errors as β, and has at most this much more loss.
        outside = 1 - 1 / widening
    else:
        outside, (widening, cost) = 0.0, membership.paid_widening(widening, dtype)
        factor, log_inv_delta = factor * widening, log_inv_delta + cost
    if beta.ndim == 2:
        # √2 for the lead over the others, √2 for vector contraction, √J for the columns.
        factor *= 2 * math.sqrt(beta.shape[1])

    E = outer_ellipsoids(F, len(beta))
    gamma = None if gamma is None else on_simplex(gamma, E.count)
    complexity, error = enclosure(rows, E, gamma, TOLERANCES[dtype]).root / n, None
    if key is not None:
        error = times(factor / math.sqrt(options.draws), _spread(rows, n, F, complexity))
        mean = mean_of_draws(dtype, key, X, F, options.draws, mask)
        complexity = jnp.where(membership.meets_planes(F, beta / widening), mean, jnp.inf)
        assumptions += (FIXED_KEY,)

    scores, moved = predictions(rows, beta)
    empirical = jnp.sum(loss.of_rows(scores, y), where=mask) / n
    parts = rademacher_parts(empirical, times(factor, complexity), error, n, loss, log_inv_delta)
    risk = parts.risk + outside + lax.stop_gradient(loss.lipschitz) * moved.sum() / n
    parts = parts._replace(risk=risk, complexity=parts.complexity + outside)
    assumptions = (FRESH_FEATURES, RANDOM_ROWS, *assumptions)
    exact = Certificate(*parts, delta, method, False, assumptions, loss.quantity, (), loss.ceiling)
    roundings = len(X) + E.count + (tuning.GRID_ROUNDINGS if options.tuned else 0) + 128
    return rounded(exact, dtype, valid, roundings)


def _spread(rows: Array, n: Array, F: LinearClass, trace: Array) -> Array:
    """min(2L, trace bound), where L ≥ ‖Xβ‖₂/n on the class.

    L comes from the ball alone. The estimate's own is taken at the best γ, so it has no gradient
    and need not grow with the constants.
    """
    radius = membership.ball_radius(F)
    if radius is None:
        return trace
    return jnp.minimum(trace, 2 * radius * operator_norm(widened(rows)) / n)

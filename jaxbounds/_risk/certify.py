"""From a linear model and its class to a guaranteed risk."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.ellipsoids import has_weight
from jaxbounds._classes.linear_class import LinearClass, is_round_ball, is_valid
from jaxbounds._complexity.monte_carlo import rademacher_complexity
from jaxbounds._complexity.trace import checked_with_gamma, trace_bound
from jaxbounds._numerics import checks, linalg, safe
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.precision import dot, gram, same_floats
from jaxbounds._risk import inputs, labels, membership, tuning
from jaxbounds._risk.certificate import FRESH_FEATURES, RANDOM_ROWS, Certificate
from jaxbounds._risk.losses import Loss, Ramp, checked_loss, is_valid_loss
from jaxbounds._risk.rademacher import FIXED_CLASS, FIXED_KEY, risk_parts

_TUNED_CLASS = (
    "the class's matrices, pairs and weights, and any clip, were chosen without these rows",
    "tuning only scaled its constants (an array as a whole), and moved none to 0 or across it",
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

    l is ln(1/δ) plus the payment for tuned constants. The risk is not capped at c, so that it
    keeps its gradient; `vacuous` says when it is past it.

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
        smooth: Replace the rounding by a smooth bound above it, for gradient descent.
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
          assumes  the features never saw these rows (a network trained on them did)
                   the rows are independent draws from the distribution of future data
                   the class and the loss, with their constants, were chosen without these rows
    """
    X, F, weights, mask = checked_with_gamma(X, F, gamma, mask)
    beta, loss = inputs.coefficients("beta", beta, X.shape[1], (1, 2)), checked_loss(loss)
    y = _labels(beta, loss).checked(y, len(X), mask)
    if key is not None:
        key = checks.random_key(key)
        if beta.ndim == 2:
            raise ValueError(f"key needs a vector beta, got shape {beta.shape}. Leave key out.")
    delta, draws = inputs.failure_probability(delta), checks.static_count("draws", draws)
    X, y, beta, F, loss, delta, weights = same_floats((X, y, beta, F, loss, delta, weights))
    membership.require_inside(F, beta)
    return _certify(
        X, y, beta, F, loss, delta, weights, key, mask, draws, bool(tuned), bool(smooth)
    )


def _labels(beta: Array, loss: Loss) -> labels.Labels:
    if beta.ndim == 1:
        return labels.SIGNS if isinstance(loss, Ramp) else labels.REALS
    if not isinstance(loss, Ramp) or beta.shape[1] < 2:
        raise ValueError(
            f"beta must be a vector, or for the ramp have a column for each of two or more "
            f"labels, got shape {beta.shape}. Certify each output of a regression by itself."
        )
    return labels.indices(beta.shape[1])


@functools.partial(jax.jit, static_argnums=(9, 10, 11))
def _certify(
    X: Array,
    y: Array,
    beta: Array,
    F: LinearClass,
    loss: Loss,
    delta: Array,
    gamma: Array | None,
    key: Array | None,
    mask: Array | None,
    draws: int,
    tuned: bool,
    smooth: bool,
) -> Certificate:
    valid = _labels(beta, loss).are_valid(y, mask) & is_valid_loss(loss)
    valid &= is_valid(F) & safe.all_finite(beta) & membership.holds(F, beta).all()
    used = tuple(key is not None or has_weight(term) for term in F.terms)

    # β/widening is inside F. Widening by a factor keeps F itself free of β, so that a batch of
    # models shares one factorization.
    multiple = membership.least_multiple(filter(has_weight, F.terms), lax.stop_gradient(beta))
    widening = lax.stop_gradient(jnp.maximum(multiple, 1))
    # A classifier and its multiples make the same errors.
    model, unit = (beta / widening, loss.margin) if isinstance(loss, Ramp) else (beta, 1.0)
    (rows, n), (y, _) = safe.counted_rows(X, mask), safe.counted_rows(y, mask)
    empirical = safe.counted_rows(loss(dot(rows, model), y), mask)[0].sum() / n

    grown, factor, payment = F, 1.0, 0.0
    if tuned:
        grown, factor, payment = tuning.pay(F, used, jnp.asarray(unit, X.dtype), smooth)
    # With J labels: √2 for the lead over the others, √2 for vector contraction, √J for the columns.
    factor *= widening * (2 * math.sqrt(beta.shape[1]) if beta.ndim == 2 else 1)
    complexity, error = trace_bound(X, grown, gamma, mask=mask), None
    if key is not None:
        error = _times(factor / math.sqrt(draws), _draw_spread(rows, n, grown, complexity))
        grown = membership.with_linear_terms_holding(grown, beta / widening)
        complexity = rademacher_complexity(key, X, grown, draws=draws, mask=mask).mean
    surprise = payment - jnp.log(delta)
    parts = risk_parts(empirical, _times(factor, complexity), error, n, loss, surprise)

    method = "Rademacher, " + ("trace bound" if key is None else "Monte Carlo")
    method += (", tuning paid for" + (" smoothly" if smooth else "")) if tuned else ""
    assumptions = (FRESH_FEATURES, RANDOM_ROWS, *(_TUNED_CLASS if tuned else [FIXED_CLASS]))
    return Certificate(
        *safe.nan_unless(valid & ~jnp.isnan(parts[0]), parts),
        delta=delta,
        method=method,
        randomized=False,
        assumptions=assumptions + (() if key is None else (FIXED_KEY,)),
        quantity=loss.quantity,
        unused=_unused(F, used),
        ceiling=loss.ceiling,
    )


def _times(factor: Array, size: Array) -> Array:
    """factor·size, with a finite gradient also where the size is +∞."""
    return jnp.where(size == jnp.inf, jnp.inf, factor * jnp.where(size == jnp.inf, 0, size))


def _draw_spread(X: Array, n: Array, F: LinearClass, trace: Array) -> Array:
    """min(2L, trace bound), where L ≥ ‖Xβ‖₂/n on F.

    L comes from the ball alone. The estimate's own is taken at the best γ, so it has no gradient
    and need not grow with the constants.
    """
    radii = [term.constant for term in F.terms if is_round_ball(term)]
    if not radii:
        return trace
    fixed = lax.stop_gradient(X)
    top = linalg.eigh(gram(safe.divide(fixed, safe.norm(fixed))))[1][:, -1]
    return jnp.minimum(trace, 2 * jnp.stack(radii).min() * safe.norm(dot(X, top)) / n)


def _unused(F: LinearClass, used: tuple[bool, ...]) -> tuple[str, ...]:
    return tuple(
        f"{term.name} where c ≤ 0" if is_used else term.name
        for term, is_used in zip(F.terms, used, strict=True)
        if not (is_used and term.is_convex)
    )

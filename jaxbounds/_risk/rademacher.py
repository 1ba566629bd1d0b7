"""The Rademacher risk bound in its three forms."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._numerics import checks
from jaxbounds._numerics.checks import NOT_NEGATIVE, Numbers
from jaxbounds._numerics.formula import formula
from jaxbounds._numerics.precision import nonzero_product, tiny
from jaxbounds._risk import inputs
from jaxbounds._risk.certificate import FRESH_FEATURES, RANDOM_ROWS, Certificate, Parts, rounded
from jaxbounds._risk.losses import Loss, checked_loss, is_valid_loss
from jaxbounds._verified.predictions import underflow

FIXED_CLASS = "the class and the loss, with their constants, were chosen without these rows"
FIXED_KEY = "the key and the number of draws were not chosen by the result"


def risk_bound(
    mean_loss: Numbers,
    complexity: Numbers,
    n: Numbers,
    *,
    loss: Loss | None = None,
    expected: bool = False,
    draws: Numbers | None = None,
    mgf_bound: Numbers | None = None,
    delta: Numbers = 0.05,
) -> Certificate:
    """mean_loss + 2κ·complexity + c·sqrt(2·ln(1/δ)/n), for any fixed class of functions.

    The loss lies in [0, c] and is κ-Lipschitz. For a linear class `certify` does all of this.

    Args:
        mean_loss: The model's mean loss on the sample.
        complexity: A sure upper bound on the class's Rademacher complexity on the sample.
        n: The number of examples.
        loss: By default the ramp with margin 1, on two labels.
        expected: True if `complexity` is a constant that bounds the mean over samples, such as
            radius·row_norm/√n. The last term is then halved. Decide before seeing the data.
        draws: T, if `complexity` is the Monte Carlo mean of T draws of random signs (not of
            normal numbers). The last term then grows by the factor 1 + 2nκ²·mgf_bound/(Tc²).
        mgf_bound: That field of the estimate, together with `draws`.
        delta: The probability that the bound fails, over the sample and the draws.

    Examples:
        >>> print(f"{jb.risk_bound(0.1, 0.02, n=10_000).risk:.3f}")
        0.164
    """
    if (draws is None) != (mgf_bound is None) or (expected and draws is not None):
        raise ValueError("Pass draws and mgf_bound together, and neither with expected=True.")
    empirical, n = checks.scalar("mean_loss", mean_loss, NOT_NEGATIVE), inputs.sample_size(n)
    allowed = checks.UPPER_BOUND if draws is None else checks.NOT_NAN
    complexity = checks.scalar("complexity", complexity, allowed)
    if draws is not None:
        mgf_bound = checks.scalar("mgf_bound", mgf_bound, checks.UPPER_BOUND)
        draws = inputs.sample_size(draws, "draws")
    numbers = empirical, complexity, n, mgf_bound, draws, inputs.failure_probability(delta)
    return _risk_bound(numbers, checked_loss(loss), expected=bool(expected))


@formula
def _risk_bound(dtype: np.dtype, numbers: tuple, loss: Loss, expected: bool) -> Certificate:
    empirical, complexity, n, mgf_bound, draws, delta = numbers
    method, assumptions = "Rademacher", (FRESH_FEATURES, RANDOM_ROWS, FIXED_CLASS)
    log_inv_delta, error = -jnp.log(delta), None
    if expected:
        method, log_inv_delta = "Rademacher, expected complexity", log_inv_delta / 4
    elif draws is not None:
        method, assumptions = "Rademacher, Monte Carlo", (*assumptions, FIXED_KEY)
        error = jnp.sqrt(mgf_bound + tiny(mgf_bound)) / jnp.sqrt(draws)
    complexity += underflow(complexity)
    parts = rademacher_parts(empirical, complexity, error, n, loss, log_inv_delta)
    exact = Certificate(*parts, delta, method, False, assumptions, loss.quantity, (), loss.ceiling)
    return rounded(exact, dtype, is_valid_loss(loss))


def rademacher_parts(
    empirical: Array,
    complexity: Array,
    error: Array | None,
    n: Array,
    loss: Loss,
    log_inv_delta: Array,
) -> Parts:
    """The risk and its three parts, for the caller to round outward.

    `error` is sqrt(mgf_bound/draws) if `complexity` is a Monte Carlo mean.
    """
    size = times(loss.lipschitz, jnp.where(complexity < 0, 0, complexity)) * 2
    confidence = nonzero_product(loss.ceiling, jnp.sqrt(2 * log_inv_delta) / jnp.sqrt(n))
    if error is not None:
        # An unbounded class is set aside, so that the gradients of the other parts stay finite.
        unbounded = (complexity == jnp.inf) | (error == jnp.inf)
        relative = jnp.where(unbounded, 0, error) * (loss.lipschitz / loss.ceiling)
        confidence *= 1 + 2 * (jnp.sqrt(n) * relative) ** 2
        size = jnp.where(unbounded, jnp.inf, size)
    # Each of the three may have underflowed.
    return Parts(empirical + size + confidence + 3 * tiny(size), empirical, size, confidence)


def times(factor: Array | float, size: Array) -> Array:
    """factor·size, or +∞ where the size is, with a finite gradient there too."""
    return jnp.where(size == jnp.inf, jnp.inf, factor * jnp.where(size == jnp.inf, 0, size))

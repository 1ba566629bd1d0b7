"""Bounds for one model, from examples that it has never seen."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.bisection import first_float
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.precision import eps, same_floats, tiny
from jaxbounds._risk import inputs
from jaxbounds._risk.certificate import rate
from jaxbounds._risk.kl import upper_mean

# A double-exponential rule for a decaying integrand on (0, ∞), exact to float64's last digits.
_STEPS = np.arange(-60, 76) / 16
_NODES = np.exp(_STEPS - np.exp(-_STEPS))
_WEIGHTS = _NODES * (1 + np.exp(-_STEPS)) / 16


def holdout_bound(*, mistakes: Numbers, n: Numbers, delta: Numbers = 0.05) -> Array:
    """The error rate's upper limit after `mistakes` errors on n fresh examples (Clopper–Pearson).

    It is the p at which P(Binomial(n, p) ≤ mistakes) = δ, rounded up.

    Examples:
        >>> print(f"{jb.holdout_bound(mistakes=5, n=100):.4f}")
        0.1023
    """
    mistakes, n = inputs.count("mistakes", mistakes), inputs.sample_size(n)
    message = "mistakes must be at most n, got {:.0f} mistakes on {:.0f} examples."
    inputs.require(lambda mistakes, n: mistakes <= n, message, mistakes, n)
    return _clopper_pearson(*same_floats((mistakes, n, inputs.failure_probability(delta))))


def holdout_loss_bound(
    *, mean_loss: Numbers, n: Numbers, ceiling: Numbers = 1.0, delta: Numbers = 0.05
) -> Array:
    """The same for any loss in [0, ceiling]: ceiling·kl⁻¹(mean_loss/ceiling, ln(1/δ)/n).

    Examples:
        >>> print(f"{jb.holdout_loss_bound(mean_loss=0.5, n=100, ceiling=10.0):.3f}")
        1.215
    """
    mean_loss = checks.scalar("mean_loss", mean_loss, checks.NOT_NEGATIVE)
    ceiling = checks.scalar("ceiling", ceiling, checks.POSITIVE)
    message = "mean_loss must be at most ceiling, got {:g} and {:g}. Clip each loss first."
    inputs.require(_under_ceiling, message, mean_loss, ceiling)
    n, delta = inputs.sample_size(n), inputs.failure_probability(delta)
    return _chernoff(*same_floats((mean_loss, n, ceiling, delta)))


def _under_ceiling(mean_loss: Array, ceiling: Array) -> Array:
    # The mean of equal losses can round to just above them.
    return mean_loss <= ceiling * (1 + 1e-5)


@jax.jit
def _chernoff(mean_loss: Array, n: Array, ceiling: Array, delta: Array) -> Array:
    bound = ceiling * upper_mean(mean_loss / ceiling, -jnp.log(delta) / n)
    return safe.nan_unless(_under_ceiling(mean_loss, ceiling), bound)


@jax.jit
def _clopper_pearson(mistakes: Array, n: Array, delta: Array) -> Array:
    # The binomial tail is the mass of Beta(a, b) above p. JAX's `betainc` errs on the unsafe
    # side for large n, so the density is integrated here, over the log odds.
    a, b = mistakes + 1, jnp.maximum(n - mistakes, 1)
    zero = jnp.zeros_like(a)
    log_total = jnp.logaddexp(_log_tail(a, b, zero), _log_tail(b, a, zero))

    def surplus(p: Array) -> Array:
        """Increases with p, and is 0 at the limit. It uses whichever tail is the far one."""
        p = p + lax.stop_gradient(jnp.clip(p, tiny(p), 1 - eps(p) / 2) - p)
        odds = jnp.log(p * ((a + b) / a)) - jnp.log((1 - p) * ((a + b) / b))
        right = odds >= 0
        side = jnp.where(right, jnp.stack([a, b, odds]), jnp.stack([b, a, -odds]))
        log_tail = _log_tail(*side) - log_total
        return jnp.where(right, jnp.log(delta) - log_tail, log_tail - jnp.log1p(-delta))

    limit = lax.custom_root(
        surplus,
        jnp.ones_like(a),
        solve=lambda f, one: first_float(lambda p: f(p) >= 0, one),
        tangent_solve=lambda f, change: change / f(jnp.ones_like(change)),
    )
    bound = rate(jnp.where(mistakes == n, 1, limit), mistakes, n, delta)
    return safe.nan_unless(mistakes <= n, bound)


def _log_tail(a: Array, b: Array, start: Array) -> Array:
    """ln of the mass of Beta(a, b) whose log odds are `start` ≥ 0 or more above the mode's.

    The density is taken as 1 at the mode.
    """
    mean, rest = a / (a + b), b / (a + b)

    def fall(odds: Array) -> Array:
        # (a + b)·ln(rest·exp(−mean·odds) + mean·exp(rest·odds)), without cancellation or overflow.
        near = jnp.minimum(odds, 40)
        excess = rest * _above_tangent(-mean * near) + mean * _above_tangent(rest * near)
        far = rest * odds + jnp.log(mean + rest * jnp.exp(-odds))
        return (a + b) * jnp.where(odds < 40, jnp.log1p(excess), far)

    slope = b * -jnp.expm1(-start) / (1 + b / a * jnp.exp(-start))
    width = lax.stop_gradient(1 / (slope + jnp.sqrt(a * rest)))
    nodes, weights = _NODES.astype(a.dtype), _WEIGHTS.astype(a.dtype)
    return jax.nn.logsumexp(jnp.log(width * weights) - fall(start + width * nodes))


def _above_tangent(x: Array) -> Array:
    """eˣ − 1 − x, to full relative precision also near 0."""
    series = 0.0
    for k in reversed(range(2, 10 if x.dtype == jnp.float32 else 17)):
        series = series * jnp.clip(x, -1, 1) + 1 / math.factorial(k)
    return jnp.where(jnp.abs(x) < 0.5, x * x * series, jnp.expm1(x) - x)

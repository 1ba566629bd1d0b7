"""The VC and margin bounds on an error rate. Each is a scalar, rounded up and at most 1."""

import math

import jax.numpy as jnp
from jax import Array

from jaxbounds._numerics import checks
from jaxbounds._numerics.checks import PROBABILITY, Numbers
from jaxbounds._risk.scalar import check, scalar_bound

_SHARE_OF_ERRORS = check(checks.scalar, PROBABILITY, "Pass the share of training errors.")


@scalar_bound(most=1, error_rate=_SHARE_OF_ERRORS)
def vc_bound(error_rate: Numbers, n: Numbers, dimension: Numbers, delta: Numbers = 0.05) -> Array:
    """error_rate + sqrt((8d·ln(2en/d) + 8·ln(4/δ))/n) for VC dimension d, and 1 where 2n < d.

    Linear classifiers on p features have d = p, counting an intercept as a feature.

    Examples:
        >>> print(f"{jb.vc_bound(0.1, n=100_000, dimension=10):.3f}")
        0.195
    """
    log_union = _log_growth(n, dimension) + math.log(4) - jnp.log(delta)
    return error_rate + jnp.sqrt(8 * log_union / n)


@scalar_bound(most=1)
def realizable_vc_bound(n: Numbers, dimension: Numbers, delta: Numbers = 0.05) -> Array:
    """(2/n)·(d·log₂(2en/d) + log₂(2/δ)) for a model with no training error, and 1 where 2n < d.

    It is due to Blumer et al., and is Lemma 4 in Hanneke, arXiv:1507.00473.

    Examples:
        >>> print(f"{jb.realizable_vc_bound(n=100_000, dimension=10):.4f}")
        0.0033
    """
    bits = (_log_growth(n, dimension) - jnp.log(delta)) / math.log(2) + 1
    return 2 * bits / n


def _log_growth(n: Array, d: Array) -> Array:
    """ln of the most labelings of 2n points. Past d = 2n it stays at 2n, which is vacuous."""
    d = jnp.minimum(d, 2 * n)
    return d * (1 + jnp.log(2 * n / d))


@scalar_bound(most=1)
def soft_margin_bound(
    mean_loss: Numbers, n: Numbers, *, radius: Numbers, row_norm: Numbers, delta: Numbers = 0.05
) -> Array:
    """mean_loss + 2·radius·row_norm/√n + sqrt(ln(1/δ)/2n), for every β with ‖β‖₂ ≤ radius.

    Args:
        mean_loss: The mean hinge loss on the sample. The ramp loss will do, and is smaller.
        n: The number of examples.
        radius: Fixed before seeing the data.
        row_norm: A bound on ‖x‖₂ for the whole distribution, not only for the sample.
        delta: The probability that the bound fails.

    Examples:
        >>> print(f"{jb.soft_margin_bound(0.1, 10_000, radius=5.0, row_norm=1.0):.3f}")
        0.212
    """
    return mean_loss + (radius * row_norm * 2 + jnp.sqrt(-jnp.log(delta) / 2)) / jnp.sqrt(n)


@scalar_bound(
    lambda radius, row_norm: radius * row_norm >= 1 - 1e-5,
    "radius·row_norm must be at least 1, got {:g}·{:g}: no such β has y·βᵀx ≥ 1. "
    "Divide β by its smallest margin first.",
    most=1,
)
def hard_margin_bound(
    n: Numbers, *, radius: Numbers, row_norm: Numbers, learned: bool = True, delta: Numbers = 0.05
) -> Array:
    """4·radius·row_norm/√n + sqrt(ln(1/δ)/2n), for a β with y·βᵀx ≥ 1 on the whole sample.

    Args:
        n: The number of examples.
        radius: ‖β‖₂ of the learned model.
        row_norm: A bound on ‖x‖₂ for the whole distribution, not only for the sample.
        learned: False if `radius` was known beforehand to be at least ‖β‖₂, as the norm of a
            separator of the whole distribution is. Then 2 stands in place of 4.
        delta: The probability that the bound fails.

    Examples:
        >>> print(f"{jb.hard_margin_bound(10_000, radius=5.0, row_norm=1.0):.3f}")
        0.212
    """
    size = (4 if learned else 2) * radius * row_norm
    return (size + jnp.sqrt(-jnp.log(delta) / 2)) / jnp.sqrt(n)

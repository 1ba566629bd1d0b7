"""Covering by volume: count the disjoint balls of radius ε/2 that fit around the class."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._complexity.covering import image
from jaxbounds._complexity.covering.cap import log_cap_fraction
from jaxbounds._numerics import precision, safe
from jaxbounds._numerics.checks import Numbers


def log_cap_covering(
    X: Numbers, F: LinearClass, eps: Numbers, *, mask: Numbers | None = None
) -> Array:
    """An upper bound on ln N(ε) for an ℓ2 ball of radius B cut by a half-space aᵀβ ≤ d.

    N(ε) ≤ α·(2B·X_b/ε + 1)ᵖ, where X_b = ‖X‖_op/√n, η = ε/(2X_b), and α is the cap fraction at
    t = (d/‖a‖ + η)/(B + η). This is Theorem 3.1 of Tulabandhula and Rudin, corrected. It uses
    the half-space of F that cuts deepest, and an ℓ2 ball around any other ball.

    Args:
        X: The sample, of shape (n, p).
        F: A class with a ball among its terms.
        eps: The radius ε in the norm ‖·‖₂/√n: a scalar, or a vector of radii.
        mask: Which rows count.

    Examples:
        >>> F = jb.ball(1.0) & jb.halfspaces([[2.0]], 1.0)
        >>> print(f"{np.exp(jb.log_cap_covering([[1.0]], F, 0.1)):.1f}")
        16.0
    """
    X, F, eps, mask = image.checked_arguments(X, F, eps, mask)
    image.require_ball(F)
    return _log_cap_covering(X, F, eps, mask)


@jax.jit
def _log_cap_covering(X: Array, F: LinearClass, eps: Array, mask: Array | None) -> Array:
    rows, design = image.design_of(X, mask)
    value = cut_ball(F, X.shape[1], image.operator_norm(rows), eps)
    return image.nan_unless_valid(design, F, eps, value)


def cut_ball(F: LinearClass, p: int, stretch: Array, eps: Array) -> Array:
    """The bound of `log_cap_covering`, where `stretch` is X_b."""
    radius = image.round_radius(F, p)
    rounding = 4 * precision.sum_rounding(eps, p)
    whole = p * jnp.log1p(2 * radius * stretch / eps) * (1 + rounding)
    distances = [_nearest_plane(C, d, radius) for C, d in image.implied_halfspaces(F)]
    if not distances:
        return whole
    t = (2 * stretch * image.least(distances, radius) + eps) / (2 * stretch * radius + eps)
    return jnp.maximum(whole + log_cap_fraction(p, t + rounding), 0)


def _nearest_plane(C: Array, d: Array, radius: Array) -> Array:
    """The least d/‖a‖ over the rows, within ±radius."""
    lengths = safe.norm(C, axis=1)
    cuts = (d < radius * lengths) & (lengths > 0)
    distances = jnp.where(cuts, d, radius) / jnp.where(cuts, lengths, 1)
    return jnp.maximum(distances.min(), -radius)


def ellipsoid(width: Array, rank: Array, eps: Array) -> Array:
    """ln N(ε) ≤ rank·ln(1 + 2s/ε), for an ellipsoid whose squared axes add up to `width`².

    s is the root mean square of the axes, so it sees every direction that knowledge shrinks.
    """
    bounded = width != jnp.inf
    value = rank * jnp.log1p(2 * jnp.where(bounded, width, 0) / (jnp.sqrt(rank) * eps))
    return jnp.where(bounded, value, jnp.inf)

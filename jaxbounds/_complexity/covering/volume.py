"""Covering by volume: count the disjoint balls of radius ε/2 that fit around the class."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._complexity.covering import image
from jaxbounds._complexity.covering.cap import log_cap_fraction
from jaxbounds._numerics import safe
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.precision import gram, nonzero_product
from jaxbounds._solvers.factored import factored_matrix
from jaxbounds._verified.outward import round_up
from jaxbounds._verified.predictions import inverse_lengths

# This share of its mean eigenvalue is added to XᵀX. It keeps the metric definite.
_RIDGE = 1e-5


def log_cap_covering(
    X: Numbers, F: LinearClass, eps: Numbers, *, mask: Numbers | None = None
) -> Array:
    """An upper bound on ln N(ε) for an ℓ2 ball of radius B cut by a half-space aᵀβ ≤ d.

    N(ε) ≤ α·(2B·X_b/ε + 1)ᵖ, where X_b = ‖X‖_op/√n, η = ε/(2X_b), and α is the cap fraction at
    t = (d/‖a‖ + η)/(B + η). This is Theorem 3.1 of Tulabandhula and Rudin, corrected. It uses
    the half-space of F that cuts deepest, and an ℓ2 ball around any other ball.

    F needs a ball among its terms. The other arguments are those of `log_covering_number`.

    Examples:
        >>> F = jb.ball(1.0) & jb.halfspaces([[2.0]], 1.0)
        >>> print(f"{np.exp(jb.log_cap_covering([[1.0]], F, 0.1)):.1f}")
        16.0
    """
    return image.log_covering(image.checked_arguments(X, F, eps, mask), by=cut_ball)


def cut_ball(design: image.Design, F: LinearClass, eps: Array) -> Array:
    """The bound of `log_cap_covering`, where `eps` is ε√n."""
    p = len(design.norms)
    radius = image.round_radius(F, p)
    y = 2 * nonzero_product(radius, design.operator_norm) / eps
    if not image.has_halfspaces(F):
        return p * jnp.log1p(y)
    depth = safe.smallest(_planes(F, radius)[1])
    return _cut_volume(p, y, (depth * y + 1) / (y + 1))


def _cut_volume(p: int, y: Array, t: Array) -> Array:
    """ln(α(t)·(1 + y)ᵖ), whose two terms may cancel."""
    whole = round_up(p * jnp.log1p(y), roundings=32)
    return jnp.maximum(whole + log_cap_fraction(p, jnp.where(y == jnp.inf, 1, t)), 0)


def _planes(F: LinearClass, radius: Array) -> tuple[Array, Array]:
    """The half-spaces' unit normals, and their distances d/‖a‖ over the radius from above."""
    C, d = image.halfspaces(F)
    lengths = safe.norm(C, axis=1)
    cuts = (d < radius * lengths) & (radius * lengths > 0) & (radius * lengths < jnp.inf)
    depths = jnp.where(cuts, d, 1) / jnp.where(cuts, radius * lengths, 1)
    depths = round_up(depths, roundings=C.shape[1] + image.PLANE_ROUNDINGS)
    return safe.divide(C, lengths[:, None]), jnp.maximum(depths, -1)


def cut_ellipsoid(design: image.Design, F: LinearClass, eps: Array) -> Array:
    """`cut_ball` with the mean axis for the longest, at the cost of a plane that moves further."""
    rows, p, length = design.rows, len(design.norms), safe.norm(design.norms)
    radius = image.round_radius(F, p)
    normals, depths = _planes(F, radius)
    # The second term exceeds the rounding of the sums, so the metric stays above XᵀX.
    ridge = _RIDGE + rows.size * np.finfo(float).eps
    metric = gram(safe.divide(rows, length)) + ridge / p * jnp.eye(p)
    root_mean = math.sqrt((1 + 2 * ridge) / p)
    # m, how far a step in that metric moves each plane. It is 1 if X is isotropic.
    low, high = inverse_lengths(normals * root_mean, *factored_matrix(metric))
    y = 2 * nonzero_product(radius, length * root_mean) / eps[..., None]
    is_known = (low > 0) & (high < jnp.inf)
    reach = depths * y + jnp.where(is_known, high, 0)
    shift = jnp.where(is_known, jnp.where(reach > 0, low, high), 1)
    t = jnp.where(is_known, reach / (jnp.sqrt(y + 1) * jnp.sqrt(y + shift**2)), 1)
    return _cut_volume(p, y[..., 0], t.min(-1))


def ellipsoid(width: Array, rank: Array, eps: Array) -> Array:
    """ln N(ε) ≤ rank·ln(1 + 2s/ε), for an ellipsoid whose squared axes add up to `width`².

    s is the root mean square of the axes, so it sees every direction that knowledge shrinks.
    """
    bounded = width != jnp.inf
    value = rank * jnp.log1p(jnp.where(bounded, width, 0) / eps * (2 / jnp.sqrt(rank)))
    return jnp.where(bounded, value, jnp.inf)

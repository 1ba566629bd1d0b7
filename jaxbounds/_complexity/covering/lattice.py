"""Covering by averages of K corners of a hull: one for each integer point of an ℓ1 ball."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._complexity.covering import image
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.steps import refusing_derivative

_STEP_FUNCTION = "The lattice count is a step function, and has no slope. Pass smooth=True."
# Past this W/ε the derivatives overflow. Covering by volume is far better there.
_FINEST = 1e50


def log_lattice_covering(
    X: Numbers, F: LinearClass, eps: Numbers, *, smooth: bool = False, mask: Numbers | None = None
) -> Array:
    """An upper bound on ln N(ε) for an ℓq ball of radius B, for any q.

    With w_j = ‖column j‖₂/√n, 1/q + 1/r = 1 and W = B·‖w‖_r, N(ε) is 1 for ε ≥ W. Otherwise it
    is at most Σ_i 2ⁱ·C(p, i)·C(K, i), the number of integer points with ‖k‖₁ ≤ K = ⌈W²/ε²⌉.
    This is Theorem 3.2 of Tulabandhula and Rudin, corrected, without its half-spaces:
    `log_constrained_lattice_covering` adds those.

    F needs a ball among its terms. The other arguments are those of `log_covering_number`.

    Args:
        smooth: The count is a step function, so a derivative raises. If True, return the bound
            K·asinh(p/K) + p·asinh(K/p) above it, at K = W²/ε² + 1.

    Examples:
        >>> X = np.ones((5, 10_000))
        >>> print(f"{jb.log_lattice_covering(X, jb.ball(1.0, q=1), 0.3):.1f}")
        98.9
    """
    arguments = image.checked_arguments(X, F, eps, mask)
    if not smooth:
        arguments = refusing_derivative(arguments, _STEP_FUNCTION)
    return image.log_covering(arguments, by=_of_balls, smooth=bool(smooth))


def _of_balls(design: image.Design, F: LinearClass, eps: Array, smooth: bool) -> Array:
    return hull(design, image.hull_radius(design, F), eps, smooth)


def hull(design: image.Design, radius: Array, eps: Array, smooth: bool) -> Array:
    """The bound of `log_lattice_covering`, where `radius` is W√n and `eps` is ε√n."""
    too_fine, p = radius / _FINEST > eps, design.columns
    steps = jnp.square(jnp.where(too_fine, 0, radius) / eps)
    if smooth:
        value = (steps + 1) * jnp.arcsinh(p / (steps + 1)) + p * jnp.arcsinh((steps + 1) / p)
    else:
        value = _log_count(p, jnp.ceil(steps), len(design.norms))
    return jnp.where(too_fine, jnp.inf, jnp.where(eps >= radius, 0, value))


def _log_count(p: Array, K: Array, terms: int) -> Array:
    """ln Σ_i 2ⁱ·C(p, i)·C(K, i), from the ratios of its terms: `gammaln` cancels at large K."""
    i = jnp.arange(terms, dtype=K.dtype)
    ratios = 2 * jnp.maximum(p - i, 0) / (i + 1) * (jnp.maximum(K[..., None] - i, 0) / (i + 1))
    return jax.nn.softplus(jax.nn.logsumexp(jnp.log(ratios).cumsum(-1), axis=-1))

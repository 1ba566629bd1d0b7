"""The sure bounds that a Monte Carlo interval needs."""

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.ellipsoids import outer_ellipsoids
from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._complexity.lower import lower_root
from jaxbounds._numerics import safe
from jaxbounds._numerics.checks import is_traced
from jaxbounds._numerics.chunks import for_any_element
from jaxbounds._numerics.compilation import entries
from jaxbounds._numerics.trees import chosen
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._solvers.support import boxed, may_need_a_box
from jaxbounds._solvers.trace import TOLERANCES, enclosure, largest_norm
from jaxbounds._verified.outward import round_up


class ClosedForms(NamedTuple):
    """lower ≤ complexity ≤ upper, and a draw's Lipschitz constant in σ: ‖Xβ‖₂/n ≤ lipschitz.

    The square of `upper` also bounds Σ_i sup f(x_i)²/n².
    """

    lower: Array | np.ndarray
    upper: Array
    lipschitz: Array


class Wanted(NamedTuple):
    """Beside draws that are not small, lightly compiled code would take as long as they do."""

    dtype: np.dtype
    gaussian: bool
    with_lower: bool
    is_small: bool


def closed_forms(wanted: Wanted, X: Array, F: LinearClass, mask: Array | None) -> ClosedForms:
    """Constants to `grad`. No class has a complexity below 0."""
    sure = _of_ellipsoids(wanted, X, F, mask)
    # An eager call compiles the general solver only at need.
    if not may_need_a_box(F) or (not is_traced(sure) and np.asarray(sure.upper) < np.inf):
        return sure
    return _boxed_if_infinite(wanted, X, F, mask, sure)


def _size(wanted: Wanted, *arguments: Any) -> float:
    return entries(arguments) if wanted.is_small else math.inf


@functools.partial(wide, static_argnums=0, size=_size)
def _of_ellipsoids(wanted: Wanted, X: Array, F: LinearClass, mask: Array | None) -> ClosedForms:
    X, F = lax.stop_gradient((X, widened(F)))
    X, n = safe.counted_rows(X, mask)[0], len(X) if mask is None else mask.sum()
    image = enclosure(X, outer_ellipsoids(F, X.shape[1]), None, TOLERANCES[wanted.dtype])
    lower = lower_root(X, F, wanted.gaussian) if wanted.with_lower else 0.0
    roots = jnp.stack([-lower, image.root, largest_norm(image)])
    minus_lower, upper, lipschitz = round_up(roots / n, wanted.dtype)
    return ClosedForms(0 - minus_lower, upper, lipschitz)


@functools.partial(wide, static_argnums=0, size=_size)
def _boxed_if_infinite(
    wanted: Wanted, X: Array, F: LinearClass, mask: Array | None, sure: ClosedForms
) -> ClosedForms:
    def with_box() -> ClosedForms:
        G = boxed(lax.stop_gradient(widened(F)), X.shape[1])
        found = _of_ellipsoids(wanted._replace(with_lower=False), X, G, mask)
        return chosen(sure.upper == jnp.inf, found._replace(lower=sure.lower), sure)

    return lax.cond(for_any_element(sure.upper == jnp.inf), with_box, lambda: sure)

"""Simple sets around the image {Xβ : β in F}, which gets covered by ℓ2 balls of radius ε√n.

Every bound grows with a size over ε√n. So `Design.length` rounds that one number down, by more
than the rounding of any size, and the sizes are plain float64.
"""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._classes.linear_class import LinearClass, checked_sample, is_valid, unnamed
from jaxbounds._numerics import checks, linalg, safe
from jaxbounds._numerics.checks import POSITIVE, Numbers
from jaxbounds._numerics.envelope import optimal_value
from jaxbounds._numerics.formula import formula
from jaxbounds._numerics.precision import dot, gram, nonzero_product
from jaxbounds._verified.ellipsoid import Image, largest_norm
from jaxbounds._verified.outward import round_down, round_up
from jaxbounds._verified.predictions import underflow

# Of d/a for a half-space, whose two numbers may have been rounded on their way in.
PLANE_ROUNDINGS = 128


@dataclass(frozen=True)
class Design:
    """X with zeros in its masked rows, the norms w of its columns, n, and the result's type."""

    rows: Array
    norms: Array
    n: Array
    dtype: np.dtype

    @functools.cached_property
    def operator_norm(self) -> Array:
        return operator_norm(self.rows)

    @property
    def columns(self) -> Array:
        """How many columns are not zero, and at least 1."""
        return jnp.maximum((self.norms > 0).sum(), 1).astype(self.n.dtype)

    @property
    def roundings(self) -> Array:
        """Of a size: the sums over rows and columns, and a few short formulas."""
        return self.n + 2 * len(self.norms) + 256

    def length(self, eps: Array) -> Array:
        """ε√n, from below."""
        length = jnp.minimum(eps * jnp.sqrt(self.n), np.finfo(float).max)
        return round_down(length, roundings=self.roundings)

    def is_usable(self, F: LinearClass) -> Array:
        return safe.all_finite(self.norms) & (self.n > 0) & is_valid(F)


def checked_arguments(
    X: Numbers, F: LinearClass, eps: Numbers, mask: Numbers | None, needs_ball: bool = True
) -> tuple[Array, LinearClass, Array, Array | None]:
    """The checked arguments of every covering bound."""
    eps = checks.constant("eps", eps, POSITIVE, (0, 1))
    X, F, mask = checked_sample(X, F, mask)
    if needs_ball and not balls(F):
        raise ValueError(
            f"F needs a ball for this theorem, got {' & '.join(term.name for term in F.terms)}. "
            "Add `& jb.ball(radius)`, or use log_covering_number, which takes any class."
        )
    return X, unnamed(F), eps, mask


def design_of(X: Array, mask: Array | None, dtype: np.dtype) -> Design:
    rows, n = safe.counted_rows(X, mask)
    return Design(rows, safe.norm(rows, axis=0) + underflow(rows, 0), n, dtype)


@formula
def log_covering(dtype: Any, arguments: tuple, by: Callable[..., Array], **options: Any) -> Array:
    """`by(design, F, ε√n)` for `checked_arguments`, rounded up. It is NaN for bad input."""
    X, F, eps, mask = arguments
    design = design_of(X, mask, dtype)
    value = round_up(by(design, F, design.length(eps), **options), dtype, 32 * X.shape[1] + 64)
    return safe.nan_unless(design.is_usable(F) & (eps > 0), value)


def least(values: Iterable[Array], like: Array) -> Array:
    """The smallest of the values, and +∞ if there are none."""
    return functools.reduce(jnp.minimum, values, jnp.full(like.shape, jnp.inf, like.dtype))


def balls(F: LinearClass) -> list[tuple[Array, float]]:
    """The radius and the exponent of each."""
    return [(term.constant, term.q) for term in F.terms if term.is_ball]


def hull_radius(design: Design, F: LinearClass, largest_exponent: float = math.inf) -> Array:
    """W = B·‖w‖_r for the best ball: the image lies in the hull of 2p points of length W.

    With r capped at 2, W² is the sum of the squared axes of an ellipsoid around the image.
    """
    exponents = ((B, min(safe.dual_exponent(q), largest_exponent)) for B, q in balls(F))
    return least((nonzero_product(B, safe.norm(design.norms, r)) for B, r in exponents), design.n)


def box_radius(design: Design, F: LinearClass) -> Array:
    """W in both senses, about the centre of the box that half-spaces along the axes leave."""
    if not has_halfspaces(F):
        return least([], design.n)
    C, d = halfspaces(F)
    usable = (C != 0) & ((C != 0).sum(1) == 1)[:, None] & (d < jnp.inf)[:, None]
    ends = jnp.where(usable, d[:, None], 0) / jnp.where(usable, jnp.abs(C), 1)
    ends = round_up(ends, roundings=PLANE_ROUNDINGS) + np.finfo(float).tiny

    def nearest(facing: Array) -> Array:
        return jax.vmap(safe.smallest, 1)(jnp.where(usable & facing, ends, jnp.inf))

    sides = nearest(C > 0) + nearest(C < 0)
    closed = safe.all_finite(sides)
    widths = nonzero_product(jnp.where(closed, jnp.maximum(sides, 0), 0), design.norms / 2)
    return jnp.where(closed, widths.sum(), jnp.inf)


def round_radius(F: LinearClass, p: int) -> Array:
    """The radius of the least ℓ2 ball around one of F's balls."""
    radii = [B * p ** max(0.5 - 1 / q, 0) for B, q in balls(F)]
    return least(radii, radii[0])


def operator_norm(rows: Array) -> Array:
    """At least the largest singular value, from float64."""
    tall = rows if rows.shape[0] >= rows.shape[1] else rows.T

    def length(tall: Array, direction: Array) -> Array:
        return safe.norm(dot(tall, direction))

    def solve(tall: Array) -> tuple[Array, Array]:
        moment = gram(tall)
        norm = largest_norm(Image(safe.norm(tall) + underflow(tall), moment, jnp.zeros(())))
        return norm, linalg.eigh(moment)[1][:, -1]

    # The Gram matrix errs by n roundings of its trace, which is at most p times its norm.
    return round_up(optimal_value(solve, length, tall)[0], roundings=rows.size + 16)


def has_halfspaces(F: LinearClass) -> bool:
    return any(term.halfspaces() for term in F.terms)


def halfspaces(F: LinearClass) -> tuple[Array, Array]:
    """C and d with Cβ ≤ d on all of F, from half-spaces, cones and two-sided rows."""
    pairs = [(C, jnp.broadcast_to(d, len(C))) for term in F.terms for C, d in term.halfspaces()]
    return jnp.concatenate([C for C, _ in pairs]), jnp.concatenate([d for _, d in pairs])

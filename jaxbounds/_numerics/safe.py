"""Operations whose values and gradients stay meaningful at singular or bad input."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._numerics.precision import Tree, is_float


@jax.jit
def sqrt(x: Array) -> Array:
    """The root of max(x, 0), with gradient 0 at 0. NaN stays NaN."""
    flat = x <= 0
    return jnp.where(flat, 0, jnp.sqrt(jnp.where(flat, 1, x)))


@jax.custom_jvp
def steep_sqrt(x: Array) -> Array:
    """The same root for a constant. Its slope at 0 is +∞, given as a float that large."""
    return sqrt(x)


@steep_sqrt.defjvp
def _steep_slope(primals: Any, tangents: Any) -> tuple[Array, Array]:
    root = steep_sqrt(*primals)
    return root, tangents[0] / (2 * jnp.where(root == 0, least_root(root), root))


def least_root(like: Array) -> float:
    """The root at which `steep_sqrt` takes its slope at 0."""
    return float(jnp.finfo(like.dtype).tiny) ** 0.25


@jax.jit
def divide(a: Array | float, b: Array, otherwise: Array | float = 0.0) -> Array:
    """a / b, and `otherwise` where b is 0."""
    zero = b == 0
    return jnp.where(zero, otherwise, a / jnp.where(zero, 1, b))


def largest(x: Array) -> Array:
    """The largest entry, or NaN.

    The gradient of `max` looks for entries equal to it. XLA may compute them twice with unlike
    rounding, and then none is, which gives NaN.
    """
    return x.ravel()[x.argmax()]


def smallest(x: Array) -> Array:
    """As `largest`."""
    return -largest(-x)


def usable_unit(size: Array) -> Array:
    """`size` as a divisor, or 1 where it cannot be one.

    XLA multiplies by a reciprocal, which is flushed to 0 near the top of the range. Squares of
    such numbers then overflow to +∞, which is the safe side.
    """
    return jnp.where((size == 0) | (size > 1e-5 / jnp.finfo(size.dtype).tiny), 1, size)


@functools.partial(jax.jit, static_argnames=("q", "axis"))
def norm(x: Array, q: float = 2.0, axis: int | None = None) -> Array:
    """The ℓq norm of the entries, scaled so that squares stay in range, with gradient 0 at 0."""
    size = jnp.abs(x)
    if q == 1:
        return size.sum(axis)
    if q == math.inf:
        return size.max(axis, initial=0)
    unit = usable_unit(jax.lax.stop_gradient(size.max(axis, keepdims=True, initial=0)))
    if q == 2:
        return sqrt(jnp.square(x / unit).sum(axis)) * unit.squeeze(axis)
    # The largest ratio may round to just below 1, and a higher power of that would vanish.
    q = min(q, 4 / float(jnp.finfo(size.dtype).eps))
    total = ((size / unit) ** q).sum(axis)
    root = jnp.where(total == 0, 1, total) ** (1 / q)
    return jnp.where(total == 0, 0, root) * unit.squeeze(axis)


def dual_exponent(q: float) -> float:
    """r with 1/q + 1/r = 1."""
    return math.inf if q == 1 else 1.0 if q == math.inf else q / (q - 1)


def all_finite(*trees: Any) -> Array:
    """Whether every entry of every leaf is finite."""
    # ∞ − ∞ is NaN. A sum of floats is several times faster on a CPU than one of flags.
    leaves = [leaf for leaf in jax.tree.leaves(jax.lax.stop_gradient(trees)) if is_float(leaf)]
    flags = (jnp.isfinite(jnp.sum(leaf - leaf)) for leaf in leaves)
    return functools.reduce(jnp.logical_and, flags, jnp.asarray(True))


def nan_unless(valid: Array, tree: Tree) -> Tree:
    """Where not `valid`, floats and their gradients become NaN, and flags False.

    It multiplies: `where` would hand the bad element a gradient of 0.
    """

    def spoil(leaf: Array) -> Array:
        if leaf.dtype == bool:
            return leaf & valid
        # A product would flush a subnormal number.
        return jnp.where(valid, leaf, leaf * jnp.where(valid, 1.0, jnp.nan))

    return jax.tree.map(spoil, tree)


def counted_rows(X: Array, mask: Array | None) -> tuple[Array, Array]:
    """X with zeros in the rows that are masked out, and the number of the others."""
    if mask is None:
        return X, jnp.asarray(X.shape[0], X.dtype)
    keep = mask.reshape(-1, *(1,) * (X.ndim - 1))
    return jnp.where(keep, X, 0), mask.sum().astype(X.dtype)

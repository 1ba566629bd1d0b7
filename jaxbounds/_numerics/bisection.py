"""Bisection over the floats themselves, which ends on two neighbours at any scale."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax


def first_float(holds: Callable[[Array], Array], high: Array) -> Array:
    """The least float in (0, high] at which a monotone test holds, or `high`. Entry by entry."""
    bits = 8 * high.dtype.itemsize

    def as_float(index: Array) -> Array:
        return lax.bitcast_convert_type(index, high.dtype)

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        below, above = ends
        middle = above - ((above - below) >> 1)
        passed = holds(as_float(middle))
        return jnp.where(passed, below, middle), jnp.where(passed, middle, above)

    # Floats that are not negative have the order of their bit patterns.
    top = lax.bitcast_convert_type(high, jnp.dtype(f"int{bits}"))
    return as_float(lax.fori_loop(0, bits - 1, halve, (jnp.zeros_like(top), top))[1])

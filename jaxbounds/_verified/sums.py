"""What rounding does to the sums σᵀX, and rows whose sums float32 takes without any.

X need not be widened. No function holds all of it in float64.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._numerics.chunks import fold_blocks, map_in_chunks, sum_in_chunks
from jaxbounds._numerics.precision import dot
from jaxbounds._numerics.wide import widened
from jaxbounds._verified.inequalities import product_rounding
from jaxbounds._verified.outward import UNDERFLOW, norm_up

# The rows that are summed in float32. Those sums are added as integers.
BLOCK_ROWS = 2048
# Every partial sum stays an integer of float32, also where a TPU splits each entry in three.
BLOCK_LIMIT, TOTAL_LIMIT = 0.98 * 2**24, 2.0**31 - 1


def sums_error(X: Array, largest: float) -> Array:
    """At least the error of each entry of σᵀX in float64, where |σ_i| ≤ largest."""
    sizes = sum_in_chunks(lambda rows: jnp.abs(widened(rows)).sum(0), X, X.shape[1])
    return largest * product_rounding(2 * len(X)) * jnp.where(sizes == 0, 0, sizes + UNDERFLOW)


def image(X: Array, T: Array) -> Array:
    """XT. The barrier keeps the compiler from regrouping it with the next product."""
    return lax.optimization_barrier(dot(widened(X), T))


def image_error(X: Array, T: Array) -> Array:
    """At least the length of the error of each row of `image`."""
    extents = norm_up(T)
    sizes = map_in_chunks(lambda rows: dot(jnp.abs(widened(rows)) + UNDERFLOW, extents), X, len(T))
    return product_rounding(len(T)) * sizes + UNDERFLOW


def off_grid(X: Array, T: Array, K: Array, step: Array) -> Array:
    """At least ‖XT − K·step‖_F, or +∞ unless the signed sums of the integers K are exact."""

    def of_block(block: tuple[Array, Array]) -> tuple[None, tuple[Array, Array]]:
        Y, integers = image(block[0], T), block[1].astype(float)
        distance = norm_up(Y - integers * step, None) + product_rounding(0) * norm_up(Y, None)
        return None, (distance, jnp.abs(integers).sum(0))

    _, (distances, sizes) = fold_blocks(of_block, (X, K), BLOCK_ROWS)
    is_exact = (sizes.max() <= BLOCK_LIMIT) & (sizes.sum(0).max() <= TOTAL_LIMIT)
    distance = (norm_up(distances) + norm_up(image_error(X, T))) * (1 + product_rounding(0))
    return jnp.where(is_exact, distance, jnp.inf)

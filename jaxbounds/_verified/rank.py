"""The exact rank of a matrix of floats, by Gaussian elimination modulo primes."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Below 2²⁶, so that float64 holds the difference of two products of residues exactly.
_PRIMES = 67_108_859, 66_108_853, 65_108_833


def has_rank_at_most(sides: Array, rank: Array) -> Array:
    """Of sides[0] − sides[1]. It errs only if all primes divide all minors of the next order."""
    primes = np.array(_PRIMES, float)[:, None]
    shape, bits = sides.shape[1:], lax.bitcast_convert_type(sides, np.int64).ravel()
    exponents, fractions = bits >> 52 & 2047, bits & 2**52 - 1
    mantissas = jnp.where(exponents > 0, fractions + 2**52, 2 * fractions)
    powers = np.array([[pow(2, e, prime) for e in range(2048)] for prime in _PRIMES], float)

    def reduced(whole: Array) -> Array:
        return whole - primes * jnp.round(whole / primes)

    def eliminate(_: Array, R: Array) -> Array:
        position, rows = jnp.abs(R).argmax(1)[:, None, None], R.reshape(-1, *shape)
        row = jnp.take_along_axis(rows, position // shape[1], 1)
        column = jnp.take_along_axis(rows, position % shape[1], 2)
        pivot = jnp.take_along_axis(row, position % shape[1], 2)
        return reduced((pivot * rows - column * row).reshape(R.shape))

    residues = jnp.where(bits < 0, -1, 1) * (mantissas % primes.astype(int))
    residues = reduced(residues.astype(float) * jnp.asarray(powers)[:, exponents])
    rest = lax.fori_loop(0, rank, eliminate, reduced(jnp.subtract(*jnp.split(residues, 2, 1))))
    return (rest == 0).all() & jnp.isfinite(sides).all()

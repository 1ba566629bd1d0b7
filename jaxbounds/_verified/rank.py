"""The exact rank of a matrix of floats, by Gaussian elimination modulo primes."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Below 2²⁶, so that float64 holds the difference of two products of residues exactly.
_PRIMES = 67_108_859, 66_108_853, 65_108_833


def has_rank_at_most(M: Array, rank: Array) -> Array:
    """It errs only if all minors of the next order are multiples of all the primes."""
    primes = np.array(_PRIMES, float)[:, None]
    bits = lax.bitcast_convert_type(M, np.int64).ravel()
    exponents, fractions = bits >> 52 & 2047, bits & 2**52 - 1
    mantissas = jnp.where(exponents > 0, fractions + 2**52, 2 * fractions)
    powers = np.array([[pow(2, e, prime) for e in range(2048)] for prime in _PRIMES], float)

    def reduced(whole: Array) -> Array:
        return whole - primes * jnp.round(whole / primes)

    def eliminate(_: Array, R: Array) -> Array:
        position, rows = jnp.abs(R).argmax(1)[:, None, None], R.reshape(-1, *M.shape)
        row = jnp.take_along_axis(rows, position // M.shape[1], 1)
        column = jnp.take_along_axis(rows, position % M.shape[1], 2)
        pivot = jnp.take_along_axis(row, position % M.shape[1], 2)
        return reduced((pivot * rows - column * row).reshape(R.shape))

    residues = jnp.where(bits < 0, -1, 1) * (mantissas % primes.astype(int))
    residues = reduced(residues.astype(float) * jnp.asarray(powers)[:, exponents])
    return (lax.fori_loop(0, rank, eliminate, residues) == 0).all() & jnp.isfinite(M).all()

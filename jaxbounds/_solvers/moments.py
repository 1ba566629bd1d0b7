"""What the trace bound needs from a sample, without a temporary of the sample's size."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._numerics import safe
from jaxbounds._numerics.chunks import for_any_element, sum_in_chunks
from jaxbounds._numerics.precision import dot, eps, gram, gram_rounding, tiny

# The Gram matrix of the raw rows serves if it costs at most this many roundings.
_TOLERATED_ROUNDINGS = 1000


def column_lengths(rows: Array) -> Array:
    """The ℓ2 norm of each column. It is NaN if the column is not finite."""
    largest = jnp.maximum(rows.max(0), -rows.min(0))
    unit = safe.usable_unit(largest)
    squares = sum_in_chunks(lambda part: jnp.square(part / unit).sum(0), rows, rows.shape[1])
    return safe.nan_unless(jnp.isfinite(largest), unit * jnp.sqrt(squares))


def second_moment(rows: Array, columns: Array, *bases: Array) -> tuple[Array, Array]:
    """(‖Y‖_F, YᵀY/‖Y‖_F²) for Y = rows·bases[0]·bases[1]…, given `column_lengths(rows)`."""
    first = columns[:, None] * bases[0]
    unit = safe.norm(first)
    factors, scale = (safe.divide(first, unit), *bases[1:]), safe.divide(1.0, columns)

    def of_chunk(part: Array) -> Array:
        return gram(functools.reduce(dot, factors, part * scale))

    C = sum_in_chunks(of_chunk, rows, rows.shape[1])
    return unit * jnp.sqrt(jnp.trace(C)), safe.divide(C, jnp.trace(C))


def lengths_in_basis(rows: Array, basis: Array) -> Array:
    """The column lengths of `rows`, and from above those of rows·basis, as (2, p).

    One pass over the rows gives both, through their Gram matrix. Where that has cancelled or
    left the range of the floats, the product itself is taken.
    """
    C = sum_in_chunks(gram, rows, rows.shape[1])
    diagonal = jnp.diag(C)
    squares = (basis * dot(C, basis)).sum(0)
    error = gram_rounding(rows, *rows.shape) * dot(diagonal, basis * basis)
    # A column that underflowed has at most this square, and one of zeros looks the same.
    error += tiny(rows) * len(rows) * (1 + jnp.square(basis).sum(0))
    # A direction that the sample does not see is harmless while its error is below rounding.
    allowed = _TOLERATED_ROUNDINGS * eps(rows) * squares + eps(rows) ** 2 * squares.sum()
    accurate = (error <= allowed).all() & jnp.isfinite(squares.sum())

    quick = jnp.sqrt(jnp.stack([diagonal, squares + error]))

    def from_the_product() -> Array:
        columns = column_lengths(rows)
        length, C = second_moment(rows, columns, basis)
        # Elements that did not need this keep their result, whatever shares their batch.
        return jnp.where(accurate, quick, jnp.stack([columns, length * jnp.sqrt(jnp.diag(C))]))

    return lax.cond(for_any_element(~accurate), from_the_product, lambda: quick)

"""Random sums Xᵀσ, in bounded memory.

Entry i of draw t depends on the key, t, i and the number of draws alone: not on the type of
float, the device, or rows of padding after the sample.
"""

import functools
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics import safe
from jaxbounds._numerics.chunks import chunk_size
from jaxbounds._numerics.compilation import compiled
from jaxbounds._numerics.kinds import register_kind
from jaxbounds._numerics.precision import dot
from jaxbounds._numerics.trees import STATIC
from jaxbounds._numerics.wide import widened
from jaxbounds._solvers.problem import Directions
from jaxbounds._verified.sums import BLOCK_ROWS, sums_error

Kind = Literal["rademacher", "gaussian"]

# One tile of σ has its own key. Changing these sizes changes every user's draws.
_TILE_DRAWS, _TILE_ROWS = 512, BLOCK_ROWS
# No |σ_i| is larger. A normal number is drawn from the 2²³ quantiles of float32.
_LARGEST = {"rademacher": 1.0, "gaussian": 6.0}


@register_kind
@dataclass(frozen=True, eq=False)
class Draws(Directions):
    """v = Xᵀσ/n over the rows of the mask, which `are_first` if they need no sorting.

    The key is held as its words, which pass to a host as any array does.
    """

    words: Array
    mask: Array | None
    impl: Any = field(metadata=STATIC)
    are_first: bool = field(metadata=STATIC)
    draws: int = field(metadata=STATIC)
    kind: Kind = field(metadata=STATIC)

    def counted(self, X: Array) -> tuple[Array, Array | int]:
        rows, _ = (safe.counted_rows if self.are_first else counted_rows_first)(X, self.mask)
        return rows, len(X) if self.mask is None else self.mask.sum()

    def of(self, X: Array, dtype: Any = np.float64) -> Array:
        key = jax.random.wrap_key_data(self.words, impl=self.impl)
        return signed_sums.__wrapped__(key, X, self.draws, self.kind, dtype)  # pyright: ignore

    def error(self, X: Array) -> Array:
        return sums_error(X, _LARGEST[self.kind])

    def magnitude(self, sizes: Array) -> Array:
        return _LARGEST[self.kind] * sizes.sum()

    def count(self, X: Array) -> int:
        return self.draws

    def size(self, X: Array) -> int:
        return _sums_size(X, self.draws)

    @property
    def is_exact_on_grid(self) -> bool:
        return self.kind == "rademacher"


def _sums_size(X: Array, draws: int) -> int:
    """The work of `signed_sums`, in entries. It passes over a sign far less often than most."""
    return X.size + draws * len(X) // 2


def ignores_padding(key: Array) -> bool:
    """Whether the key's draws stay as they are when rows follow. JAX's default keys' do."""
    row_by_row = jax.config.values["jax_threefry_partitionable"]
    return row_by_row and jax.random.key_impl(key) == "threefry2x32"


@functools.partial(compiled, static_argnums=(2, 3, 4), size=lambda _, X, n, *__: _sums_size(X, n))
def signed_sums(key: Array, X: Array, draws: int, kind: Kind, dtype: Any = None) -> Array:
    """σᵀX for `draws` vectors σ of signs or of standard normals, (draws, p), in X's type or this.

    Integers are multiplied in float32, and their blocks of rows are added as integers.
    """
    dtype = dtype or X.dtype
    product_type = jnp.float32 if dtype == jnp.int32 else dtype
    tiles, kept, width = _tiling(draws)
    whole = len(X) // _TILE_ROWS
    # An accelerator takes many tiles at once. Other kinds of key draw differently under `vmap`.
    room = chunk_size(_TILE_DRAWS * (_TILE_ROWS + X.shape[1]), 1) if ignores_padding(key) else 1
    group = max(k for k in range(1, max(room // tiles, 1) + 1) if whole % k == 0)
    blocks = X[: whole * _TILE_ROWS].reshape(whole // group, group * _TILE_ROWS, X.shape[1])
    indices, last = (
        jnp.arange(whole, dtype=jnp.uint32).reshape(-1, group),
        X[whole * _TILE_ROWS :].T,
    )

    # The backward pass draws σ again rather than keep it. A host can keep a key's words only.
    @jax.checkpoint
    def product(words: Array, index: Array | int, columns: Array) -> Array:
        own = jax.random.wrap_key_data(words, impl=jax.random.key_impl(key))
        sigma = _tile(jax.random.fold_in(own, index), columns.shape[1], width, kind)
        columns = widened(columns) if dtype == np.float64 else columns
        # Without barriers XLA folds the transposes into the product, at half the speed on a CPU.
        factors = lax.optimization_barrier(
            (columns.astype(product_type), sigma.astype(product_type))
        )
        return lax.optimization_barrier(dot(*factors)).astype(dtype)

    def over_rows(tile: Array) -> Array:
        of_rows = functools.partial(product, jax.random.key_data(jax.random.fold_in(key, tile)))

        def add(total: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
            index, rows = block
            if group == 1:
                return total + of_rows(index[0], rows.T), None
            columns = rows.reshape(group, _TILE_ROWS, -1).mT
            return total + jax.vmap(of_rows)(index, columns).sum(0, dtype), None

        total = of_rows(whole, last)
        return (lax.scan(add, total, (indices, blocks))[0] if whole else total).T[:kept]

    at_once = min(room, tiles) if room > 1 else None
    sums = lax.map(over_rows, jnp.arange(tiles, dtype=jnp.uint32), batch_size=at_once)
    return sums.reshape(-1, X.shape[1])[:draws]


def signs_of_draw(key: Array, draw: Array, draws: int, rows: int) -> Array:
    """The signs σ of one of the draws of `signed_sums`, (rows,)."""
    _, kept, width = _tiling(draws)
    key, (whole, rest) = jax.random.fold_in(key, draw // kept), divmod(rows, _TILE_ROWS)

    def of_block(index: Array | int, size: int = _TILE_ROWS) -> Array:
        return _tile(jax.random.fold_in(key, index), size, width, "rademacher")[:, draw % kept]

    blocks = lax.map(of_block, jnp.arange(whole, dtype=jnp.uint32))
    return jnp.concatenate([blocks.ravel(), of_block(whole, rest)])


def _tiling(draws: int) -> tuple[int, int, int]:
    """The number of tiles, the draws that each gives, and those rounded up to whole words."""
    tiles = -(-draws // _TILE_DRAWS)
    kept = -(-draws // tiles)
    return tiles, kept, 32 * -(-kept // 32)


def _tile(key: Array, rows: int, width: int, kind: Kind) -> Array:
    if kind == "gaussian":
        return jax.random.normal(key, (rows, width), jnp.float32)
    words = lax.optimization_barrier(jax.random.bits(key, (rows, width // 32, 1), jnp.uint32))
    bits = ((words >> jnp.arange(32, dtype=jnp.uint32)) & 1).astype(jnp.int32)
    # Under `grad`, `where` would keep its two constants as arrays of the tile's size.
    return 1 - 2 * bits.astype(jnp.float32).reshape(rows, width)


def counted_rows_first(X: Array, mask: Array | None) -> tuple[Array, Array]:
    """The rows that count, then zeros, and their number. The draws then equal those of X[mask]."""
    X, n = safe.counted_rows(X, mask)
    return X if mask is None else X[jnp.argsort(~mask, stable=True)], n

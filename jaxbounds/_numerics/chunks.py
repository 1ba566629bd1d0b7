"""Work on many rows in bounded memory."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

Tree = TypeVar("Tree")

# On a CPU a chunk should fit the cache.
_CPU_ENTRIES = 2**16


@functools.cache
def chunk_entries() -> int:
    """How many floats one temporary array may hold on the default device."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    if jax.default_backend() == "cpu" or not memory:
        return _CPU_ENTRIES
    return max(_CPU_ENTRIES, memory // 1024)


def map_in_chunks(function: Callable[[Array], Tree], rows: Array, width: int) -> Tree:
    """`function(rows)`, for a function that treats rows apart and needs `width` floats for each."""
    chunks = _split(rows, width)
    if chunks is None:
        return function(rows)
    results = lax.map(function, chunks)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[: len(rows)], results)


def sum_in_chunks(function: Callable[[Array], Array], rows: Array, width: int) -> Array:
    """`function(rows)`, for a sum over rows to which a row of zeros adds nothing."""
    chunks = _split(rows, width)
    return function(rows) if chunks is None else lax.map(function, chunks).sum(0)


def _split(rows: Array, width: int) -> Array | None:
    count = -(-len(rows) // max(chunk_entries() // width, 64))
    if count <= 1:
        return None
    size = -(-len(rows) // count)
    return jnp.pad(rows, ((0, count * size - len(rows)), (0, 0))).reshape(count, size, -1)

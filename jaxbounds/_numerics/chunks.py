"""Work on many rows in bounded memory. Every size comes from `chunk_entries`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxbounds._numerics.device import accelerator_memory
from jaxbounds._numerics.trees import chosen

Carry = TypeVar("Carry")
Rows = TypeVar("Rows")  # A pytree of arrays of one length.
Tree = TypeVar("Tree")

# On a CPU a chunk should fit the cache.
_CPU_ENTRIES = 2**16
# Elsewhere it takes this share of the memory, which leaves room for many, and for a user's batch.
_BYTES_PER_ENTRY = 1024


def chunk_entries() -> int:
    """How many floats one temporary array may hold, on the device that work now goes to."""
    return max(_CPU_ENTRIES, accelerator_memory() // _BYTES_PER_ENTRY)


def chunk_size(width: int, least: int = 64) -> int:
    """How many items to take at once, if each needs `width` floats."""
    return max(chunk_entries() // max(width, 1), least)


def map_in_chunks(
    function: Callable[[Rows], Tree], rows: Rows, width: int, least: int = 64
) -> Tree:
    """`function(rows)`, for a function that treats rows apart and needs `width` floats for each."""
    most = chunk_size(width, least)
    if len(jax.tree.leaves(rows)[0]) <= most:
        return function(rows)
    return scan_in_chunks(lambda _, chunk: (None, function(chunk)), None, rows, most)


def scan_in_chunks(
    function: Callable[[Carry, Rows], tuple[Carry, Tree]], carry: Carry, rows: Rows, most: int
) -> Tree:
    """The results for every row of a scan over chunks of at most `most` rows, padded with zeros."""
    total = len(jax.tree.leaves(rows)[0])
    count, size = _equal_chunks(total, most)

    def split(leaf: Array) -> Array:
        padding = [(0, count * size - total)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding).reshape(count, size, *leaf.shape[1:])

    _, results = lax.scan(function, carry, jax.tree.map(split, rows))
    return jax.tree.map(lambda leaf: leaf.reshape(count * size, *leaf.shape[2:])[:total], results)


def sum_in_chunks(
    function: Callable[[Rows], Tree], rows: Rows, width: int, least: int = 512
) -> Tree:
    """`function(rows)`, for a sum over rows to which a row of zeros adds nothing."""
    _, size = _equal_chunks(len(jax.tree.leaves(rows)[0]), chunk_size(width, least))
    return fold_blocks(lambda chunk: (function(chunk), None), rows, size)[0]


def fold_blocks(
    function: Callable[[Rows], tuple[Carry, Tree]], rows: Rows, size: int
) -> tuple[Carry, Tree]:
    """Over blocks of `size` rows: the sum of the first results, and the stack of the second.

    Rows of zeros come before those of a short last block.
    """
    total = len(jax.tree.leaves(rows)[0])
    if total <= size:
        summed, kept = function(rows)
        return summed, jax.tree.map(lambda leaf: leaf[None], kept)

    @jax.jit
    def of_block(rows: Rows, start: Array) -> tuple[Carry, Tree]:
        # The last block is moved back to fit, so that the rows need no padded copy.
        begin = jnp.minimum(start, total - size)
        unseen = begin + jnp.arange(size, dtype=start.dtype) >= start
        block = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, begin, size), rows)
        return function(chosen(unseen, block, optax.tree.zeros_like(block)))

    def add(sums: Any, start: Array) -> tuple[Any, Tree]:
        summed, kept = of_block(rows, start)
        return optax.tree.add(sums, summed), kept

    starts = jnp.arange(0, total, size, dtype=jnp.int32)
    zeros = optax.tree.zeros_like(jax.eval_shape(of_block, rows, starts[0])[0])
    return lax.scan(add, zeros, starts)


def vmap_in_chunks(
    function: Callable[..., Tree], arguments: tuple, batched: tuple, size: int, width: int
) -> Tree:
    """`vmap` over the leaves that `batched` flags. Chunks keep its temporaries in the cache."""
    mapped = jax.vmap(function, jax.tree.map(lambda flag: 0 if flag else None, batched))
    count, length = _equal_chunks(size, chunk_size(width, least=4))
    if count == 1:
        return mapped(*arguments)

    def of_chunk(start: Array) -> Tree:
        def part(leaf: Array, flag: bool) -> Array:
            return lax.dynamic_slice_in_dim(leaf, start, length) if flag else leaf

        return mapped(*jax.tree.map(part, arguments, batched))

    def joined(chunks: Array) -> Array:
        # The last chunk was moved back to fit.
        flat = chunks.reshape(-1, *chunks.shape[2:])
        return jnp.concatenate([flat[: size - length], flat[-length:]]) if size % length else flat

    starts = jnp.minimum(length * jnp.arange(count, dtype=jnp.int32), size - length)
    return jax.tree.map(joined, lax.map(of_chunk, starts))


def chunked_under_vmap(
    function: Callable[..., Tree], width: int, specialized: Callable[..., Any] | None = None
) -> Callable[..., Tree]:
    """`function`, which needs `width` floats, such that `vmap` of it is `vmap_in_chunks`.

    If only its first argument is batched, `specialized` makes a function of that from the others.
    """
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def of_a_batch(size: int, batched: list[Any], *arguments: Any) -> tuple[Tree, Any]:
        if specialized and not any(jax.tree.leaves(batched[1:])):
            result = vmap_in_chunks(
                specialized(*arguments[1:]), arguments[:1], (True,), size, width
            )
        else:
            result = vmap_in_chunks(function, arguments, tuple(batched), size, width)
        return result, jax.tree.map(lambda _: True, result)

    return wrapped


def _equal_chunks(rows: int, most: int) -> tuple[int, int]:
    """Their number and size. A few more chunks are worth it if they need no padded copy."""
    fewest = max(-(-rows // most), 1)
    count = next((k for k in range(fewest, fewest + fewest // 4 + 1) if rows % k == 0), fewest)
    return count, -(-rows // count)


@jax.custom_batching.custom_vmap
def for_any_element(flag: Array) -> Array:
    """Under `vmap`, whether the flag holds anywhere in the batch.

    `cond` on a batched flag runs both branches. On this one it still skips the rare branch.
    """
    return flag


@for_any_element.def_vmap
def _any_in_batch(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return for_any_element(flag.any()), False

"""64-bit arrays as pairs of 32-bit words, in which they pass where x64 is off."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.core import Tracer

from jaxbounds._numerics.kinds import register_kind
from jaxbounds._numerics.trees import STATIC


@register_kind
@dataclass(frozen=True, eq=False)
class Bits:
    """Two arrays, since the compiler fuses those with their uses, and a stack not."""

    low: Any
    high: Any
    dtype: np.dtype = field(metadata=STATIC)


def packed(tree: Any) -> Any:
    """The tree with `Bits` for its 64-bit arrays. All of it is a constant to `grad`."""

    def pack(leaf: Any) -> Any:
        leaf = lax.stop_gradient(leaf)
        if not _is_64_bit(leaf):
            return leaf
        whole = lax.bitcast_convert_type(leaf, np.uint64)
        return Bits(whole.astype(np.uint32), (whole >> 32).astype(np.uint32), leaf.dtype)

    return jax.tree.map(pack, tree)


def packed_on_host(leaf: Any) -> Any:
    """`Bits` that view a concrete 64-bit array, and any other leaf as it is."""
    if not _is_64_bit(leaf) or isinstance(leaf, Tracer):
        return leaf
    array = np.asarray(leaf, leaf.dtype.newbyteorder("<"), order="C")
    words = array.reshape(-1).view("<u4").reshape(*array.shape, 2)
    return Bits(words[..., 0], words[..., 1], np.dtype(leaf.dtype.type))


def unpacked(tree: Any) -> Any:
    """The inverse of both, where x64 is on."""

    def unpack(node: Any) -> Any:
        if not isinstance(node, Bits):
            return node
        low, high = node.low.astype(np.uint64), node.high.astype(np.uint64)
        return lax.bitcast_convert_type(low | high << 32, node.dtype)

    return jax.tree.map(unpack, tree, is_leaf=lambda node: isinstance(node, Bits))


def _is_64_bit(leaf: Any) -> bool:
    dtype = getattr(leaf, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "fiu" and dtype.itemsize == 8

"""Float64 inside a function, whatever the caller's x64 flag and under every transformation.

    def bound(X, delta):
        X, delta = checks.matrix("X", X), checks.scalar("delta", delta)
        return _bound(precision.result_type(X, delta), X, delta)

    @functools.partial(wide, static_argnums=0)
    def _bound(dtype, X, delta):
        X, delta = widened((X, delta))
        return round_up(..., dtype)

The function's arguments arrive in their own types, and concrete 64-bit ones with all their digits.
Its results have to fit the caller's flag; `bits.packed` carries 64-bit ones on to another such
function. Inside, x64 is on, so the library's other functions take and give float64.
"""

from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics.compilation import Function, compiled, entries
from jaxbounds._numerics.nan_slopes import refusing_nan_slopes
from jaxbounds._numerics.precision import Tree, is_float, subtracted


def wide(
    function: Function,
    static_argnums: int | tuple[int, ...] = (),
    size: Callable[..., float] = entries,
) -> Function:
    """`compiled(function)` with 64-bit types. On a TPU it runs on the host."""
    return refusing_nan_slopes(compiled(function, static_argnums, size, wide=True))


def widened(tree: Tree) -> Tree:
    """Inside `wide`: every float as the same number in float64, and each `Difference` formed."""

    def widen(leaf: Any) -> Any:
        if not is_float(leaf):
            return leaf
        if leaf.dtype == np.float64:
            return lax.convert_element_type(leaf, np.float64)
        return _from_float32(leaf.astype(np.float32))

    return subtracted(jax.tree.map(widen, tree))


@jax.custom_jvp
def _from_float32(x: Array) -> Array:
    """A plain conversion reads subnormal numbers as 0."""
    bits = lax.bitcast_convert_type(x, np.int32)
    magnitude = bits & 0x7FFFFFFF
    subnormal = jnp.where(bits < 0, -magnitude, magnitude).astype(np.float64) * 2.0**-149
    return cast(Array, jnp.where(magnitude < 2**23, subnormal, x.astype(np.float64)))


_from_float32.defjvps(lambda tangent, *_: tangent.astype(np.float64))

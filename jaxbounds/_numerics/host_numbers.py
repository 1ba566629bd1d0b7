"""Where Python and NumPy compute other numbers than a trace does, and how to let them."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxbounds._numerics import checks
from jaxbounds._numerics.retrace import Snapshot

Result = TypeVar("Result")

# Float32 holds every whole number up to this one.
_LARGEST_EXACT_INTEGER = 2**24
# A single number between these sizes, such as a radius or δ, neither overflows nor is an offset.
SETTINGS = 2.0**-64, 2.0**12
# Rounding a table may move its entries by this share of their range.
_TABLE_ERROR = 2.0**-14
# What a function raises on a NumPy array where it needs one of JAX's.
_NEEDS_JAX = AttributeError, jax.errors.TracerArrayConversionError


def device_type(dtype: Any) -> np.dtype:
    """The type that JAX computes in, under the present x64 flag."""
    longest = {np.longdouble: np.float64, np.clongdouble: np.complex128}
    return np.dtype(jax.dtypes.canonicalize_dtype(longest.get(np.dtype(dtype).type, dtype)))


def only_gains_digits(wide: Snapshot) -> bool:
    """A 64-bit draw is another number, and a callback's thread would not have the x64 flag."""
    summary = wide.program.summary
    return not summary.outside and ("random_bits", "uint64") not in summary.operations


def loses_digits(array: np.ndarray) -> bool:
    """Whether JAX's type for the array does more than round a setting."""
    dtype = device_type(array.dtype)
    if dtype == array.dtype:
        return False
    with np.errstate(all="ignore"):
        kept, size = (array.astype(dtype) == array) | (array != array), np.abs(array)
    if dtype.kind in "iu":
        kept &= size <= _LARGEST_EXACT_INTEGER
    elif array.ndim == 0:
        kept |= (size > SETTINGS[0]) & (size < SETTINGS[1])
    return not kept.all()


def has_offset(constant: Any) -> bool:
    """Whether a NumPy array may have lost the differences of a column, as time stamps do."""
    if not isinstance(constant, np.ndarray) or constant.dtype.kind != "f" or constant.size < 2:
        return False
    least, most = constant.min(0), constant.max(0)
    size = np.minimum(abs(least), abs(most))
    return bool(np.any((size >= SETTINGS[1]) & (most < least + size / SETTINGS[1])))


class _Indexable(np.ndarray):
    """It and what NumPy computes from it are rounded only at `.at`, or at a traced index."""

    def _on_device(self) -> jax.Array:
        table = np.asarray(self)
        finite = table[np.isfinite(table)]
        if device_type(table.dtype) != table.dtype and finite.size:
            error = np.abs(finite.astype(device_type(table.dtype)) - finite).max()
            if 0 < np.ptp(finite) * _TABLE_ERROR < error:
                raise ValueError(
                    f"32 bits would lose the differences in an array near {finite[0]:.3g}, and the "
                    "function cannot run in 64. Subtract an offset before you index it, as in "
                    "(T - T[0])[i]."
                )
        return jnp.asarray(table)

    @property
    def at(self) -> Any:
        return self._on_device().at

    def __getitem__(self, index: Any) -> Any:  # type: ignore[override]
        if checks.is_traced(index):
            return self._on_device()[index]
        return super().__getitem__(index)


def keeping_digits(attempt: Callable[[dict[int, Any]], Result], wanted: dict[int, Any]) -> Result:
    """`attempt(on_host)`, where as many of the `wanted` arguments stay on the host as it allows."""
    indexable = {k: np.asarray(value).view(_Indexable) for k, value in wanted.items()}
    for on_host in (wanted, indexable):
        with contextlib.suppress(*_NEEDS_JAX):
            return attempt(on_host)
    on_host, result = {}, attempt({})
    for k, array in indexable.items():
        with contextlib.suppress(*_NEEDS_JAX):
            result = attempt(on_host | {k: array})
            on_host[k] = array
    return result

"""The checks that all risk bounds share, and numbers that keep more digits than a float has."""

import functools
import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics import checks
from jaxbounds._numerics.checks import Axes, Numbers
from jaxbounds._numerics.namespace import namespace
from jaxbounds._numerics.precision import in_float64, result_type
from jaxbounds._numerics.wide import wide, widened

# Without its remainder by this, an integer fits the float of its own width.
_LOW_DIGITS = 2**11


def failure_probability(delta: Numbers, ndim: Axes = 0) -> Array:
    delta = checks.floats("delta", delta, ndim)
    return checks.within("delta", delta, checks.OPEN_UNIT, "For 95% confidence pass 0.05.")


def sample_size(n: Numbers, name: str = "n") -> Any:
    return checks.whole(name, n, checks.SIZE)


def coefficients(name: str, value: Numbers, p: int, ndim: int | tuple[int, ...] = 1) -> Array:
    """Finite coefficients, one row for each of X's p columns."""
    value = checks.finite(name, value, ndim)
    if len(value) != p:
        raise ValueError(
            f"{name} needs one entry for each of X's {p} columns, got shape {value.shape}."
        )
    return value


def as_array(value: Any) -> Any:
    """An array, which holds objects where NumPy would round the integers of a list."""
    if checks.is_traced(value):
        return jnp.asarray(value)
    array = np.asarray(value)
    was_converted = array.dtype == np.float64 and not isinstance(value, np.ndarray | jax.Array)
    return np.array(value, object) if was_converted and (abs(array) >= 2**53).any() else array


class DoubleWord(NamedTuple):
    """Numbers as exact sums of two floats."""

    high: Any
    low: Any

    def __sub__(self, other: "DoubleWord") -> Array:
        """The difference of two in float64, within 4 roundings of it."""
        with np.errstate(invalid="ignore", over="ignore"):
            gap = self.high - other.high
        if namespace(gap) is jnp:
            # XLA would add a constant's low part back to it, and so lose it again.
            gap = lax.optimization_barrier(gap)
        return gap + (self.low - other.low)


def double_word(name: str, value: Numbers) -> DoubleWord:
    """Checked numbers, with the digits of long integers and of long doubles."""
    high, given = checks.floats(name, value), as_array(value)
    xp = namespace(given)
    if jnp.issubdtype(given.dtype, jnp.integer) and given.dtype.itemsize >= high.dtype.itemsize:
        low = xp.fmod(given, _LOW_DIGITS)
        return DoubleWord((given - low).astype(high.dtype), low.astype(high.dtype))
    if given.dtype == object:
        return DoubleWord(high, np.vectorize(functools.partial(_rest, name), [float])(given))
    if given.dtype.itemsize > 8:
        return DoubleWord(high, (np.nan_to_num(given) - np.nan_to_num(high)).astype(float))
    return DoubleWord(high if xp is jnp else np.asarray(high), np.zeros((), high.dtype))


def _rest(name: str, cell: Any) -> int:
    """What float64 takes off an integer."""
    if not isinstance(cell, numbers.Integral):
        return 0
    if abs(int(cell)) >= 2**105:
        raise ValueError(f"{name} must have integers below 2¹⁰⁵, got {cell}. Subtract an offset.")
    return int(cell) - int(float(cell))


def difference(**two: Numbers) -> Array:
    """The first less the second, to a rounding of the result's type, however wide they are."""
    a, b = (double_word(name, value) for name, value in two.items())
    dtype = result_type(*(checks.floats(name, value) for name, value in two.items()))
    if not checks.is_traced((a, b)):
        with np.errstate(over="ignore"):
            return (in_float64(a) - in_float64(b)).astype(dtype)
    if all(getattr(value, "dtype", object) == dtype for value in two.values()):
        # The usual case in training, which a TPU then keeps on the device.
        return a.high - b.high
    return _difference(dtype, a, b)


@functools.partial(wide, static_argnums=0)
def _difference(dtype: np.dtype, a: DoubleWord, b: DoubleWord) -> Array:
    return (widened(a) - widened(b)).astype(dtype)

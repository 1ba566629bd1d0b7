"""Input checks: a concrete bad value raises, and a traced one turns into NaN.

Concrete values stay on the host until they reach compiled code, so they are still checked
when the caller is inside its own `jit`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer

from jaxbounds._numerics.pairing import require_paired
from jaxbounds._numerics.precision import Difference
from jaxbounds._numerics.safe import nan_unless

# An array, a scalar, nested lists or a data frame. No narrower type covers the last two.
Numbers = Any
# The allowed numbers of axes. None allows any.
Axes = int | tuple[int, ...] | None
MOST_CELLS = 2_000_000_000


class Range(NamedTuple):
    """The values that an argument may take, as a test and in words."""

    holds: Callable[[Any], Any]
    words: str


FINITE = Range(lambda x: abs(x) < math.inf, "finite")
NOT_NAN = Range(lambda x: x == x, "a number, not NaN")
NOT_NEGATIVE = Range(lambda x: (x >= 0) & (x < math.inf), "finite and at least 0")
POSITIVE = Range(lambda x: (x > 0) & (x < math.inf), "finite and above 0")
UPPER_BOUND = Range(lambda x: x >= 0, "at least 0, or +∞")
COUNT = Range(lambda x: NOT_NEGATIVE.holds(x) & (x.round() == x), "a whole number from 0")
SIZE = Range(lambda x: COUNT.holds(x) & (x > 0), "a whole number from 1")
PROBABILITY = Range(lambda x: (x >= 0) & (x <= 1), "between 0 and 1")
OPEN_UNIT = Range(lambda x: (x > 0) & (x < 1), "strictly between 0 and 1")


def is_traced(tree: Any) -> bool:
    """Whether any leaf is a tracer, whose value cannot be looked at."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def dense(name: str, matrix: Any) -> np.ndarray:
    """A SciPy sparse matrix as an array, if that would fit."""
    cells = math.prod(matrix.shape)
    if cells > MOST_CELLS:
        raise ValueError(
            f"{name} is sparse, with shape {matrix.shape}. Dense, it would take "
            f"{cells * matrix.dtype.itemsize / 1e9:,.0f} GB, and the limit is {MOST_CELLS:,} "
            "cells. Reduce its columns first, as with scikit-learn's TruncatedSVD."
        )
    return matrix.toarray()


def _as_array(name: str, value: Numbers) -> Any:
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, list | tuple) and is_traced(value):
        return jnp.asarray(value)
    if hasattr(value, "toarray"):
        return dense(name, value)
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise TypeError(
            f"{name} is a NumPy masked array, whose masked cells would count. Fill them, and "
            "drop their rows, or mark the rows of a sample that count with the argument `mask`."
        )
    try:
        array = np.asarray(value)
        if array.dtype == object and value is not None:
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a rectangular array of numbers, got a {type(value).__name__} that "
            f"is not ({error}). Encode text and fill missing cells first."
        ) from None
    return array


def floats(name: str, value: Numbers, ndim: Axes = None) -> Array:
    """`value` as floats of at least 32 bits, with its type and its number of axes checked.

    Concrete float64 stays so with x64 off too, as a NumPy array, for `wide` to read.
    """
    if type(value) in (int, float) and jax.dtypes.canonicalize_dtype(float) == np.float64:
        # A Python number stays weakly typed, so that it does not widen float32 data.
        with jax.ensure_compile_time_eval():
            array = jnp.asarray(float(value))
    else:
        array = _as_floats(name, _as_array(name, value))
    allowed = (ndim,) if isinstance(ndim, int) else ndim
    if allowed is not None and array.ndim not in allowed:
        kinds = " or ".join(("a scalar", "a vector", "a matrix", "3-D")[axes] for axes in allowed)
        raise ValueError(f"{name} must be {kinds}, got shape {array.shape}. Reshape it.")
    return cast(Array, array)


def _as_floats(name: str, array: Any) -> Any:
    native = array.dtype.newbyteorder("=") if isinstance(array.dtype, np.dtype) else array.dtype
    usual = jax.dtypes.canonicalize_dtype(float)
    if jnp.issubdtype(native, jnp.floating):
        dtype = np.float64 if native.itemsize > 4 else np.float32
    elif jnp.issubdtype(native, jnp.integer) or native == np.bool_:
        dtype = np.float64 if native.itemsize > 2 and not is_traced(array) else usual
    else:
        got = "None" if array.shape == () and array.item() is None else f"values of type {native}"
        raise TypeError(f"{name} must hold real numbers, got {got}. Convert it to floats.")
    if dtype == np.float64 and usual != np.float64 and not is_traced(array):
        array = np.asarray(array)
    if is_traced(array) and array.ndim == 2:
        return _unless_rounded(array, array.astype(dtype))
    with np.errstate(over="ignore"):
        return array if array.dtype == dtype else array.astype(dtype)


def _unless_rounded(given: Array, converted: Array) -> Array:
    """NaN for traced integers that float32 changes. A bound for those would be none for these."""
    if given.dtype not in (np.int32, np.uint32):
        return converted
    # The cast back saturates, which would hide that the largest integer was rounded.
    fits = converted < jnp.iinfo(given.dtype).max + 1.0
    return nan_unless((fits & (converted.astype(given.dtype) == given)).all(), converted)


def _unchanged(name: str, value: Numbers, ndim: Axes) -> Array:
    array = floats(name, value, ndim)
    return _unless_rounded(_as_array(name, value), array) if is_traced(array) else array


def was_rounded(value: Numbers, checked: Array) -> bool:
    """Whether `floats` may have dropped digits of concrete input, which `as_given` still has."""
    return not is_traced(checked) and getattr(value, "dtype", np.dtype(object)) != checked.dtype


def as_given(value: Numbers) -> np.ndarray:
    """Concrete, checked input before any rounding, to take differences of where they may cancel."""
    array = np.asarray(_as_array("The input", value))
    # Time stamps in nanoseconds have more digits than float64.
    is_long = array.dtype.kind in "iu" and max(int(array.max()), -int(array.min())) > 2**53
    return array.astype(np.longdouble if is_long else float, copy=False)


def require_normal(name: str, given: Any, dtype: Any, advice: str = "Change its units") -> None:
    """Raises if entries that matter next to the largest are so small that XLA reads them as 0."""
    limits = np.finfo(jax.dtypes.canonicalize_dtype(dtype))
    # The first row nearly always settles it.
    if (np.abs(np.atleast_1d(given)[0]) >= limits.tiny / limits.eps).any():
        return
    size = np.abs(given)
    lost = size[(size > 0) & (size < limits.tiny)]
    if lost.size and not (size >= limits.tiny / limits.eps).any():
        remedy = f"{advice}, or enable x64" if limits.bits < 64 else advice
        raise ValueError(
            f"{name} holds {lost.max():.3g}, which underflows to 0 in {limits.dtype}. {remedy}."
        )


def constant(name: str, value: Numbers, allowed: Range, ndim: Axes = 0) -> Array:
    """A checked radius or right-hand side. Read as 0, a tiny one would state an equality."""
    array = _unchanged(name, value, ndim)
    if is_traced(array):
        digits, word = jnp.finfo(array.dtype).nmant, jnp.dtype(f"uint{8 * array.dtype.itemsize}")
        bits = lax.bitcast_convert_type(lax.stop_gradient(array), word)
        array = nan_unless((bits << 1 == 0) | (bits << 1 >> digits + 1 != 0), array)
    else:
        given = np.abs(np.asarray(value, float))
        least = given[given > 0].min(initial=math.inf)
        require_normal(name, np.asarray(least), array.dtype, "Pass 0, change the units")
        _require_in_range(name, np.where(given < math.inf, given, 0), array.dtype)
    return within(name, array, allowed)


def one_or_each(name: str, array: Array, rows: int) -> Array:
    """`array`, after checking that it has one value for all constraints, or one for each."""
    if array.shape not in ((), (rows,)):
        raise ValueError(
            f"{name} must be a scalar or have one entry for each of the {rows} constraints, "
            f"got shape {array.shape}."
        )
    return array


def within(name: str, value: Array, allowed: Range, advice: str = "") -> Array:
    """`value`, after checking every entry. Traced entries out of range become NaN."""
    if is_traced(value):
        return nan_unless(allowed.holds(value), value)
    host = np.asarray(value)
    good = np.asarray(allowed.holds(host))
    if not good.all():
        where = tuple(int(i) for i in np.argwhere(~good)[0])
        place = f" at index {where[0] if len(where) == 1 else where}" if where else ""
        raise ValueError(
            f"{name} must be {allowed.words}, got {host[where]:g}{place}. {advice}".rstrip()
        )
    return value


def scalar(name: str, value: Numbers, allowed: Range = FINITE, advice: str = "") -> Array:
    """A checked float scalar."""
    return within(name, _unchanged(name, value, 0), allowed, advice)


def whole(name: str, value: Numbers, allowed: Range, ndim: Axes = 0, advice: str = "") -> Any:
    """A checked count for `widened`, which then has every digit of a traced int32."""
    checked = within(name, floats(name, value, ndim), allowed, advice)
    given = _as_array(name, value)
    if not is_traced(given) or given.dtype not in (np.int32, np.uint32):
        return checked
    low = given % 2**11
    high = nan_unless(~jnp.isnan(checked), (given - low).astype(checked.dtype))
    return Difference(None, high, -low.astype(checked.dtype))


def finite(name: str, value: Numbers, ndim: Axes = None) -> Array:
    """A checked float array. Compiled code tests a traced one itself, which saves a copy."""
    array = _unchanged(name, value, ndim)
    if is_traced(array):
        return array
    host = np.asarray(array)
    largest = max(host.max(initial=0), -host.min(initial=0))
    if not largest < math.inf:
        within(name, array, FINITE, "Drop or fill such entries first.")
    _require_in_range(name, largest, array.dtype)
    return array


def _require_in_range(name: str, sizes: Any, dtype: Any) -> None:
    limits, largest = np.finfo(jax.dtypes.canonicalize_dtype(dtype)), np.max(sizes, initial=0)
    if largest > limits.max:
        raise ValueError(
            f"{name} must be finite in {limits.dtype}, got {largest:.3g}. "
            "Change its units, or enable x64."
        )


def matrix(name: str, value: Numbers) -> Array:
    """A finite matrix with at least one row and one column."""
    array = _not_empty(name, finite(name, value, 2))
    if not is_traced(array):
        require_normal(name, _host(name, value), array.dtype)
    return without_subnormals(array)


def without_subnormals(array: Array) -> Array:
    """XLA would read those of float64 as 0, which can lower a rank. They become ±2⁻¹⁰²².

    The checks allow for that change as they do for any underflow.
    """
    if array.dtype != np.float64 or is_traced(array):
        return array
    host, least = np.asarray(array), np.finfo(float).tiny
    is_subnormal = (host < least) & (host > -least) & (host != 0)
    if not is_subnormal.any():
        return array
    return cast(Array, np.where(is_subnormal, np.copysign(least, host), host))


def _host(name: str, value: Numbers) -> np.ndarray:
    return np.asarray(_as_array(name, value))


def _not_empty(name: str, array: Array) -> Array:
    if 0 in array.shape:
        raise ValueError(f"{name} needs at least one row and one column, got shape {array.shape}.")
    return array


def sample(X: Numbers, mask: Numbers | None, name: str = "X") -> tuple[Array, Array | None]:
    """A checked data matrix and its row mask. Rows that are masked out may hold anything."""
    if mask is None:
        return matrix(name, X), None
    require_paired(**{name: X, "mask": mask})
    rows = _not_empty(name, floats(name, X, 2))
    mask = row_mask(name, rows, mask)
    if not is_traced((rows, mask)):
        require_normal(name, _host(name, X)[np.asarray(mask)], rows.dtype)
    return without_subnormals(rows), mask


def row_mask(name: str, X: Array, value: Numbers) -> Array:
    """A checked mask of the rows of X, which have to be finite where they count."""
    mask = _as_array("mask", value)
    if mask.shape != X.shape[:1]:
        raise ValueError(
            f"mask needs one entry for each of the {X.shape[0]} rows of {name}, "
            f"got shape {mask.shape}."
        )
    if mask.dtype != bool:
        raise TypeError(f"mask must be boolean, got {mask.dtype}. Pass mask.astype(bool).")
    if not is_traced(mask):
        if not np.asarray(mask).any():
            raise ValueError(f"mask leaves no rows of {name}. At least one entry must be True.")
        if not is_traced(X):
            finite(name, np.where(np.asarray(mask)[:, None], np.asarray(X), 0))
    return mask


def index_pairs(name: str, value: Numbers, rows: int) -> Array:
    """A (k, 2) integer array of row numbers. Traced ones are left to the caller's gather."""
    pairs = _as_array(name, value)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.shape[0] == 0:
        raise ValueError(
            f"{name} must have shape (k, 2) with k ≥ 1, got {pairs.shape}. "
            "Write one pair as [[i, j]]."
        )
    if not jnp.issubdtype(pairs.dtype, jnp.integer):
        raise TypeError(f"{name} must hold integer row numbers, got {pairs.dtype}. Cast it to int.")
    in_range = Range(lambda i: (i >= 0) & (i < rows), f"row numbers from 0 to {rows - 1}")
    return pairs if is_traced(pairs) else within(name, pairs, in_range)


def static_count(name: str, value: Any, least: int = 1) -> int:
    """A Python integer that sets a shape, so it cannot be traced."""
    if is_traced(value):
        raise TypeError(f"{name} sets a shape, so it cannot be traced. Make it a static argument.")
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}.")
    return operator.index(value)


def random_key(key: Any) -> Array:
    """One JAX random key, typed or raw."""
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    typed = isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not (shape == () if typed else dtype == np.uint32 and shape in ((1,), (2,), (4,))):
        got = repr(key) if shape is None else f"{dtype} of shape {shape}"
        raise TypeError(f"key must be one JAX random key, got {got}. Use jax.random.key(seed).")
    return key

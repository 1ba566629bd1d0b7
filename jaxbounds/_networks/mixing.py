"""Refuses a model whose rows influence each other.

Its program for a large batch shows whether any operation reaches across rows. Whether that changes
a score depends on the weights, so rows are then compared with themselves in other company.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from jaxbounds._networks.model import INFERENCE_MODE, Model, called, for_rows, scores_of
from jaxbounds._networks.posterior import Params
from jaxbounds._networks.rows import Rows, row_count, rows_at, within_memory
from jaxbounds._numerics import checks
from jaxbounds._numerics.compilation import is_small_and_eager

# How many random rows are compared, and in batches of what size if no operation crosses rows.
_PROBE_ROWS, _PROBE_BATCH = 2048, 256
# Sizes of batches. They are primes, so an axis holds rows if the size divides its length.
_SMALL_BATCH, _LARGE_BATCHES = 61, (31, 127, 509, 1021, 4093, 16381, 65521)
# The most bytes of a large batch's arrays, and its most rows if it pairs them or loops in Python.
_LARGE_BYTES, _MOST_UNROLLED = 2**28, 1021
# Two batches of one shape run the same code, so they leave little to rounding.
_SAME_SHAPE_TOLERANCE = 2**-16
# A single row runs other code than a batch. The second is for models with 16-bit floats.
_TOLERANCE, _NARROW_TOLERANCE = 0.005, 0.1
# An offset changes no decision. So a score's size counts for at most so many margins.
_MOST_MARGINS = 16


def rows_stay_apart(model: Model, params: Params, X: Rows) -> Array:
    """Whether a row's scores ignore the rest of its batch, at these weights. Raises if concrete."""
    n, compare = row_count(X), functools.partial(_stay_apart, model)
    numbers = np.random.default_rng(0).permutation(n).astype(np.int32)

    def run(at_once: int) -> Array:
        size = max(at_once, 2)
        batches = np.resize(numbers, (math.ceil(min(n, _PROBE_ROWS) / size), size))
        light = size <= _PROBE_BATCH and is_small_and_eager((params, X))
        return called(compare, params, X, batches, light=light)

    apart = within_memory(run, min(n, _PROBE_BATCH), model.row_bytes)
    if (checks.is_traced(apart) or apart) and (rows := _suspect_batch(model, params, X)):
        apart &= within_memory(run, rows, row_bytes=0)
    if not checks.is_traced(apart) and not apart:
        raise ValueError(
            f"apply gives a row other scores in a batch than by itself. {INFERENCE_MODE}"
        )
    return apart


def _suspect_batch(model: Model, params: Params, X: Rows) -> int | None:
    """The largest batch that fits, if it has other operations than a small one, or crosses rows."""
    fitting = [rows for rows in _LARGE_BATCHES if rows * model.row_bytes <= _LARGE_BYTES]
    try:
        small = list(_equations(for_rows(model.apply, params, X, _SMALL_BATCH)[0].program.jaxpr))
        growth = len(small) - len(list(_equations(model.of_one_row.program.jaxpr)))
        if growth >= _SMALL_BATCH or any(_pairs_rows(e, _SMALL_BATCH) for e in small):
            fitting = [rows for rows in fitting if rows <= _MOST_UNROLLED]
        function, _ = for_rows(model.apply, params, X, rows := max(fitting))
    except Exception:  # No batch fits, or it takes some sizes only, such as powers of two.
        return 2 ** int(math.log2(max(fitting))) if fitting else None
    large = list(_equations(function.program.jaxpr))
    is_suspect = (
        list(map(_operation, small)) != list(map(_operation, large))
        or function.program.summary.outside
        or any(_row_axes(v, rows) for v in function.program.jaxpr.invars[: len(function.constants)])
        or any(_crosses(equation, rows) for equation in large)
    )
    return rows if is_suspect else None


def _operation(equation: Any) -> tuple[Any, list[str]]:
    return equation.primitive, [str(v.val) for v in equation.invars if isinstance(v, Literal)]


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for part in jax.tree.leaves(list(equation.params.values())):
            yield from _equations(part) if hasattr(part, "eqns") else ()


def _crosses(equation: Any, rows: int) -> bool:
    """Whether it pairs rows, runs along them, numbers them, or sums over them."""
    name, options = equation.primitive.name, equation.params
    results = [_row_axes(v, rows) for v in equation.outvars]
    if _pairs_rows(equation, rows) or (name == "scan" and options["length"] % rows == 0):
        return True
    if any(hasattr(part, "eqns") for part in jax.tree.leaves(list(options.values()))):
        return False
    if name in ("iota", "sort", "rev", "concatenate") or name.startswith("cum"):
        along = next(options[key] for key in ("axis", "dimension", "dimensions") if key in options)
        return bool(np.isin(along, results[0]).any())
    return any(_row_axes(v, rows) for v in equation.invars) and not all(results)


def _pairs_rows(equation: Any, rows: int) -> bool:
    return any(len(_row_axes(v, rows)) > 1 for v in (*equation.invars, *equation.outvars))


def _row_axes(variable: Any, rows: int) -> list[int]:
    shape = getattr(variable.aval, "shape", ())
    return [axis for axis, length in enumerate(shape) if length and length % rows == 0]


def _stay_apart(model: Model, params: Params, X: Rows, batches: Array) -> Array:
    params, X = lax.stop_gradient((params, X))
    operations = model.of_one_row.program.summary.operations
    is_narrow = any(dtype in ("bfloat16", "float16") for _, dtype in operations)
    last_place = jnp.finfo(jnp.bfloat16 if is_narrow else np.float32).eps.item()

    def alone(numbers: Array) -> Array:
        return scores_of(model.apply, params, rows_at(X, numbers)).reshape(len(numbers), -1)

    def together(numbers: Array) -> Array:
        try:
            scores = model.apply(params, rows_at(X, numbers))
            return scores.reshape(len(numbers), math.prod(model.shape))
        except Exception:
            # A model that takes single rows only cannot mix them.
            return alone(numbers)

    def compared(numbers: Array) -> tuple[Array, Array, Array]:
        # The batch, and twice more with a random half of the rows replaced.
        half = np.random.default_rng(0).permutation(len(numbers)) % 2 == 0
        others = (jnp.where(kept, numbers, numbers[kept.argmax()]) for kept in (half, ~half))
        scores = lax.map(together, jnp.stack([numbers, *others]))
        dtype = jnp.promote_types(scores.dtype, np.float32)
        batch, first, second = scores.astype(dtype)
        # The two best scores decide, so a class that is masked by a large constant sets no scale.
        # A single output is measured against that of the next row.
        best = lax.top_k(batch, 2)[0] if model.shape else jnp.hstack([batch, jnp.roll(batch, 1)])
        mixed, single = jnp.where(half[:, None], first, second), alone(numbers).astype(dtype)
        tolerance = _NARROW_TOLERANCE if is_narrow else _TOLERANCE
        excess = jnp.maximum(
            _distance(mixed, batch, 0) / _SAME_SHAPE_TOLERANCE,
            _distance(single, batch, 2 * last_place) / tolerance,
        )
        sizes, margins = jnp.abs(best).max(1), jnp.abs(best[:, 0] - best[:, 1])
        own = best[:, :1] - batch + jnp.minimum(sizes, _MOST_MARGINS * margins)[:, None]
        return (excess - jnp.where(jnp.isfinite(own), own, 0)).max(), sizes, margins

    excess, sizes, margins = lax.stop_gradient(lax.map(compared, batches))
    size, margin = _typical(sizes), _typical(margins)
    return excess.max() <= jnp.where(margin > 0, jnp.minimum(size, _MOST_MARGINS * margin), size)


def _distance(a: Array, b: Array, rounding: float) -> Array:
    """|a − b| beyond a relative rounding. NaN if only one is NaN."""
    same = (a == b) | (jnp.isnan(a) & jnp.isnan(b))
    return jnp.where(same, 0, jnp.abs(a - b) - rounding * jnp.abs(b))


def _typical(sizes: Array) -> Array:
    """The median of those that are finite and above 0, or else 0."""
    sizes = jnp.sort(jnp.where(sizes < jnp.inf, sizes, 0), axis=None)
    return sizes[-1 - (sizes > 0).sum() // 2]

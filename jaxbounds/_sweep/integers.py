"""Tells where JAX could wrap or round integers that Python and NumPy keep."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxbounds._numerics.host_numbers import LARGEST_EXACT_INTEGER
from jaxbounds._numerics.retrace import Snapshot

# NumPy turns integers into float64 here, and JAX those of 32 bits into float32.
_TO_FLOATS = {"convert_element_type", "true_divide", "_mean", "_var", "_std"}
# On arrays, NumPy overflows here as JAX does.
_WRAPPED_ALIKE = {"add", "sub", "mul", "integer_pow", "shift_left"}
_NO_LARGER = {"convert_element_type", "neg", "abs", "max", "min", "reduce_max", "reduce_min"}
_NO_LARGER |= {"broadcast_in_dim", "reshape", "slice", "squeeze", "transpose", "floor_divide"}
# Beyond the range of every type, and small enough to compute.
_MOST_FACTORS = 64


def may_wrap(function: Snapshot, inputs: Sequence[Any]) -> bool:
    """Follows a bound on the size of integers. `inputs` has all values of each last argument."""
    jaxpr = function.program.jaxpr
    sizes = {
        variable: _size(np.concatenate(values, axis=None))
        for variable, values in zip(jaxpr.invars[::-1], inputs[::-1], strict=False)
        if _is_integer(variable)
    }

    def is_followed(value: Any) -> bool:
        return _is_integer(value) if type(value) is Literal else value in sizes

    for equation in jaxpr.eqns if sizes else ():
        given = equation.invars
        if not given or not all(map(is_followed, given)):
            continue
        bounds = [_size(np.asarray(v.val)) if type(v) is Literal else sizes[v] for v in given]
        name = equation.params.get("name", equation.primitive.name)
        for result in equation.outvars[:1]:
            if not _is_integer(result):
                is_narrow = given[0].aval.dtype.itemsize <= 4
                if name in _TO_FLOATS and is_narrow and bounds[0] > LARGEST_EXACT_INTEGER:
                    return True
            elif (size := _grown(name, equation, bounds)) is not None:
                sizes[result] = min(size, jnp.iinfo(result.aval.dtype).max)
                if sizes[result] < size and not (result.aval.ndim and name in _WRAPPED_ALIKE):
                    return True
    return False


def _grown(name: str, equation: Any, bounds: list[int]) -> int | None:
    """A bound on the result's size, or None for an operation that is not followed."""
    first, terms = bounds[0], equation.invars[0].aval.size
    match name:
        case "add" | "sub":
            return sum(bounds)
        case "mul":
            return math.prod(bounds)
        case "integer_pow":
            return first ** min(equation.params["y"], _MOST_FACTORS)
        case "shift_left":
            return first << min(bounds[1], _MOST_FACTORS)
        case "reduce_sum" | "cumsum":
            return first * terms
        case "reduce_prod" | "cumprod":
            return first ** min(terms, _MOST_FACTORS)
    return max(bounds) if name in _NO_LARGER else None


def _is_integer(variable: Any) -> bool:
    return str(getattr(variable.aval, "dtype", "")).startswith(("int", "uint"))


def _size(array: np.ndarray) -> int:
    return max(int(array.max(initial=0)), -int(array.min(initial=0)))

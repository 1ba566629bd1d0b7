"""Traces in the fewest bits that keep a sweep's numbers, and tells where no trace does."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxbounds._numerics.host_numbers import (
    SETTINGS,
    device_type,
    loses_digits,
    only_gains_digits,
)
from jaxbounds._numerics.operators import integer_constants, widens
from jaxbounds._numerics.precision import enable_x64
from jaxbounds._numerics.retrace import Snapshot


class Trace(NamedTuple):
    """The function for one case and point, its abstract result, and whether x64 was on.

    Attributes:
        exact: The function with all digits of its globals, to hash. None if no trace has them.
        rounds_globals: Whether `function` lacks digits of a number that is not an argument.
    """

    function: Snapshot
    result: Any
    x64: bool
    exact: Snapshot | None
    rounds_globals: bool = False

    def would_round(self, arrays: Iterable[np.ndarray]) -> bool:
        """Whether the function would get other numbers than in a plain loop."""
        wide = (array for array in arrays if array.itemsize > (8 if self.x64 else 4))
        with enable_x64(self.x64):
            return self.rounds_globals or any(map(loses_digits, wide))

    def rounds_settings(self, arrays: Iterable[np.ndarray]) -> bool:
        """Whether it gets a single number, an argument or a constant, that float32 changes."""
        if self.x64:
            return False
        numbers = itertools.chain(arrays, _globals(self.exact or self.function))
        with np.errstate(over="ignore"):
            return any(x != np.float32(x) for x in numbers if x.dtype == np.float64 and not x.ndim)


def in_fewest_bits(trace: Callable[[bool], Trace], is_wide: bool, has_float64: bool) -> Trace:
    """64-bit input and globals are traced with x64 on, unless that changes more than digits."""
    trace, x64 = functools.cache(trace), device_type(float) == np.float64
    is_wide = x64 or is_wide or widens(trace(False).function)
    if x64 or not (is_wide or _may_have_rounded(trace(False).function)):
        return trace(x64)
    try:
        wide = trace(True)
    except Exception:
        has_globals = _may_have_rounded(trace(False).function)
        return trace(False)._replace(exact=None, rounds_globals=True) if has_globals else trace(x64)
    has_globals = any(map(loses_digits, _globals(wide.function)))
    if has_float64 and only_gains_digits(wide.function) and (is_wide or has_globals):
        return wide
    return trace(False)._replace(exact=wide.function, rounds_globals=has_globals)


def with_whole_constants(trace: Trace, on_long_integers: Callable[[], Trace]) -> Trace:
    """For bytes, `x < 300` traces to `x < 44`. A trace on 64 bits shows the whole constant."""
    if not integer_constants(trace.function, most_bytes=4):
        return trace
    try:
        whole = integer_constants(on_long_integers().function)
    except Exception:  # The function may need the types that it was given.
        return trace
    is_whole = whole <= integer_constants(trace.function)
    return trace if is_whole else trace._replace(exact=None, rounds_globals=True)


def _may_have_rounded(narrow: Snapshot) -> bool:
    """Whether a 32-bit trace reads a number that may have had more digits. Most read none."""
    numbers = (array for array in _globals(narrow) if array.dtype in (np.float32, np.int32))
    return any(array.ndim or SETTINGS[1] <= abs(float(array)) < np.inf for array in numbers)


def _globals(function: Snapshot) -> list[np.ndarray]:
    """The host's numbers that it reads. Those inside a `jit` are rounded in a plain loop too."""
    arrays = [constant for constant in function.constants if isinstance(constant, np.ndarray)]
    inputs: list[Any] = [v for equation in function.program.jaxpr.eqns for v in equation.invars]
    return arrays + [np.asarray(v.val, v.aval.dtype) for v in inputs if hasattr(v, "val")]

"""Traces in the fewest bits that keep a sweep's numbers, and tells where no trace does."""

import functools
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import Literal

from jaxbounds._numerics.precision import enable_x64
from jaxbounds._numerics.retrace import Snapshot
from jaxbounds._sweep.cases import device_type

# Float32 holds every whole number up to this one.
_LARGEST_EXACT_INTEGER = 2**24
# A single number between these sizes, such as a radius or δ, neither overflows nor is an offset.
_SETTINGS = 2.0**-64, 2.0**12
_WIDE_DRAW = "random_bits", "uint64"
_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
# Of what Python and NumPy compute in 64 bits: what can magnify a rounding, and what can overflow.
_SUMS = {"add", "sub", "reduce_sum", "cumsum", "dot_general"}
_SENSITIVE = {
    "float64": {*_SUMS, *_COMPARISONS, "pow", "floor_divide", "remainder", "divmod", "round"},
    "int64": {"mul", "integer_pow", "pow", "dot_general", "shift_left"},
}


class Trace(NamedTuple):
    """The function for one case and point, its abstract result, and whether x64 was on.

    Attributes:
        exact: The function with all digits of its globals, to hash. None if no trace has them.
        rounds_globals: Whether `function` lacks digits of a number that is not an argument.
        sensitive: The types in which a plain loop computes on the host, where 32 bits could fail.
    """

    function: Snapshot
    result: Any
    x64: bool
    exact: Snapshot | None
    rounds_globals: bool = False
    sensitive: Container[str] = _SENSITIVE.keys()

    def would_round(self, arrays: Iterable[np.ndarray]) -> bool:
        """Whether the function would get other numbers than in a plain loop."""
        wide = (array for array in arrays if array.itemsize > (8 if self.x64 else 4))
        with enable_x64(self.x64):
            return self.rounds_globals or any(_loses_digits(a, self.sensitive) for a in wide)


def in_fewest_bits(trace: Callable[[bool], Trace], is_wide: bool, has_float64: bool) -> Trace:
    """64-bit input and globals are traced with x64 on, unless that changes more than digits."""
    trace, x64 = functools.cache(trace), device_type(float) == np.float64
    if x64 or not (is_wide or _may_have_rounded(trace(False).function)):
        return trace(x64)
    try:
        wide = trace(True)
    except Exception:
        has_globals = _may_have_rounded(trace(False).function)
        return trace(False)._replace(exact=None, rounds_globals=True) if has_globals else trace(x64)
    program = wide.function.program
    sensitive, summary = _sensitive_types(program.jaxpr), program.summary
    has_globals = any(_loses_digits(array, sensitive) for array in _globals(wide.function))
    # A 64-bit draw is another number, and a callback's thread would not have the flag.
    can_run = has_float64 and not summary.outside and _WIDE_DRAW not in summary.operations
    if can_run and (is_wide or has_globals):
        return wide
    narrow = trace(False)
    return narrow._replace(exact=wide.function, rounds_globals=has_globals, sensitive=sensitive)


def _may_have_rounded(narrow: Snapshot) -> bool:
    """Whether a 32-bit trace reads a number that may have had more digits. Most read none."""
    numbers = (array for array in _globals(narrow) if array.dtype in (np.float32, np.int32))
    return any(array.ndim or _SETTINGS[1] <= abs(float(array)) < np.inf for array in numbers)


def _sensitive_types(wide: Any) -> set[str]:
    """Follows the arguments until a compiled function turns them into JAX's own arrays."""
    on_host, found = set(wide.invars), set()
    for equation in wide.eqns:
        literals = [v.val for v in equation.invars if isinstance(v, Literal)]
        variables = [v for v in equation.invars if not isinstance(v, Literal)]
        name = equation.params.get("name", equation.primitive.name)
        is_range_check = name in _COMPARISONS and np.isin(literals, (0, 1, np.inf, -np.inf)).any()
        if variables and on_host.issuperset(variables) and not is_range_check:
            types = (str(getattr(v.aval, "dtype", "")) for v in variables)
            found.update(dtype for dtype in types if name in _SENSITIVE.get(dtype, ()))
            on_host.update(() if "jaxpr" in equation.params else equation.outvars)
    return found


def _globals(function: Snapshot) -> list[np.ndarray]:
    """The host's numbers that it reads. Those inside a `jit` are rounded in a plain loop too."""
    arrays = [constant for constant in function.constants if isinstance(constant, np.ndarray)]
    inputs: list[Any] = [v for equation in function.program.jaxpr.eqns for v in equation.invars]
    return arrays + [np.asarray(v.val, v.aval.dtype) for v in inputs if hasattr(v, "val")]


def _loses_digits(array: np.ndarray, sensitive: Container[str]) -> bool:
    dtype = device_type(array.dtype)
    if dtype == array.dtype:
        return False
    with np.errstate(all="ignore"):
        kept, size = (array.astype(dtype) == array) | (array != array), np.abs(array)
    if dtype.kind in "iu":
        kept &= (size <= _LARGEST_EXACT_INTEGER) & ("int64" not in sensitive)
    elif array.ndim == 0 and "float64" not in sensitive:
        kept |= (size > _SETTINGS[0]) & (size < _SETTINGS[1])
    return not kept.all()

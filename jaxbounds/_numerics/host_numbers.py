"""Where Python and NumPy compute other numbers than a trace does, and how to let them."""

import contextlib
from collections.abc import Callable, Container, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxbounds._numerics import checks

Result = TypeVar("Result")

# Float32 holds every whole number up to this one.
LARGEST_EXACT_INTEGER = 2**24
# A single number between these sizes, such as a radius or δ, neither overflows nor is an offset.
SETTINGS = 2.0**-64, 2.0**12
_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
# Of what Python and NumPy compute in 64 bits: what can magnify a rounding, and what can overflow.
_SUMS = {"add", "sub", "reduce_sum", "cumsum", "dot_general"}
_SENSITIVE = {
    "float": {*_SUMS, *_COMPARISONS, "pow", "floor_divide", "remainder", "divmod", "round"},
    # JAX raises to a traced integer power by shifting it to the right.
    "int": {"mul", "integer_pow", "pow", "dot_general", "shift_left", "shift_right_logical"},
}
# What a function raises on a NumPy array where it needs one of JAX's.
_NEEDS_JAX = AttributeError, jax.errors.TracerArrayConversionError


def device_type(dtype: Any) -> np.dtype:
    """The type that JAX computes in, under the present x64 flag."""
    longest = {np.longdouble: np.float64, np.clongdouble: np.complex128}
    return np.dtype(jax.dtypes.canonicalize_dtype(longest.get(np.dtype(dtype).type, dtype)))


def sensitive_types(jaxpr: Any, inputs: Iterable[Any]) -> set[str]:
    """Follows the host's `inputs` until a compiled function turns them into JAX's own arrays."""
    on_host, found = set(inputs), set()
    for equation in jaxpr.eqns:
        literals = [v.val for v in equation.invars if isinstance(v, Literal)]
        variables = [v for v in equation.invars if not isinstance(v, Literal)]
        name = equation.params.get("name", equation.primitive.name)
        is_range_check = name in _COMPARISONS and np.isin(literals, (0, 1, np.inf, -np.inf)).any()
        if variables and on_host.issuperset(variables) and not is_range_check:
            types = (str(getattr(v.aval, "dtype", "")) for v in variables)
            found.update(dtype for dtype in types if name in _SENSITIVE.get(dtype[:-2], ()))
            on_host.update(() if "jaxpr" in equation.params else equation.outvars)
    return found


def loses_digits(array: np.ndarray, sensitive: Container[str]) -> bool:
    """Whether JAX's type for the array would change a result."""
    dtype = device_type(array.dtype)
    if dtype == array.dtype:
        return False
    with np.errstate(all="ignore"):
        kept, size = (array.astype(dtype) == array) | (array != array), np.abs(array)
    if dtype.kind in "iu":
        kept &= (size <= LARGEST_EXACT_INTEGER) & ("int64" not in sensitive)
    elif array.ndim == 0 and "float64" not in sensitive:
        kept |= (size > SETTINGS[0]) & (size < SETTINGS[1])
    return not kept.all()


class _Indexable(np.ndarray):
    """It and what NumPy computes from it are rounded only at `.at`, or at a traced index."""

    @property
    def at(self) -> Any:
        return jnp.asarray(np.asarray(self)).at

    def __getitem__(self, index: Any) -> Any:  # type: ignore[override]
        if checks.is_traced(index):
            return jnp.asarray(np.asarray(self))[index]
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

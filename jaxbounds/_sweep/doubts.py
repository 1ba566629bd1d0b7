"""Lets a compiled case tell whether a plain loop could give it another result.

Each operation that the loop leaves to NumPy or Python is watched, on the case's own numbers. A
flag, the doubt, is set wherever the host and XLA may differ, and the sweep then runs that case as
the loop would. So a needless doubt costs only time.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import eval_jaxpr
from jax.extend.core import Literal

from jaxbounds._numerics import operators
from jaxbounds._numerics.operators import variables
from jaxbounds._numerics.optimizers import usual_promotion
from jaxbounds._numerics.retrace import Snapshot, snapshot

_SUMS = {"add", "sub", "neg", "abs", "reduce_sum", "cumsum"}
_PRODUCTS = {"mul", "div", "pow", "integer_pow", "reduce_prod", "cumprod", "dot_general"}
_DIVISIONS = {"div", "rem", "floor_divide", "remainder", "divmod"}
_CONVERSION = "convert_element_type"
# These can turn a difference in an operand's last digits into a large one.
_MAGNIFYING = {"add", "sub", "lt", "le", "gt", "ge", "eq", "ne", "rem", "round", "pow", _CONVERSION}
# The host may round otherwise by so many last places. A result may then move by this share.
_ULPS, _TOLERANCE = 4, 2.0**-14
# A number that comes from more floats is taken for rounded, so that a trace stays short.
_MOST_SOURCES = 16


class _Number(NamedTuple):
    """A value, and whether a loop may hold it as Python's.

    If arithmetic may have rounded it, `sources` has the floats that it comes from, by their ids.
    """

    value: Any
    is_python: bool = False
    sources: Mapping[int, Any] = {}


def watched(function: Snapshot, rounds_settings: bool) -> Snapshot | None:
    """A function of the same arguments that gives the leaves and a doubt. None if it has none."""
    jaxpr, inputs = function.program.jaxpr, operators.host_inputs(function)
    if not any(operators.on_inputs(jaxpr, inputs)):
        return None

    def call(*arguments: Any) -> tuple[list[Any], Array]:
        constants = [jnp.asarray(c) if isinstance(c, np.ndarray) else c for c in function.constants]
        pairs = zip(jaxpr.invars, [*constants, *arguments], strict=True)
        values, doubts = _evaluated(jaxpr, jaxpr.eqns, dict(pairs)), []
        host = {v: _given(values[v], v.aval, rounds_settings) for v in inputs}
        with usual_promotion():
            _watch(jaxpr, operators.on_host(jaxpr, inputs), host, values, doubts)
        # One reduction for each shape compiles sooner than one for each doubt.
        by_shape = defaultdict(bool)
        for doubt in doubts:
            by_shape[np.shape(doubt)] |= doubt
        doubt = functools.reduce(jnp.logical_or, map(jnp.any, by_shape.values()), False)
        return [_read(values, v) for v in jaxpr.outvars], jnp.asarray(doubt)

    avals = [v.aval for v in jaxpr.invars[len(function.constants) :]]
    shapes = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in avals]
    return snapshot(call, *shapes)[0]


def _given(value: Any, aval: Any, rounds_settings: bool) -> _Number:
    """A single number is weakly typed. One that was rounded comes from an unknown float."""
    is_python = not aval.shape and (aval.weak_type or aval.dtype == bool)
    is_rounded = rounds_settings and is_python and aval.dtype == np.float32
    return _Number(value, is_python, {0: np.float32(np.nan)} if is_rounded else {})


def _read(values: dict[Any, Any], operand: Any) -> Any:
    return operand.val if isinstance(operand, Literal) else values[operand]


def _evaluated(jaxpr: Any, equations: list[Any], given: dict[Any, Any]) -> dict[Any, Any]:
    """The values of the `given` variables, and of all that the equations compute."""
    results = [v for equation in equations for v in equation.outvars]
    part = jaxpr.replace(constvars=[], invars=list(given), eqns=equations, outvars=results)
    return given | dict(zip(results, eval_jaxpr(part, [], *given.values()), strict=True))


def _watch(
    jaxpr: Any, watched: list[Any], host: dict[Any, _Number], values: dict[Any, Any], doubts: list
) -> None:
    """Adds the results of the `watched` equations to `host`, and their doubts to `doubts`."""

    def number(operand: Any) -> _Number:
        if not variables([operand]):
            return _Number(jnp.asarray(operand.val, operand.aval.dtype), is_python=True)
        return host.get(operand) or _Number(values[operand])

    def enter(inner: Any, equations: list[Any], own: dict[Any, _Number]) -> None:
        given = {v: one.value for v, one in own.items()}
        _watch(inner, equations, own, _evaluated(inner, equations, given), doubts)

    places = set(map(id, watched))
    for equation in jaxpr.eqns:
        if id(equation) not in places:
            for inner, bound in operators.closures(equation):
                own = {v: host[x] for v, x in bound.items() if variables([x]) and x in host}
                enter(inner, operators.on_host(inner, own, any_index=False), own)
            continue
        name, operands = equation.primitive.name, list(map(number, equation.invars))
        is_python = bool(operands) and all(one.is_python for one in operands)
        rounds = name in (_SUMS | _PRODUCTS) - {"neg", "abs"}
        if equation.params.get("name", name) in _DIVISIONS:
            # Python raises at any division by 0, and NumPy's integers give another result.
            divisor = operands[1].value
            doubts += [divisor == 0] if is_python or not _is_float(divisor) else []
        if name == "jit":
            # A method that JAX has compiled, such as `var`, is the host's as a whole.
            inner, constants = equation.params["jaxpr"].jaxpr, equation.params["jaxpr"].consts
            given = [*map(_Number, constants), *operands]
            own = dict(zip([*inner.constvars, *inner.invars], given, strict=True))
            enter(inner, inner.eqns, own)
            operands = [own[v] for v in variables(inner.outvars)]
        elif operands:
            result = values[equation.outvars[0]]
            doubts += _doubts(equation, operands, result, is_python)
            rounds |= name == _CONVERSION and _is_float(operands[0].value, result.itemsize + 1)
        sources = _sources(operands) if rounds or any(one.sources for one in operands) else {}
        for v in equation.outvars:
            is_single = is_python and not v.aval.shape
            host[v] = _Number(values[v], is_single, sources if _is_float(values[v]) else {})


def _sources(numbers: list[_Number]) -> dict[int, Any]:
    return {id(x): x for n in numbers for x in (n.value, *n.sources.values()) if _is_float(x)}


def _is_float(x: Any, least_bytes: int = 0) -> bool:
    return jnp.issubdtype(x.dtype, np.floating) and x.dtype.itemsize >= least_bytes


def _doubts(equation: Any, operands: list[_Number], result: Any, is_python: bool) -> Iterator[Any]:
    name, given = equation.primitive.name, [one.value for one in operands]
    if name in operators.INDEXING:
        yield from _out_of_range(equation, *given)
        return
    # XLA reads subnormal numbers as 0. It computes none.
    yield from (_is_subnormal(x) for x, _, sources in operands if _is_float(x, 4) and not sources)
    if _is_float(result, 4):
        yield _underflows(name, given, result)
    if jnp.issubdtype(given[0].dtype, np.integer):
        yield _changes_integers(equation, given, result, is_python)
    if is_python and result.dtype == bool and name in ("or", "not"):
        # In Python, True + True is 2 and ~True is −2.
        yield name == "not" or given[0] & given[1]
    elif name == _CONVERSION and jnp.issubdtype(result.dtype, np.integer) and _is_float(given[0]):
        # XLA saturates, and NumPy's `int` has 64 bits.
        yield ~(abs(result.astype(given[0].dtype) - given[0]) < 1)
    elif _is_float(result) and name in (_PRODUCTS if is_python else ("mul", "integer_pow")):
        # Python raises or turns to complex numbers, and NumPy may hold 64 bits.
        yield ~jnp.isfinite(result) & jnp.isfinite(given[0]) & jnp.isfinite(given[-1])
    if name in _MAGNIFYING and not (name == _CONVERSION and _is_float(result)):
        for k, (x, is_single, sources) in enumerate(operands):
            # A constant may have been rounded too, but labels equal it on purpose.
            is_setting = is_single and x.dtype == np.float32 and name in (*_SUMS, "pow", "rem")
            if sources or is_setting:
                yield from _hangs_on_last_digits(equation, operands, k, result)


def _out_of_range(equation: Any, array: Any, *indices: Any) -> Iterator[Array]:
    """NumPy raises where XLA clamps. Negative indices have been wrapped around by now."""
    last = np.subtract(array.shape, equation.params["slice_sizes"]).tolist()
    if equation.primitive.name == "gather":
        last = [last[axis] for axis in equation.params["dimension_numbers"].start_index_map]
        indices = tuple(indices[0][..., k] for k in range(len(last)))
    for index, most in zip(indices, last, strict=True):
        yield (index < 0) | (index > min(most, jnp.iinfo(index.dtype).max))


def _is_subnormal(x: Any) -> Array:
    bits = lax.bitcast_convert_type(x, np.dtype(f"uint{8 * x.dtype.itemsize}")) << 1
    return (bits > 0) & (bits < 2 << jnp.finfo(x.dtype).nmant)


def _underflows(name: str, given: list[Any], result: Any) -> Any:
    """Whether XLA may have flushed to 0 what the host keeps."""
    first, last, limits = given[0], given[-1], jnp.finfo(result.dtype)
    match name:
        case "add" | "sub":
            return (result == 0) & (abs(first) != abs(last))
        case "dot_general":
            a, b = (abs(x).max(initial=0) for x in given)
            return (a > 0) & (b > 0) & (a * b < limits.tiny / limits.eps)
        case "reduce_prod" | "cumprod":
            return (result == 0).any() & (first != 0).all()
    is_exposed = name in _PRODUCTS or (name == _CONVERSION and _is_float(first))
    return is_exposed and (result == 0) & (first != 0) & (last != 0)


def _changes_integers(equation: Any, given: list[Any], result: Any, is_python: bool) -> Any:
    """Whether they were wrapped or rounded. Python's never are, and NumPy sums in 64 bits."""
    name, first = equation.primitive.name, given[0]
    if name == _CONVERSION and result.dtype != bool:
        # NumPy rounds its own integers to float64 too.
        is_changed = (result.astype(first.dtype) != first) | ((result < 0) != (first < 0))
        return (is_python or not _is_float(result, 8)) and is_changed
    if name == "shift_left":
        return (given[1] < 0) | (result >> given[1] != first)
    if name.startswith("shift_right"):
        # JAX raises to a traced power by a logical shift of the exponent.
        return (given[1] < 0) | (name.endswith("logical") and first < 0)
    if name not in (_SUMS | _PRODUCTS) - {"div"}:
        return False
    # The same in floats, which are coarse, but far finer than a wrap around.
    options = {k: None if k == "preferred_element_type" else v for k, v in equation.params.items()}
    coarse = equation.primitive.bind(*(x.astype(np.float32) for x in given), **options)
    return ~(abs(coarse - result.astype(np.float32)) < 2.0 ** (jnp.iinfo(result.dtype).bits - 1))


def _hangs_on_last_digits(equation: Any, operands: list[_Number], k: int, result: Any) -> Iterator:
    """Moves operand k by a rounding error: the host may sum in another order, or in 64 bits."""
    given, sources = [one.value for one in operands], _sources([operands[k]]).values()
    error, may_round = _ULPS * float(jnp.finfo(given[k].dtype).eps), True
    allowed = _TOLERANCE * jnp.nanmax(abs(result), initial=0) if _is_float(result) else None
    if equation.primitive.name in _SUMS:
        yield error * abs(given[k]) > allowed
        return
    if allowed is None and len(sources) <= _MOST_SOURCES:
        # Arithmetic is exact while it stays among small whole numbers, such as counts and labels.
        may_round = jnp.stack([jnp.any((x != x.round()) | (abs(x) * error > 1)) for x in sources])
    for factor in (1 - error, 1 + error):
        moved = equation.primitive.bind(
            *given[:k], given[k] * factor, *given[k + 1 :], **equation.params
        )
        is_moved = moved != result if allowed is None else abs(moved - result) > allowed
        yield is_moved & jnp.any(may_round)

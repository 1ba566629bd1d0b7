"""From a formula in a few numbers to a public bound: checked, in float64, and rounded outward."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.compilation import Function
from jaxbounds._numerics.formula import formula
from jaxbounds._risk.inputs import failure_probability
from jaxbounds._verified.outward import round_down, round_up

# Enough for a short formula of positive terms. Long sums and differences round by themselves.
_ROUNDINGS = 64


class Interval(NamedTuple):
    """A lower and an upper bound on one quantity, which hold together."""

    lower: Array
    upper: Array


def check(function: Callable[..., Any], *settings: Any) -> Callable[[str, Any], Any]:
    """One of `checks`, with all but the argument's name and value."""
    return lambda name, value: function(name, value, *settings)


_USUAL_CHECKS = {
    **dict.fromkeys(["n", "size", "dimension"], check(checks.whole, checks.SIZE)),
    **dict.fromkeys(
        ["radius", "row_norm", "value_bound", "lipschitz"],
        check(checks.constant, checks.NOT_NEGATIVE),
    ),
    "mean_loss": check(checks.scalar, checks.NOT_NEGATIVE),
    "delta": lambda _, delta: failure_probability(delta),
}


def scalar_bound(
    relation: Callable[..., Any] = lambda: True,
    message: str = "",
    most: float = math.inf,
    **own_checks: Callable[[str, Any], Any],
) -> Callable[[Function], Function]:
    """Decorates a function that gives an upper bound, or an `Interval`, from float64.

    Args:
        relation: What the arguments that it names have to meet together.
        message: The error otherwise, formatted with the first values that fail.
        most: The bound is capped here.
        own_checks: By the argument's name. An argument without a check is a static flag.
    """
    all_checks, related = _USUAL_CHECKS | own_checks, inspect.signature(relation).parameters

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)

        @formula
        def evaluate(dtype: np.dtype, numbers: dict[str, Array], **flags: bool) -> Any:
            bound = function(**numbers, **flags)
            # A NaN in an array spoils only its own entry, which the function sees to.
            valid = ~jnp.isnan(jnp.array([x for x in numbers.values() if x.ndim == 0])).any()
            valid &= relation(*(numbers[name] for name in related))
            if isinstance(bound, Interval):
                lower = round_down(bound.lower, dtype, _ROUNDINGS)
                bound = Interval(lower, round_up(bound.upper, dtype, _ROUNDINGS))
            else:
                bound = round_up(bound, dtype, _ROUNDINGS)
                bound = jnp.where(bound > most, most, bound)
            return safe.nan_unless(valid, bound)

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            given = signature.bind(*arguments, **keywords)
            given.apply_defaults()
            items = given.arguments.items()
            numbers = {name: all_checks[name](name, x) for name, x in items if name in all_checks}
            flags = {name: bool(x) for name, x in items if name not in all_checks}
            # Tracing goes first, since it names shapes that the relation could not compare.
            result = evaluate(numbers, **flags)
            _require(relation, message, [numbers[name] for name in related])
            return result

        return cast(Function, call)

    return decorate


def _require(relation: Callable[..., Any], message: str, values: list[Array]) -> None:
    if not checks.is_traced(values):
        arrays = np.broadcast_arrays(*(np.asarray(value, float) for value in values))
        fails = ~np.asarray(relation(*arrays))
        if fails.any():
            raise ValueError(message.format(*(array[fails][0] for array in arrays)))

"""Gradient descent on γ and on a class's constants, with optax."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxbounds._classes.linear_class import LinearClass, checked_class, is_valid
from jaxbounds._linear.tuning import stretched
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import NOT_NEGATIVE, Numbers, Range
from jaxbounds._numerics.host_numbers import (
    device_type,
    has_offset,
    keeping_digits,
    loses_digits,
    only_gains_digits,
)
from jaxbounds._numerics.operators import on_inputs
from jaxbounds._numerics.optimizers import Optimizer, checked_optimizer, started, updated
from jaxbounds._numerics.precision import enable_x64, same_floats
from jaxbounds._numerics.retrace import in_shard_map, run_snapshot, snapshot
from jaxbounds._numerics.sealing import varying_alike
from jaxbounds._numerics.steps import refusing_derivative
from jaxbounds._numerics.wide import wide

Point = TypeVar("Point")

_NO_DERIVATIVE = (
    "A descent has no derivative. Pass its arguments through jax.lax.stop_gradient, and "
    "differentiate the objective at the point that it found."
)
# γ moves by factors, so a weight of exactly 0 could never grow.
_LEAST_START = 1e-6
# After a step was taken back and halved, each later one is longer by this factor.
_RECOVERY = 1.1


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Descent(Generic[Point]):
    """The result of a descent. It has no derivative.

    Attributes:
        best: The γ, or the class, with the lowest objective on the path.
        value: Its objective.
        path: (steps + 1, K): γ or the constants, from the start on.
        values: (steps + 1,): the objective along the path.
    """

    best: Point
    value: Array
    path: Array
    values: Array


def descend_gamma(
    objective: Callable[..., Array],
    gamma: Numbers,
    *,
    args: tuple = (),
    optimizer: Optimizer | None = None,
    steps: int = 200,
) -> Descent[Array]:
    """Minimizes `objective(gamma, *args)` over the simplex. The optimizer moves ln γ.

    Args:
        objective: Returns a scalar, under `jax.jit`. A step to a point where it is not finite is
            taken back, and later ones halved.
        gamma: (K,), the start, where the objective has to be finite.
        args: Further numbers, arrays or classes for the objective. They keep all their digits.
            A new number compiles again only if Python or NumPy computes with it, as in `1 - a`.
        optimizer: Any optax optimizer. By default Adam, at a rate that falls from 0.2.
        steps: How many steps to take.

    Examples:
        >>> descent = jb.descend_gamma(lambda g: 1 / g[0] + 9 / g[1], [0.5, 0.5])
        >>> print(descent.best.round(2), descent.path.shape)
        [0.25 0.75] (201, 2)
    """
    gamma = checks.within("gamma", checks.floats("gamma", gamma, 1), NOT_NEGATIVE)
    if not checks.is_traced(gamma):
        with jax.ensure_compile_time_eval():
            checks.within("gamma's sum", gamma.sum(), Range(lambda x: x > 0, "above 0"))
    _check_settings(objective, optimizer, steps)

    def run(start: Array, args: tuple) -> Descent[Array]:
        logits = jnp.log(jnp.maximum(start / start.sum(), _LEAST_START))

        def value_at(moves: Array) -> Array:
            return objective(jax.nn.softmax(logits + moves), *args)

        moves, values = descend(value_at, jnp.zeros_like(start), optimizer, steps)
        path = safe.nan_unless(~jnp.isnan(values[0]), jax.nn.softmax(logits[None] + moves))
        return Descent(path[values.argmin()], values.min(), path, values)

    return _call_compiled(run, objective, same_floats(gamma), tuple(args))


def descend_constants(
    objective: Callable[..., Array],
    F: LinearClass,
    *,
    args: tuple = (),
    optimizer: Optimizer | None = None,
    steps: int = 200,
) -> Descent[LinearClass]:
    """Minimizes `objective(F, *args)` over `F.constants`. The optimizer moves their logarithms.

    Positive constants stay positive. Nothing else in the class moves: no matrix, no ratio among
    the positive entries of an array, no constant of 0 or less. The other arguments are those of
    `descend_gamma`.

    Examples:
        >>> objective = lambda F: F.constants[0] + 9 / F.constants[0]
        >>> print(jb.descend_constants(objective, jb.ball(1.0)).best.constants.round(2))
        [3.]
    """
    F = checked_class(F, getattr(F, "dimension", None) or 1)
    _check_settings(objective, optimizer, steps)

    def run(F: LinearClass, args: tuple) -> Descent[Array]:
        def value_at(moves: Array) -> Array:
            return safe.nan_unless(is_valid(F), objective(lengthened(F, moves), *args))

        moves, values = descend(value_at, jnp.zeros_like(F.constants), optimizer, steps)
        moves = safe.nan_unless(~jnp.isnan(values[0]), moves)
        path = jax.vmap(lambda moves: lengthened(F, moves).constants)(moves)
        return Descent(moves[values.argmin()], values.min(), path, values)

    found = _call_compiled(run, objective, F, tuple(args))
    # Outside the compiled code, the class's matrices keep all their digits.
    return Descent(lengthened(F, found.best), found.value, found.path, found.values)


def _check_settings(objective: Any, optimizer: Any, steps: Any) -> None:
    if not callable(objective):
        raise TypeError(f"objective must be a function, got {type(objective).__name__}.")
    checked_optimizer(optimizer)
    checks.static_count("steps", steps)


def _call_compiled(
    run: Callable[..., Descent[Array]], objective: Callable[..., Array], *arguments: Any
) -> Descent[Array]:
    """The host's 64-bit numbers reach `run` as they are, where tracing would change a result."""
    leaves, tree = jax.tree.flatten_with_path(refusing_derivative(arguments, _NO_DERIVATIVE))

    def joined(on_host: dict[int, Any], traced: dict[int, Any]) -> Any:
        given = map((on_host | traced).__getitem__, range(len(leaves)))
        # JAX remembers its conversion of an array, whatever the x64 flag. A view is a new one.
        return tree.unflatten(x.view() if isinstance(x, np.ndarray) else x for x in given)

    def others(on_host: dict[int, Any]) -> dict[int, Any]:
        return {k: leaf for k, (_, leaf) in enumerate(leaves) if k not in on_host}

    def attempt(on_host: dict[int, Any]) -> Descent[Array]:
        def call(traced: dict[int, Any]) -> Descent[Array]:
            return run(*joined(on_host, traced))

        traced = others(on_host)
        if in_shard_map():
            return call(traced)
        # From the second attempt on, JAX gets arrays that the host was to keep.
        is_lossy = on_host is not wanted and any(loses_digits(np.asarray(x)) for x in kept.values())
        if is_lossy and (found := _in_64_bits(call, traced)):
            return found
        function, _ = snapshot(call, traced)
        found = any(map(has_offset, function.constants)) and _in_64_bits(call, traced)
        return found or run_snapshot(False, function, traced)

    def would_round(path: Any, leaf: Any) -> bool:
        dtype = leaf.dtype if hasattr(leaf, "dtype") else np.dtype(type(leaf))
        # Nothing is subtracted from a class's constant, and traced it needs no new compilation.
        is_constant = path[-1] == jax.tree_util.GetAttrKey("constant") and not np.ndim(leaf)
        return dtype != jax.dtypes.canonicalize_dtype(dtype, True) and not is_constant

    long = {k: leaf for k, (path, leaf) in enumerate(leaves) if would_round(path, leaf)}
    kept = {k: x for k, x in long.items() if np.ndim(x) or loses_digits(np.asarray(x))}
    settings = {k: x for k, x in long.items() if k not in kept}

    def value(settings: dict[int, Any], traced: dict[int, Any]) -> Array:
        start, args = joined(kept, settings | traced)
        return objective(start, *args)

    # A traced number needs no new compilation.
    is_safe = settings and _goes_straight_to_jax(value, settings, others(long))
    wanted = kept if is_safe else long
    try:
        return keeping_digits(attempt, wanted)
    except jax.errors.TracerArrayConversionError as error:
        error.add_note("To index a NumPy array by a traced number, pass the array in args.")
        raise


def _in_64_bits(call: Callable[[Any], Descent[Array]], traced: Any) -> Descent[Array] | None:
    """Its result in the caller's types, or None if x64 would change more than digits."""
    dtype = device_type(float)

    def narrowed(x: Array) -> Array:
        # Upward, since the objective may be a bound.
        near = lax.optimization_barrier(x.astype(dtype))
        return jnp.where(near.astype(x.dtype) < x, jnp.nextafter(near, jnp.inf), near)

    try:
        with enable_x64(True):
            function, _ = snapshot(lambda: jax.tree.map(narrowed, call(traced)))
        return _run_wide(function) if only_gains_digits(function) else None
    except (TypeError, ValueError):  # A fault of the objective's own shows again in 32 bits.
        return None


_run_wide = wide(lambda function: function())


def _goes_straight_to_jax(function: Callable[..., Any], numbers: dict, *others: Any) -> bool:
    """Whether `function(numbers, *others)` leaves no arithmetic on the numbers to the host."""
    try:
        traced, _ = snapshot(function, numbers, *others)
    except Exception:  # A number may set a shape or a branch, or go to `math`.
        return False
    jaxpr = traced.program.jaxpr
    is_on_host = [isinstance(c, np.ndarray) for c in traced.constants] + [True] * len(numbers)
    names = on_inputs(jaxpr, itertools.compress(jaxpr.invars, is_on_host))
    return all(name == "convert_element_type" for name in names)


def lengthened(F: LinearClass, logs: Array) -> LinearClass:
    """F with the positive constants of term k longer by the factor exp(logs[k])."""
    terms = tuple(stretched(term, jnp.exp(logs[k])) for k, term in enumerate(F.terms))
    return LinearClass(terms, F._feature_names)


class _Visit(NamedTuple):
    point: Any
    value: Array
    gradient: Any


class _State(NamedTuple):
    proposal: Any
    last_finite: _Visit
    of_optimizer: Any
    damping: Array


def descend(
    objective: Callable[[Point], Array], start: Point, optimizer: Optimizer | None, steps: int
) -> tuple[Point, Array]:
    """Every point of an unconstrained descent, the start included, and its value."""
    if optimizer is None:
        optimizer = optax.adam(optax.cosine_decay_schedule(0.2, steps), b2=0.95)

    def step(state: _State, is_first: Array) -> tuple[_State, tuple[Point, Array]]:
        here = _Visit(state.proposal, *jax.value_and_grad(objective)(state.proposal))
        accepted = safe.all_finite(here) | is_first
        here = optax.tree.where(accepted, here, state.last_finite)
        damping = jnp.where(accepted, jnp.minimum(_RECOVERY * state.damping, 1), state.damping / 2)
        proposal, of_optimizer = updated(
            optimizer, objective, here.point, here.value, here.gradient, state.of_optimizer, damping
        )
        return _State(proposal, here, of_optimizer, damping), (here.point, here.value)

    value = jax.eval_shape(objective, start)
    blank = _Visit(start, jnp.zeros(value.shape, value.dtype), optax.tree.zeros_like(start))
    first = _State(start, blank, started(optimizer, start), jnp.ones((), jnp.float32))
    if in_shard_map():
        first, _ = varying_alike((first, objective(start)))
    return refusing_derivative(lax.scan(step, first, jnp.arange(steps + 1) == 0)[1], _NO_DERIVATIVE)

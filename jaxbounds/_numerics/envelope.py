"""Derivatives of an optimal value, taken from the solution and not from the iterations."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxbounds._numerics.chunks import chunked_under_vmap
from jaxbounds._numerics.nan_slopes import watched
from jaxbounds._numerics.precision import power_of_two
from jaxbounds._numerics.wide import widened

Problem = TypeVar("Problem")
Solution = TypeVar("Solution")
Value = TypeVar("Value")


def optimal_value(
    solve: Callable[[Problem], tuple[Value, Solution]],
    lagrangian: Callable[[Problem, Solution], Value],
    problem: Problem,
    follow: Callable[[Problem, Solution], Solution] | None = None,
) -> tuple[Value, Solution]:
    """`solve(problem)`, whose value has the derivative of `lagrangian` at the fixed solution.

    That is the envelope theorem. The solution is returned as a constant to `grad`. A second
    derivative needs the solution's own: that of `follow`, a Newton step from the fixed solution.
    Beyond that, derivatives raise. No function may close over a tracer: put every array into
    `problem`.
    """
    inner: Any = jax.custom_jvp(lambda problem: solve(problem))
    inner.defjvp(_refuse)
    if follow is not None:
        inner = _with_derivative(inner, lambda x, at: (lagrangian(x, at), follow(x, at)))
    value, solution = _with_derivative(inner, lambda x, at: (lagrangian(x, at), at))(problem)
    return value, jax.lax.stop_gradient(solution)


def _refuse(primals: Any, tangents: Any) -> Any:
    raise NotImplementedError(
        "jaxbounds has no second derivative of this result, and no third one of the trace bound: "
        "its gradient comes from a solver's solution. Use a first-order method, or finite "
        "differences of the gradient."
    )


def _with_derivative(solve: Callable, surrogate: Callable) -> Callable:
    """`solve`, with the derivative of `surrogate(problem, solution)` in the problem alone."""

    def derivative(primals: Any, tangents: Any) -> Any:
        value, solution = solve(*primals)
        moved, changes, with_moved = _moving(primals[0], tangents[0])

        def along_moving(moved: list[Array]) -> Any:
            return surrogate(with_moved(primals[0], moved), solution)

        return (value, solution), jax.jvp(along_moving, [moved], [changes])[1]

    wrapped = jax.custom_jvp(lambda problem: solve(problem))
    wrapped.defjvp(derivative, symbolic_zeros=True)
    return wrapped


def with_slopes_of(value: Array, other: Array) -> Array:
    """`value`, with every derivative of `other`, which is computed only for those."""
    return _first(jax.lax.stop_gradient(value), other)


@jax.custom_jvp
def _first(value: Array, other: Array) -> Array:
    # Under `vmap` it has to be batched like its rule. The compiler drops `other`.
    return jnp.where(True, value, other)


_first.defjvp(lambda primals, tangents: (_first(*primals), tangents[1]))


def knowing_if_first_moves(function: Callable[..., Value]) -> Callable[..., Value]:
    """`function(moves, *arguments)`, where `moves` says if the first is being differentiated."""

    def derivative(primals: Any, tangents: Any) -> Any:
        moved, changes, with_moved = _moving(primals, tangents)
        moves = bool(_moving(primals[0], tangents[0])[0])
        return jax.jvp(lambda x: function(moves, *with_moved(primals, x)), [moved], [changes])

    wrapped = jax.custom_jvp(lambda *arguments: function(False, *arguments))
    wrapped.defjvp(derivative, symbolic_zeros=True)
    return wrapped


def _moving(tree: Any, tangents: Any) -> tuple[list[Array], list[Array], Callable]:
    """The leaves that move, their tangents, and a function that replaces them in such a tree."""
    leaves, structure = jax.tree.flatten(tree)
    changes = structure.flatten_up_to(tangents)
    moving = [i for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)]

    def with_moved(tree: Any, moved: list[Array]) -> Any:
        replaced = dict(zip(moving, moved, strict=True))
        return structure.unflatten(replaced.get(i, x) for i, x in enumerate(jax.tree.leaves(tree)))

    return [leaves[i] for i in moving], [changes[i] for i in moving], with_moved


def with_chunked_gradient(function: Callable[..., Array], width: int) -> Callable[..., Array]:
    """A scalar function. Under `vmap` its gradient is taken in chunks, and is all that is kept."""

    def derivative(primals: Any, tangents: Any) -> Any:
        moved, changes, with_moved = _moving(primals, tangents)

        def gradient(moved: list[Array], primals: Any) -> list[tuple[Array, Array]]:
            slopes = jax.grad(lambda moved: function(*with_moved(primals, moved)))(widened(moved))
            return [_in_units(*pair) for pair in zip(slopes, moved, strict=True)]

        chunked = jax.custom_jvp(lambda *x: chunked_under_vmap(gradient, width)(*x))
        # Under `vmap`, the rule's results have to be batched like the function's.
        chunked.defjvp(lambda x, changes: (chunked(*x), jax.jvp(gradient, x, changes)[1]))
        value, pairs = wrapped(*primals), zip(chunked(moved, primals), changes, strict=True)
        return value, sum(
            unit * (slope * change.astype(slope.dtype)).sum(dtype=value.dtype)
            for (slope, unit), change in pairs
        )

    wrapped: Any = jax.custom_jvp(function)
    wrapped.defjvp(derivative, symbolic_zeros=True)
    return wrapped


def _in_units(slope: Array, leaf: Array) -> tuple[Array, Array]:
    """A narrow leaf's slope is kept in float32, whose range it may leave, so it gets a unit."""
    if leaf.dtype == jnp.float64:
        return slope, jnp.ones(())
    unit = power_of_two(jnp.abs(slope).max(initial=0))
    return (slope / unit).astype(jnp.float32), unit


def without_derivative(value: Array, inputs: Any, name: str) -> Array:
    """`value`, which depends on `inputs` in a way that has no derivative here.

    In reverse mode, asking for one raises. Forward mode computes all of a result's derivatives,
    wanted or not, so there it is NaN.
    """

    def refuse(_: Any) -> None:
        raise NotImplementedError(
            f"jaxbounds has no derivative of {name}. Differentiate trace_bound or an estimate's "
            "mean, or pass this value through jax.lax.stop_gradient before you combine it."
        )

    def derivative(primals: Any, tangents: Any) -> Any:
        value = primals[0]
        moving = [x.sum() for x in jax.tree.leaves(tangents) if not isinstance(x, SymbolicZero)]
        change = jnp.broadcast_to(sum(x.astype(value.dtype) for x in moving), value.shape)
        return value, watched(change * jnp.nan, refuse)

    wrapped = jax.custom_jvp(lambda value, _: value)
    wrapped.defjvp(derivative, symbolic_zeros=True)
    return wrapped(jax.lax.stop_gradient(value), inputs)

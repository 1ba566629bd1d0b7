"""Derivatives of an optimal value, taken from the solution and not from the iterations."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

Problem = TypeVar("Problem")
Solution = TypeVar("Solution")


def optimal_value(
    solve: Callable[[Problem], tuple[Array, Solution]],
    lagrangian: Callable[[Problem, Solution], Array],
    problem: Problem,
) -> tuple[Array, Solution]:
    """`solve(problem)`, whose value has the derivative of `lagrangian` at the fixed solution.

    That is the envelope theorem. The solution is a constant to `grad`. A second derivative
    would need the solution's own, so it raises. Neither function may close over a tracer: put
    every array into `problem`.
    """

    @jax.custom_jvp
    def solve_for_derivative(problem: Problem) -> tuple[Array, Solution]:
        return solve(problem)

    @solve_for_derivative.defjvp
    def refuse(primals: Any, tangents: Any) -> Any:
        raise NotImplementedError(
            "jaxbounds has no second derivatives of this bound: its gradient comes from a "
            "solver's solution. Use a first-order method, or finite differences of the gradient."
        )

    @jax.custom_jvp
    def solve_for_value(problem: Problem) -> tuple[Array, Solution]:
        return solve(problem)

    def derivative(primals: Any, tangents: Any) -> Any:
        value, solution = solve_for_derivative(*primals)
        # Leaves that do not move are kept out, so no work is spent on their zero tangents.
        leaves, tree = jax.tree.flatten(primals[0])
        changes = tree.flatten_up_to(tangents[0])
        moving = [i for i, change in enumerate(changes) if not isinstance(change, _Zero)]

        def along_moving(*moved: Array) -> Array:
            replaced = dict(zip(moving, moved, strict=True))
            whole = [replaced.get(i, leaf) for i, leaf in enumerate(leaves)]
            return lagrangian(tree.unflatten(whole), solution)

        _, change = jax.jvp(along_moving, [leaves[i] for i in moving], [changes[i] for i in moving])
        return (value, solution), (change, jax.tree.map(_zero_tangent, solution))

    solve_for_value.defjvp(derivative, symbolic_zeros=True)
    value, solution = solve_for_value(problem)
    return value, jax.lax.stop_gradient(solution)


_Zero = jax.custom_derivatives.SymbolicZero


def _zero_tangent(leaf: Array) -> Any:
    if jax.numpy.issubdtype(leaf.dtype, np.floating):
        return jax.numpy.zeros_like(leaf)
    return np.zeros(leaf.shape, jax.dtypes.float0)

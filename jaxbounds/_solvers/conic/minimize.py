"""The least sum of losses over a convex class."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics import envelope, safe
from jaxbounds._numerics.precision import dot, eps, gram
from jaxbounds._solvers.conic import factor, newton
from jaxbounds._solvers.conic.block import State, norm
from jaxbounds._solvers.conic.centre import find_centre
from jaxbounds._solvers.conic.dual import lagrangian_terms, multipliers_of, proves_empty
from jaxbounds._solvers.conic.feasible import holds_origin, interior_of
from jaxbounds._solvers.conic.losses import Loss
from jaxbounds._solvers.conic.newton import Newton, States, chosen
from jaxbounds._solvers.conic.program import Program, program_of

_STEPS = 80
# The search starts among images of about this size.
_TYPICAL_IMAGE = 4.0


class Minimum(NamedTuple):
    """A point β of the class, its value, and an estimate of how far that is above the least."""

    beta: Array
    value: Array
    gap: Array
    empty: Array


def minimize(kind: Loss, F: LinearClass) -> Minimum:
    """Minimizes a loss whose targets are of order 1. `value` has gradients to it and to F."""
    p = kind.matrix.shape[1]

    def posed(problem: Any) -> tuple[Loss, Program]:
        matrix, target, F = problem
        program = program_of(F, p)
        matrix = jnp.pad(matrix * program.unit, ((0, 0), (0, len(program.free) - p)))
        return dataclasses.replace(kind, matrix=matrix, target=target), program

    def solve(problem: Any) -> tuple[Array, Any]:
        return _solve(*posed(problem), holds_origin(problem[2]))

    def lagrangian(problem: Any, solution: Any) -> Array:
        (loss, program), (x, z, ys) = posed(problem), solution[0]
        return loss.minorant(x, z) - lagrangian_terms(program, x, ys)

    value, (_, beta, gap, empty) = envelope.optimal_value(
        solve, lagrangian, (kind.matrix, kind.target, F)
    )
    return Minimum(beta, value, gap, empty)


def _solve(loss: Loss, program: Program, origin: Array) -> tuple[Array, Any]:
    p = len(program.unit)
    # A ridge that fades with the barrier keeps the path at the scale of the data.
    ridge = safe.norm(loss.matrix, axis=0) / (_TYPICAL_IMAGE * len(loss.matrix) ** 0.5)
    ridge = jnp.where(ridge > 0, ridge, 1 / program.longest).at[p:].set(0)
    program = dataclasses.replace(program, shortest=jnp.minimum(program.shortest, 1 / ridge.max()))
    centre, _ = find_centre(program, ridge)
    blocks = (loss, *centre.blocks)
    degree = loss.degree + centre.degree
    floor = 16 * eps(ridge) * loss.value(jnp.zeros_like(ridge))
    aim = eps(ridge) ** 0.5 / 32 if eps(ridge) > 1e-10 else 1e-8

    def doubt(T: Array, states: States) -> Array:
        """What the dual residual may hide, if the least point is as near as on the path."""
        residual = norm(dot(newton.residual(blocks, states, jnp.zeros_like(ridge)), T))
        return residual * (residual + jnp.sqrt(degree * newton.gap(states)))

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        steps, _, x, T, states = carry
        system = Newton([block.whitened(T) for block in blocks], states)
        level, spring = newton.gap(states) / degree, ridge[:, None] * T
        root = factor.inverse_root(system.hessian() + level * gram(spring))
        force = -level * dot(ridge * x, spring)
        dx, new_states, length = system.mehrotra(factor.root_solver(root), jnp.zeros_like(x), force)
        after = x + dot(T, dx), dot(T, root), new_states
        gap, wanted = newton.gap(new_states), aim * loss.value(after[0]) + floor * aim**0.5
        moved = jnp.isfinite(gap + after[0].sum()) & (gap > 0) & (length > 1e-6)
        done = (gap + doubt(after[1], new_states) <= wanted) | (gap <= wanted / 1000) | ~moved
        return steps + 1, done, *chosen(moved, after, (x, T, states))

    level = (loss.value(centre.x) + floor + eps(ridge)) / degree
    states = [State(s, jax.tree.map(lambda z: level * z, z), t) for s, z, t in centre.states]
    start = (
        centre.x,
        centre.T * jnp.minimum(level, 1) ** -0.5,
        (loss.central(centre.x, level), *states),
    )
    *_, x, T, states = lax.while_loop(
        lambda carry: ~carry[1] & (carry[0] < _STEPS), step, (jnp.int32(0), False, *start)
    )

    point, found = interior_of(program, centre).repair(x)
    value = jnp.where(found, loss.value(point), jnp.inf)
    at_origin = loss.value(jnp.zeros_like(x))
    point, value = chosen(origin & (at_origin <= value), (0 * x, at_origin), (point, value))
    ys = multipliers_of(program, states[1:])
    least = loss.minorant(x, states[0].z) - lagrangian_terms(program, x, ys, False)
    gap = value - jnp.maximum(least - doubt(T, states), 0) - floor
    empty = proves_empty(program, centre, None) & (value == jnp.inf)
    return value, ((x, states[0].z, ys), point[:p] * program.unit, gap, empty)

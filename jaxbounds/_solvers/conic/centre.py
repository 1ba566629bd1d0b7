"""The analytic centre of a class, found once for all the problems over it.

Constraints that leave out 0 start loosened, and Newton's method tightens them as it centres.
Where the class has no interior, the tightening stops a few roundings short.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._numerics import linalg, safe
from jaxbounds._numerics.precision import dot, eps, gram
from jaxbounds._solvers.conic.block import Bound
from jaxbounds._solvers.conic.newton import Newton, States, chosen, inverse_root, moved, solver
from jaxbounds._solvers.conic.power import Power
from jaxbounds._solvers.conic.program import Program

_TIGHTENING_STEPS, _STEPS = 120, 150


class Centre(NamedTuple):
    """A central point x of `blocks`, which hold the class. T whitens the barrier's Hessian."""

    x: Array
    T: Array
    blocks: tuple[Bound, ...]
    states: States

    @property
    def size(self) -> Array:
        """How large each entry of a typical point is."""
        return jnp.abs(self.x) + safe.norm(self.T, axis=1)

    @property
    def degree(self) -> float:
        return sum(block.degree for block in self.blocks)


def find_centre(program: Program, ridge: Array) -> tuple[Centre, Array]:
    """The minimizer of the barrier plus ½‖ridge ∘ x‖², and the number of steps to it."""
    x = jnp.zeros_like(ridge)
    guess = program.longest * jnp.ones_like(x)
    clearance = 8 * math.sqrt(4 + sum(block.degree for block in program.blocks))

    def loosened(block: Bound) -> Bound:
        clear = block.constant > clearance * block.rounding(guess)
        return block.with_constant(jnp.where(clear, block.constant, program.longest))

    def step(carry: tuple[Centre, Array, Array, Array]) -> tuple[Centre, Array, Array, Array]:
        centre, steps, length, _ = carry
        # After a short step the point is badly centred, and the next one only centres.
        may_tighten = (steps < _TIGHTENING_STEPS) & (length > 0.3)
        tighter = _tightened(program, centre, clearance)
        pairs = zip(tighter, centre.blocks, strict=True)
        tight = jnp.stack([(new.constant == old.constant).all() for new, old in pairs]).all()
        targets = chosen(may_tighten, tighter, centre.blocks)

        newton = toward(centre, targets)
        spring = ridge[:, None] * centre.T
        root = inverse_root(newton.hessian() + gram(spring))
        dx, changes = newton.direction(solver(root), -dot(ridge * centre.x, spring), 1.0)
        rate = newton.rate(changes)
        length = newton.step_length(changes)

        def advanced(old: Bound, new: Bound) -> Bound:
            return old.with_constant(new.constant + (1 - length) * (old.constant - new.constant))

        after = Centre(
            centre.x + length * dot(centre.T, dx),
            dot(centre.T, root),
            tuple(map(advanced, centre.blocks, targets)),
            moved(centre.states, changes, length),
        )
        # A root that is large against its diagonal was only the first pass of the whitening.
        whitened = (jnp.abs(root) * jnp.sqrt(jnp.diag(newton.hessian()))[:, None]).max() < 100
        settled = whitened & (rate < 0.1) & (jnp.linalg.norm(dx) < 0.5 * jnp.abs(root).max())
        finite = safe.all_finite(after)
        done = ~finite | (settled & (tight | (steps >= _TIGHTENING_STEPS)))
        return chosen(finite, after, centre), steps + 1, length, done

    blocks = tuple(map(loosened, program.blocks))
    states = tuple(block.central(block.slack(x, block.start()), block.start()) for block in blocks)
    start = Centre(x, jnp.diag(guess), blocks, states)
    centre, steps, _, _ = lax.while_loop(
        lambda carry: ~carry[3] & (carry[1] < _STEPS),
        step,
        (start, jnp.int32(0), jnp.ones((), x.dtype), jnp.asarray(False)),
    )
    return centre, steps


def toward(centre: Centre, targets: tuple[Bound, ...]) -> Newton:
    """The whitened Newton system whose full step takes the constants to those of `targets`."""
    drifts = [
        jax.tree.map(jnp.subtract, target.slack(centre.x, state.t), state.s)
        for target, state in zip(targets, centre.states, strict=True)
    ]
    return Newton([block.whitened(centre.T) for block in centre.blocks], centre.states, drifts)


def _crowd(centre: Centre, values: list[Array]) -> Array:
    """The sum of one value for each constraint, weighted by its barrier's parameter."""
    pairs = zip(centre.blocks, values, strict=True)
    return functools.reduce(jnp.add, (block.degree * value.mean() for block, value in pairs))


def _tightened(program: Program, centre: Centre, clearance: float) -> tuple[Bound, ...]:
    """The true constants, except where they would leave less room than rounding needs."""
    rooms = [-block.excess(centre.x) for block in centre.blocks]
    errors = [block.rounding(centre.size) for block in centre.blocks]
    near = [(room < clearance * e).astype(e.dtype) for room, e in zip(rooms, errors, strict=True)]
    needed = 8 * jnp.sqrt(4 + _crowd(centre, near))

    def tightened(true: Bound, loose: Bound, room: Array, error: Array) -> Bound:
        floor = needed * error + eps(room) * program.shortest
        partly = loose.constant - jnp.where(room > floor, room - 0.7 * floor, 0)
        return loose.with_constant(
            jnp.where(room > 10 * floor, true.constant, jnp.maximum(true.constant, partly))
        )

    return tuple(map(tightened, program.blocks, centre.blocks, rooms, errors))


def enclosure(centre: Centre, free: Array) -> tuple[Array, Array]:
    """T and `reach` with ‖T⁻¹(x − centre)‖₂ ≤ reach over the class, where free entries are 0.

    `reach` is ν/(1 − λ), for the barrier's parameter ν and Newton decrement λ, or +∞.
    """
    x, size = centre.x, centre.size
    blocks, states = [], []
    for block, state in zip(centre.blocks, centre.states, strict=True):
        # The slacks are rounded, so they stand for a slightly larger class.
        outer = block.with_constant(block.constant + 2 * block.rounding(jnp.abs(x)))
        states.append(outer.central(outer.slack(x, state.t), state.t))
        outer = dataclasses.replace(outer, curved=False) if isinstance(outer, Power) else outer
        blocks.append(outer.whitened(centre.T))
    newton = Newton(blocks, tuple(states))
    root = linalg.inverse_root(newton.hessian() + jnp.diag(free.astype(x.dtype)))
    # Stopping halfway through the solve gives the gradient in the whitened coordinates.
    gradient, _ = newton.direction(lambda v: dot(v, root), jnp.zeros_like(x), 1.0)
    T = dot(centre.T, root)

    rooms = [-block.excess(x) for block in centre.blocks]
    size = safe.norm(T, axis=1)
    pairs = zip(centre.blocks, rooms, strict=True)
    noise = jnp.sqrt(_crowd(centre, [jnp.square(b.rounding(size) / room) for b, room in pairs]))
    decrement = safe.norm(gradient) + 2 * noise
    interior = jnp.stack([(room > 0).all() for room in rooms]).all()
    for block, state in zip(blocks, states, strict=True):
        if isinstance(block, Power):
            interior &= jnp.stack([(s > 0).all() for s in state.s]).all()
    # A large root means that only the ridge, or rounding, made the Hessian definite.
    proved = interior & (decrement < 0.8) & (jnp.abs(root).max() < 30)
    return jnp.where(proved, T, centre.T), jnp.where(
        proved, centre.degree / (1 - decrement), jnp.inf
    )

"""The analytic centre of a class, found once for all the problems over it.

Constraints that leave out 0 start loosened, and Newton's method tightens them as it centres.
Where the class has no interior, the tightening stops a few roundings short.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics.precision import dot, eps, gram
from jaxbounds._numerics.trees import chosen, moved
from jaxbounds._solvers.conic import factor
from jaxbounds._solvers.conic.block import Bound, Plain, joined, norm
from jaxbounds._solvers.conic.newton import Newton, States, gap
from jaxbounds._solvers.conic.program import Program

_TIGHTENING_STEPS, _STEPS = 120, 150
# The share of the way to the boundary that a step goes.
_REACH = 0.9


class Centre(NamedTuple):
    """A central point x of `blocks`, which hold the class. T whitens the barrier's Hessian."""

    x: Array
    T: Array
    blocks: tuple[Bound, ...]
    states: States

    @property
    def size(self) -> Array:
        """How large each entry of a typical point is."""
        return jnp.abs(self.x) + norm(self.T)

    @property
    def degree(self) -> float:
        return sum(block.degree for block in self.blocks)


def find_centre(program: Program, ridge: Array) -> Centre:
    """The minimizer of the barrier plus ½‖ridge ∘ x‖²."""
    x = jnp.zeros_like(ridge)
    guess = program.longest * jnp.ones_like(x)
    clearance = 8 * math.sqrt(4 + sum(block.degree for block in program.blocks))

    def loosened(block: Bound) -> Bound:
        clear = block.constant > clearance * block.rounding(guess)
        return block.with_constant(jnp.where(clear, block.constant, program.longest))

    def step(carry: tuple[Centre, Array, Array, Array]) -> tuple[Centre, Array, Array, Array]:
        centre, steps, length, _ = carry
        present, tighter = constants(centre.blocks), _tightened(program, centre, clearance)
        # After a short step the point is badly centred, and the next one only centres.
        may_tighten = (steps < _TIGHTENING_STEPS) & (length > 0.3)
        target = jnp.where(may_tighten, tighter, jnp.maximum(tighter, present))

        system = toward(centre, _with_constants(centre.blocks, target))
        spring = ridge[:, None] * centre.T
        H = system.hessian() + gram(spring)
        root = factor.inverse_root(H)
        dx, changes = system.direction(factor.root_solver(root), -dot(ridge * centre.x, spring), 1)
        rate = system.rate(changes)
        length = _REACH / jnp.maximum(rate, _REACH)
        after = Centre(
            centre.x + length * dot(centre.T, dx),
            dot(centre.T, root),
            _with_constants(centre.blocks, target + (1 - length) * (present - target)),
            moved(centre.states, changes, length),
        )
        # A pivot far below its diagonal entry makes this only a first pass of the whitening.
        whitened = (jnp.square(jnp.diag(root)) * jnp.diag(H)).max() < 1e3
        settled = whitened & (rate < 0.1) & (dot(dx, dot(H, dx)) < 0.1)
        tight = (tighter == present).all() | (steps >= _TIGHTENING_STEPS)
        finite = jnp.isfinite(gap(after.states) + after.x.sum())
        return chosen(finite, after, centre), steps + 1, length, ~finite | (settled & tight)

    blocks = tuple(map(loosened, program.blocks))
    states = tuple(block.central(block.slack(x, block.start()), block.start()) for block in blocks)
    start = Centre(x, jnp.diag(guess), blocks, states)
    return lax.while_loop(
        lambda carry: ~carry[3] & (carry[1] < _STEPS),
        step,
        (start, jnp.int32(0), jnp.ones((), x.dtype), jnp.asarray(False)),
    )[0]


def toward(centre: Centre, targets: tuple[Bound, ...]) -> Newton:
    """The whitened Newton system whose full step takes the constants to those of `targets`."""
    drifts = [
        jax.tree.map(jnp.subtract, target.slack(centre.x, state.t), state.s)
        for target, state in zip(targets, centre.states, strict=True)
    ]
    return Newton([block.whitened(centre.T) for block in centre.blocks], centre.states, drifts)


def _degrees(blocks: tuple[Bound, ...]) -> Array:
    """Each constraint's share of the barrier's parameter."""
    return joined([jnp.full_like(b.constant, b.degree / b.constant.size) for b in blocks])


def constants(blocks: tuple[Bound, ...]) -> Array:
    return joined([block.constant for block in blocks])


def _with_constants(blocks: tuple[Bound, ...], values: Array) -> tuple[Bound, ...]:
    parts = jnp.split(values, np.cumsum([block.constant.size for block in blocks])[:-1])
    pairs = zip(blocks, parts, strict=True)
    return tuple(block.with_constant(part.reshape(block.constant.shape)) for block, part in pairs)


def _tightened(program: Program, centre: Centre, clearance: float) -> Array:
    """The true constants, except where they would leave less room than rounding needs."""
    room = -joined([block.excess(centre.x) for block in centre.blocks])
    error = joined([block.rounding(centre.size) for block in centre.blocks])
    degrees, true, present = (
        _degrees(centre.blocks),
        constants(program.blocks),
        constants(centre.blocks),
    )
    crowd = jnp.where(room < clearance * error, degrees, 0).sum()
    floor = 8 * jnp.sqrt(4 + crowd) * error + eps(room) * program.shortest
    # At a centre this is at most ν unless the class is empty. Far above, the proof is at hand.
    pressure = (degrees * (present - true) / jnp.maximum(room, floor)).sum()
    spare = jnp.where(room > 10 * floor, jnp.inf, jnp.where(room > floor, room - 0.7 * floor, 0))
    spare = jnp.where(pressure < centre.degree * eps(room) ** -0.75, spare, 0)
    squeezed = (room < floor / 4) & (pressure > 0)
    return jnp.where(squeezed, present + floor / 2, jnp.maximum(true, present - spare))


def enclosure(centre: Centre, free: Array) -> tuple[Array, Array]:
    """T and `reach` with ‖T⁻¹(x − centre)‖₂ ≤ reach over the class, where free entries are 0.

    `reach` is ν/(1 − λ), for the barrier's parameter ν and Newton decrement λ, or +∞.
    """
    x, error = centre.x, joined([block.rounding(jnp.abs(centre.x)) for block in centre.blocks])
    # The slacks are rounded, so they stand for a slightly larger class.
    outer = _with_constants(centre.blocks, constants(centre.blocks) + 2 * error)
    pairs = list(zip(outer, centre.states, strict=True))
    states = tuple(block.central(block.slack(x, state.t), state.t) for block, state in pairs)
    system = Newton([block.tangent().whitened(centre.T) for block in outer], states)
    H = system.hessian()
    root = factor.inverse_root(H)
    T = dot(centre.T, root)

    # The auxiliary variables have a part of the decrement too.
    each = zip(outer, states, system.respond(None, 1), strict=True)
    lifted = [(state.s, change.s) for block, state, change in each if not isinstance(block, Plain)]
    relative = [jax.tree.map(jnp.divide, ds, s) for s, ds in lifted]
    decrement = norm(joined([dot(system.force(jnp.zeros_like(x), 1), root), relative]))

    room = -joined([block.excess(x) for block in centre.blocks])
    error = joined([block.rounding(norm(T)) for block in centre.blocks])
    decrement += 2 * norm(jnp.sqrt(_degrees(centre.blocks)) * error / room)
    interior = (joined([room, [s for s, _ in lifted]]) > 0).all()
    # A large root means that only the ridge, or rounding, made the Hessian definite.
    definite = (jnp.square(root).sum() < 1000 + 2 * len(x)) & (free | (jnp.diag(H) > 0)).all()
    proved = interior & definite & (decrement < 0.8)
    # Constraints with a matrix of zeros take no part.
    degree = jnp.where(error > 0, _degrees(centre.blocks), 0).sum()
    reach = jnp.where(proved, 1.01 * degree / (1 - decrement), jnp.inf)
    return jnp.where(proved, T, centre.T), reach

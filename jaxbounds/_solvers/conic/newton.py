"""Newton's method on the central path, for one problem."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._numerics import linalg
from jaxbounds._numerics.precision import eps
from jaxbounds._solvers.conic.block import Block, State

States = tuple[State, ...]
Solve = Callable[[Array], Array]

# The share of the way to the boundary that a step goes. More stalls float32 and curved slacks,
# and leaves the iterates too far off the path for a derivative.
FRACTION = 0.95
# In eps, how far a diagonal is raised. More would stall the steps of float32.
_FLOAT32_SHIFT, _SHIFT = 1, 8


class Step(NamedTuple):
    """A Newton step, the shares of it that slacks and multipliers can take, and the gap then."""

    dx: Array
    changes: States
    primal: Array
    dual: Array
    gap: Array

    def advances(self, least: float) -> Array:
        """Whether it is sound, and longer than this."""
        is_sound = (self.gap > 0) & jnp.isfinite(self.gap + self.dx.sum())
        return is_sound & (jnp.maximum(self.primal, self.dual) > least)


class Newton:
    """The linearized conditions for maximizing vᵀx over the blocks, at one state."""

    def __init__(self, blocks: Sequence[Block], states: States):
        self.blocks, self.states = blocks, states
        self.parts = [block.linearize(state) for block, state in zip(blocks, states, strict=True)]
        self.zeros = [0.0] * len(blocks)

    def with_low_rank(self, H: Array) -> Array:
        """H plus the blocks' terms of rank one."""
        rows = (row for part in self.parts if part.low_rank is not None for row in part.low_rank)
        return sum((row[:, None] * row for row in rows), H)

    def hessian(self) -> Array:
        pairs = zip(self.blocks, self.parts, strict=True)
        return self.with_low_rank(functools.reduce(jnp.add, (b.gram(p.weights) for b, p in pairs)))

    def respond(self, dx: Array | None, missing: Sequence[Any], targets: Sequence[Any]) -> States:
        """The changes of s and t, and the new z, when x moves by dx, or stays if that is None."""
        du = self.zeros if dx is None else [block.image(dx) for block in self.blocks]
        each = zip(self.parts, du, missing, targets, strict=True)
        return tuple(part.respond(*arguments) for part, *arguments in each)

    def direction(self, solve: Solve, v: Array, *aim: Any) -> tuple[Array, States]:
        """The step in x and in the states, where `aim` is what `respond` takes after dx."""
        dx = solve(residual(self.blocks, self.respond(None, *aim), v))
        pairs = zip(self.respond(dx, *aim), self.states, strict=True)
        return dx, tuple(new._replace(z=new.z - old.z) for new, old in pairs)

    def rate(self, points: Iterable[Array], changes: Iterable[Array]) -> Array:
        """1/α for the longest step α that keeps slacks, or multipliers, in the blocks' cones."""
        each = zip(self.blocks, points, changes, strict=True)
        return functools.reduce(jnp.maximum, (block.rate(at, by) for block, at, by in each))

    def advanced(self, changes: States, primal: Array, dual: Array) -> States:
        def moved(at: State, by: State) -> State:
            t = None if at.t is None else at.t + primal * by.t
            return State(at.s + primal * by.s, at.z + dual * by.z, t)

        return tuple(map(moved, self.states, changes))

    def mehrotra(
        self,
        solve: Solve,
        v: Array,
        fading: Any = 0.0,
        fraction: Any = FRACTION,
        unroll: bool = False,
    ) -> Step:
        """Mehrotra's predictor and corrector. `fading` is a part of v that shrinks with μ."""
        missing = [b.missing(state) for b, state in zip(self.blocks, self.states, strict=True)]
        before, degree = gap(self.states), sum(block.degree for block in self.blocks)
        is_affine = all(block.is_affine for block in self.blocks)

        def attempt(_: Array, last: Step) -> Step:
            centring = jnp.clip(last.gap / before, 0, 1) ** 3
            pairs = zip(self.parts, last.changes, strict=True)
            targets = [part.target(centring * before / degree, change) for part, change in pairs]
            dx, changes = self.direction(solve, v + centring * fading, missing, targets)
            rates = (
                self.rate((at.s for at in self.states), (by.s for by in changes)),
                self.rate((at.z for at in self.states), (by.z for by in changes)),
            )
            if not is_affine:
                rates = (jnp.maximum(*rates),) * 2
            primal, dual = (fraction / jnp.maximum(rate, fraction) for rate in rates)
            return Step(dx, changes, primal, dual, gap(self.advanced(changes, primal, dual)))

        zero = jnp.zeros_like(before)
        still = Step(jnp.zeros_like(v), jax.tree.map(jnp.zeros_like, self.states), zero, zero, zero)
        return lax.fori_loop(0, 2, attempt, still, unroll=unroll)


def gap(states: Sequence[State]) -> Array:
    """sᵀz, the duality gap of a feasible state."""
    return functools.reduce(jnp.add, ((state.s * state.z).sum() for state in states))


def residual(blocks: Sequence[Block], states: Sequence[State], v: Any) -> Array:
    """What the multipliers leave of v."""
    for block, state in zip(blocks, states, strict=True):
        v = v - block.adjoint(block.multipliers(state.z))
    return v


def solver(H: Array) -> Solve:
    """Solves with H, of which it reads the upper triangle."""
    return linalg.cholesky_solver(_shifted(H))


def inverse_root(H: Array) -> Array:
    """Upper triangular T with TTᵀ ≈ H⁻¹, also where H is singular by rounding."""
    return linalg.inverse_root(_shifted(H).T)


def _shifted(H: Array) -> Array:
    """The diagonal is raised by its rounding, and from 0 to 1, so that a factor exists."""
    shift = eps(H) * (_FLOAT32_SHIFT if H.dtype == jnp.float32 else _SHIFT)
    return jnp.where(jnp.eye(len(H), dtype=bool), H * (1 + shift) + (H == 0), H)

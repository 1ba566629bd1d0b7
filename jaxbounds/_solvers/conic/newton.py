"""Newton's method on the central path, for one problem."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._numerics.trees import moved
from jaxbounds._solvers.conic.block import Block, Plain, State, combined
from jaxbounds._solvers.conic.factor import Solve

States = tuple[State, ...]

# The share of the way to the boundary that a step goes. Much more stalls float32.
_REACH = 0.95


class Newton:
    """The linearized conditions for maximizing vᵀx over the blocks, at one state."""

    def __init__(
        self, blocks: Sequence[Block], states: States, drifts: Sequence[Any] | None = None
    ):
        self.blocks, self.states = blocks, states
        pairs = list(zip(blocks, states, strict=True))
        self.parts = [block.linearize(state) for block, state in pairs]
        self.drifts = [block.drift(state) for block, state in pairs] if drifts is None else drifts

    def weights(self) -> Array:
        return jnp.concatenate([part.weights for part in self.parts])

    def with_spikes(self, H: Array) -> Array:
        """H plus the blocks' terms of rank one."""
        rows = (row for part in self.parts if part.spikes is not None for row in part.spikes)
        return sum((row[:, None] * row for row in rows), H)

    def hessian(self) -> Array:
        pairs = zip(self.blocks, self.parts, strict=True)
        return self.with_spikes(functools.reduce(jnp.add, (b.gram(p.weights) for b, p in pairs)))

    def respond(
        self, dx: Array | None, level: Array | float, predicted: States | None = None
    ) -> States:
        """The change of the states when x moves by dx, or stays if that is None."""
        images = [
            jnp.zeros_like(b.matrix[:, 0]) if dx is None else b.image(dx) for b in self.blocks
        ]
        each = zip(self.parts, images, self.drifts, predicted or [None] * len(images), strict=True)
        return tuple(part.respond(du, drift, level, old) for part, du, drift, old in each)

    def force(self, v: Array, level: Array | float, predicted: States | None = None) -> Array:
        """The right-hand side for the step toward the path's point at `level`."""
        return residual(self.blocks, moved(self.states, self.respond(None, level, predicted), 1), v)

    def direction(
        self, solve: Solve, v: Array, level: Array | float, predicted: States | None = None
    ) -> tuple[Array, States]:
        dx = solve(self.force(v, level, predicted))
        return dx, self.respond(dx, level, predicted)

    def rates(self, changes: States) -> tuple[Array, Array]:
        """1/α for the longest step α that keeps the slacks, and the multipliers, in their cones."""
        each = list(zip(self.blocks, self.states, changes, strict=True))
        primal = functools.reduce(jnp.maximum, (b.rate(at.s, by.s) for b, at, by in each))
        dual = functools.reduce(jnp.maximum, (b.rate(at.z, by.z) for b, at, by in each))
        return primal, dual

    def rate(self, changes: States) -> Array:
        return jnp.maximum(*self.rates(changes))

    def advance(self, changes: States, reach: float) -> tuple[States, Array, Array]:
        """The states after a step of at most `reach` of the way out, and its two lengths."""
        apart = all(block.is_affine for block in self.blocks)
        rates = self.rates(changes) if apart else (self.rate(changes),) * 2
        primal, dual = (reach / jnp.maximum(rate, reach) for rate in rates)
        states = tuple(
            State(moved(at.s, by.s, primal), moved(at.z, by.z, dual), moved(at.t, by.t, primal))
            for at, by in zip(self.states, changes, strict=True)
        )
        return states, primal, dual

    def mehrotra(
        self, solve: Solve, v: Array, fading: Array | float = 0.0
    ) -> tuple[Array, States, Array]:
        """A predictor and a corrector: the step in x, the new states and the step's length.

        `fading` is a part of v that shrinks with the level.
        """
        level = gap(self.states) / sum(block.degree for block in self.blocks)
        # At level 0 the multipliers of plain constraints vanish from the right-hand side.
        plain = all(isinstance(block, Plain) for block in self.blocks)
        predicted = self.respond(solve(v if plain else self.force(v, 0.0)), 0.0)
        left = (gap(self.advance(predicted, 1.0)[0]) / gap(self.states)).clip(0, 1) ** 3
        dx, changes = self.direction(solve, v + fading * left, level * left, predicted)
        states, primal, dual = self.advance(changes, _REACH)
        return primal * dx, states, jnp.maximum(primal, dual)


def gap(states: States) -> Array:
    """sᵀz, the duality gap of a feasible state."""
    products = [jax.tree.map(jnp.multiply, state.s, state.z) for state in states]
    return combined(jnp.add, jnp.sum, products)


def residual(blocks: Sequence[Block], states: States, v: Array) -> Array:
    """What the multipliers leave of v."""
    for block, state in zip(blocks, states, strict=True):
        v = v - block.pull(block.multipliers(state.z))
    return v

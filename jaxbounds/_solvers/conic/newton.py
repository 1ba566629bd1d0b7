"""Newton's method on the central path, for one problem."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._numerics import linalg
from jaxbounds._numerics.precision import dot, eps, gram
from jaxbounds._solvers.conic.block import Block, State

Tree = TypeVar("Tree")
States = tuple[State, ...]
Solve = Callable[[Array], Array]

# The share of the way to the boundary that a step goes. Much more stalls float32.
REACH = 0.9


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

    def spikes(self) -> Array:
        none = self.blocks[0].matrix[:0]
        return jnp.concatenate([none, *(p.spikes for p in self.parts if p.spikes is not None)])

    def hessian(self) -> Array:
        pairs = zip(self.blocks, self.parts, strict=True)
        return sum((block.gram(part.weights) for block, part in pairs), gram(self.spikes()))

    def direction(
        self, solve: Solve, v: Array, level: Array | float, predicted: States | None = None
    ) -> tuple[Array, States]:
        """The step in x and in the states toward the path's point at `level`."""

        def respond(images: list[Array]) -> States:
            earlier = predicted or (None,) * len(images)
            each = zip(self.parts, images, self.drifts, earlier, strict=True)
            return tuple(part.respond(du, drift, level, old) for part, du, drift, old in each)

        still = respond([jnp.zeros(len(block.matrix), v.dtype) for block in self.blocks])
        for block, state in zip(self.blocks, moved(self.states, still, 1.0), strict=True):
            v = v - block.pull(block.multipliers(state.z))
        dx = solve(v)
        return dx, respond([block.image(dx) for block in self.blocks])

    def rate(self, changes: States) -> Array:
        """1/α for the longest step α that stays in every cone."""
        rates = (
            jnp.maximum(block.rate(state.s, change.s), block.rate(state.z, change.z))
            for block, state, change in zip(self.blocks, self.states, changes, strict=True)
        )
        return functools.reduce(jnp.maximum, rates)

    def step_length(self, changes: States) -> Array:
        return REACH / jnp.maximum(self.rate(changes), REACH)

    def mehrotra(
        self, solve: Solve, v: Array, fading: Array | float = 0.0
    ) -> tuple[Array, States, Array]:
        """A predictor and a corrector: the step in x, the new states and the step's length.

        `fading` is a part of v that shrinks with the level.
        """
        level = gap(self.states) / sum(block.degree for block in self.blocks)
        _, predicted = self.direction(solve, v, 0.0)
        left = 1 - 1 / jnp.maximum(self.rate(predicted), 1)
        dx, changes = self.direction(solve, v + fading * left**3, level * left**3, predicted)
        length = self.step_length(changes)
        return length * dx, moved(self.states, changes, length), length


def gap(states: States) -> Array:
    """sᵀz, the duality gap of a feasible state."""
    products = [jax.tree.map(lambda s, z: (s * z).sum(), state.s, state.z) for state in states]
    return functools.reduce(jnp.add, jax.tree.leaves(products))


def moved(start: Tree, change: Tree, length: Array | float) -> Tree:
    return jax.tree.map(lambda a, b: a + length * b, start, change)


def chosen(condition: Array, yes: Tree, no: Tree) -> Tree:
    """`where` over trees. The condition's axes are the leading ones of each leaf."""

    def choose(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(condition.ndim, a.ndim)), a, b)

    return jax.tree.map(choose, yes, no)


def inverse_root(H: Array) -> Array:
    """T with TTᵀ ≈ H⁻¹. The diagonal is raised by its rounding, so that a T always exists."""
    return linalg.inverse_root(H * (1 + 8 * eps(H) * jnp.eye(len(H), dtype=H.dtype)))


def solver(root: Array) -> Solve:
    return lambda v: dot(root, dot(v, root))

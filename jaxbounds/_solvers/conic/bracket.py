"""Sure bounds on each draw, from the iterates of any method, and when they are close enough."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics.precision import dot, eps
from jaxbounds._numerics.trees import chosen
from jaxbounds._solvers.conic.centre import enclosure, find_centre
from jaxbounds._solvers.conic.dual import Ellipsoid
from jaxbounds._solvers.conic.feasible import holds_origin, interior_of
from jaxbounds._solvers.conic.program import program_of


class Bracket(NamedTuple):
    """The best of one draw so far: each value, and what attains it."""

    upper: Array
    x: Array
    ys: tuple[Array, ...]
    lower: Array
    point: Array


class Goal(NamedTuple):
    """The gap that is asked of each draw, or of their mean if there are `weights`."""

    tol: Array
    rounding: Array
    weights: Array | None

    def is_met(
        self, lower: Array, upper: Array, slack: Array | float = 1.0, near_0: float = 64
    ) -> Array:
        gap, wanted = upper - lower, slack * self.tol * jnp.abs(upper)
        # No relative gap can be had where h may be 0, so a gap of `near_0` roundings will do.
        floor = slack * self.rounding * jnp.where((lower <= 0) & (upper >= 0), near_0, 4)
        met = (gap <= jnp.maximum(wanted, floor)) & (upper < jnp.inf)
        if self.weights is None:
            return met
        return jnp.broadcast_to(met.all() | (dot(self.weights, wanted - gap) >= 0), met.shape)

    def is_closed(self, bracket: Bracket) -> Array:
        """Met, with room for the rounding that scales the values back."""
        return self.is_met(bracket.lower, bracket.upper, 0.99)


class Geometry:
    """What all draws share: the class in standard form, its centre, and a set around it."""

    def __init__(self, F: LinearClass, p: int):
        self.F = F
        self.program = program = program_of(F, p)
        n = len(program.free)
        # Without a ball the barrier may have no minimum. A faint ridge gives it one.
        faint = 0.0 if program.balls else eps(program.unit) ** 0.5
        ridge = jnp.where(program.free, 1, jnp.pad(jnp.full_like(program.unit, faint), (0, n - p)))
        self.centre = find_centre(program, ridge / program.longest)
        self.around = Ellipsoid(self.centre.x, *enclosure(self.centre, program.free))
        self.interior = interior_of(program, self.centre)
        self.whitened = [block.whitened(self.around.T) for block in self.centre.blocks]
        self.bounded = jnp.isfinite(self.around.reach) | bool(program.balls)

    def first_bracket(self, v: Array) -> Bracket:
        anchor, zero = self.interior.anchor, jnp.zeros_like(v)
        convex = LinearClass(tuple(term for term in self.F.terms if term.is_convex))
        lower = jnp.where(self.interior.holds(anchor), dot(v, anchor), -jnp.inf)
        origin = (holds_origin(convex) if convex.terms else True) & (lower < 0)
        ys = tuple(jnp.zeros(len(block.matrix), v.dtype) for block in self.whitened)
        upper = jnp.where((v == 0).all(), 0, jnp.inf).astype(v.dtype)
        return Bracket(upper, zero, ys, *chosen(origin, (zero[0], zero), (lower, anchor)))

    def narrowed(
        self, best: Bracket, v: Array, x: Array, upper: Array, ys: tuple[Array, ...]
    ) -> Bracket:
        """`best`, after an iterate x whose multipliers have the dual value `upper`."""
        point, found = self.interior.repair(x)
        lower = jnp.where(found, dot(v, point), -jnp.inf)
        return Bracket(
            *chosen(upper < best.upper, (upper, x, ys), best[:3]),
            *chosen(lower > best.lower, (lower, point), best[3:]),
        )

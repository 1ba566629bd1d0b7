"""The support function of any class, for many directions at once."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics import envelope, safe
from jaxbounds._numerics.chunks import chunk_entries
from jaxbounds._numerics.precision import dot, eps
from jaxbounds._solvers.conic import factor, newton
from jaxbounds._solvers.conic.block import State, norm
from jaxbounds._solvers.conic.centre import enclosure, find_centre
from jaxbounds._solvers.conic.dual import (
    Ellipsoid,
    dual_value,
    lagrangian_terms,
    multipliers_of,
    proves_empty,
)
from jaxbounds._solvers.conic.feasible import holds_origin, interior_of, within_nonconvex
from jaxbounds._solvers.conic.newton import Newton, States, chosen
from jaxbounds._solvers.conic.program import program_of
from jaxbounds._solvers.result import Support

# The most entries in the table of outer products, with which one product forms every Hessian.
_TABLE_ENTRIES = 2**24


class _Bounds(NamedTuple):
    """The best of one draw so far: each value, and what attains it."""

    upper: Array
    x: Array
    ys: tuple[Array, ...]
    lower: Array
    point: Array


class _Goal(NamedTuple):
    """The gap that is asked of each draw, or of their mean if there are `weights`."""

    tol: Array
    rounding: Array
    weights: Array | None

    def is_met(self, lower: Array, upper: Array, slack: float = 1.0, near_0: float = 64) -> Array:
        gap, wanted = upper - lower, slack * self.tol * jnp.abs(upper)
        # No relative gap can be had where h may be 0, so a gap of `near_0` roundings will do.
        floor = slack * self.rounding * jnp.where((lower <= 0) & (upper >= 0), near_0, 4)
        met = (gap <= jnp.maximum(wanted, floor)) & (upper < jnp.inf)
        if self.weights is None:
            return met
        return jnp.broadcast_to(met.all() | (dot(self.weights, wanted - gap) >= 0), met.shape)


def conic_support(
    F: LinearClass, V: Array, *, tol: Array, max_steps: Array, on_average: bool
) -> tuple[Support, Array]:
    """h(v) for each row of V, and whether F is proved empty.

    With `on_average`, draws stop once their mean gap is within `tol` of their mean value.
    """

    def solve(problem: Any) -> tuple[Array, Any]:
        F, V, tol, max_steps = problem
        solver = _Solver(F, V.shape[1])
        chunks = -(-len(V) // solver.chunk)
        size = -(-len(V) // chunks)
        padded = jnp.pad(V, ((0, chunks * size - len(V)), (0, 0))).reshape(chunks, size, -1)
        run = functools.partial(solver.run, tol=tol, max_steps=max_steps, on_average=on_average)
        upper, *rest = jax.tree.map(
            lambda leaf: leaf.reshape(chunks * size, *leaf.shape[2:])[: len(V)],
            lax.map(run, padded),
        )
        empty = proves_empty(solver.program, solver.centre, solver.around)
        return upper, (*rest, empty & ~solver.interior.holds(solver.interior.anchor))

    def lagrangian(problem: Any, solution: Any) -> Array:
        F, V, *_ = problem
        x, ys = solution[0]
        program = program_of(F, V.shape[1])
        terms = jax.vmap(functools.partial(lagrangian_terms, program))(x, ys)
        return (V * program.unit * x[:, : V.shape[1]]).sum(1) + terms

    upper, (_, lower, beta, converged, empty) = envelope.optimal_value(
        solve, lagrangian, (F, V, tol, max_steps)
    )
    return Support(upper, lower, beta, converged), empty


class _Solver:
    """What the draws share, and the methods for one draw."""

    def __init__(self, F: LinearClass, p: int):
        self.F, self.p = F, p
        self.program = program = program_of(F, p)
        n = len(program.free)
        # Without a ball the barrier may have no minimum. A faint ridge gives it one.
        faint = 0.0 if program.balls else eps(program.unit) ** 0.5
        ridge = jnp.where(program.free, 1, jnp.pad(jnp.full_like(program.unit, faint), (0, n - p)))
        self.centre = find_centre(program, ridge / program.longest)
        self.around = Ellipsoid(self.centre.x, *enclosure(self.centre, program.free))
        self.interior = interior_of(program, self.centre)
        self.blocks = [block.whitened(self.around.T) for block in self.centre.blocks]
        self.bounded = jnp.isfinite(self.around.reach) | bool(program.balls)

        rows, (i, j) = sum(len(block.matrix) for block in self.blocks), factor.folded_indices(n)
        self.table = None
        if i.size * rows <= _TABLE_ENTRIES:
            self.table = jnp.concatenate([b.squares(i.ravel(), j.ravel()) for b in self.blocks])
        # On a CPU: 64 draws, and 8 at p = 500.
        entries = chunk_entries()
        self.chunk = max(1, min(entries // 1024, 32 * entries // (n * n + rows)))

    def start(self, v: Array) -> tuple[Array, States]:
        """A step from the centre, where the Hessian is I, that makes the multipliers feasible."""
        system = Newton(self.blocks, self.centre.states)
        xi, changes = system.direction(lambda v: v, v, 1.0)
        length = 0.9 / jnp.maximum(system.rate(changes), 1e-3)
        states = newton.moved(self.centre.states, changes, length)
        scaled = [State(s, jax.tree.map(lambda z: z / length, z), t) for s, z, t in states]
        return length * xi, tuple(scaled)

    def step(self, v: Array, xi: Array, states: States) -> tuple[Array, States, Array]:
        system = Newton(self.blocks, states)
        if self.table is None:
            H = system.hessian()
        else:
            folded = dot(system.weights(), self.table).reshape(-1, len(v) + 1)
            H = system.with_spikes(factor.unfolded(folded))
        change, states, length = system.mehrotra(factor.cholesky_solver(H), v)
        return xi + change, states, length

    def upper_value(self, v: Array, states: States) -> tuple[Array, tuple[Array, ...]]:
        value = functools.partial(dual_value, self.program, self.around, v)
        ys = multipliers_of(self.program, states)
        if v.dtype != jnp.float32:
            return value(ys), ys
        # Float32 leaves a residual that counts. Multipliers of its own often cost less than the
        # set around the class charges for it.
        residual = dot(newton.residual(self.program.blocks, states, v), self.around.T)
        size = norm(residual)
        mended = newton.moved(states, self.start(safe.divide(residual, size))[1], size)
        both = jax.tree.map(lambda *pair: jnp.stack(pair), ys, multipliers_of(self.program, mended))
        return jnp.fmin(*jax.vmap(value)(both)), ys

    def improve(self, best: _Bounds, v: Array, xi: Array, states: States) -> _Bounds:
        x = self.centre.x + dot(self.around.T, xi)
        upper, ys = self.upper_value(v, states)
        point, found = self.interior.repair(x)
        lower = jnp.where(found, dot(v, point), -jnp.inf)
        return _Bounds(
            *chosen(upper < best.upper, (upper, x, ys), best[:3]),
            *chosen(lower > best.lower, (lower, point), best[3:]),
        )

    def nothing_yet(self, v: Array) -> _Bounds:
        anchor, zero = self.interior.anchor, jnp.zeros_like(v)
        convex = LinearClass(tuple(term for term in self.F.terms if term.is_convex))
        lower = jnp.where(self.interior.holds(anchor), dot(v, anchor), -jnp.inf)
        origin = (holds_origin(convex) if convex.terms else True) & (lower < 0)
        ys = tuple(jnp.zeros(len(block.matrix), v.dtype) for block in self.blocks)
        upper = jnp.where((v == 0).all(), 0, jnp.inf).astype(v.dtype)
        return _Bounds(upper, zero, ys, *chosen(origin, (zero[0], zero), (lower, anchor)))

    def run(self, V: Array, tol: Array, max_steps: Array, on_average: bool) -> tuple[Any, ...]:
        """Solves one chunk of draws."""
        program, T = self.program, self.around.T
        # Each draw is scaled to unit length in the whitened coordinates.
        largest, units = jnp.abs(V).max(1), program.unit.max()
        v = safe.divide(V, largest[:, None]) * (program.unit / units)
        v = jnp.pad(v, ((0, 0), (0, len(T) - self.p)))
        length = norm(dot(v, T))
        v, scale = safe.divide(v, length[:, None]), largest * units * length
        rounding = eps(V) * norm(v * (self.centre.size + program.shortest))
        goal = _Goal(tol, rounding, safe.divide(scale, scale.max()) if on_average else None)
        best = self.iterate(v, goal, max_steps)

        beta, found = best.point[:, : self.p] * program.unit, best.lower > -jnp.inf
        if not self.F.is_convex:
            anchor, origin = self.interior.anchor, holds_origin(self.F)
            start = jnp.where(origin, 0, anchor[: self.p] * program.unit)
            beta, met = jax.vmap(functools.partial(within_nonconvex, self.F, start))(beta)
            found &= met & (origin | self.interior.holds(anchor))
        lower = jnp.where(found, (V * beta).sum(1), -jnp.inf)
        upper = best.upper * jnp.where(length > 0, scale, 1)
        upper += 4 * eps(V) * jnp.abs(upper)
        converged = _Goal(tol, rounding * scale, None).is_met(lower, upper, near_0=1024)
        ys = tuple(y * scale[:, None] for y in best.ys)
        return upper, (best.x, ys), lower, beta, converged

    def iterate(self, v: Array, goal: _Goal, max_steps: Array) -> _Bounds:
        whitened = dot(jnp.where(self.program.free, 0, v), self.around.T)

        def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            steps, active, xi, states, best = carry
            new_xi, new_states, length = jax.vmap(self.step)(whitened, xi, states)
            gap = jax.vmap(newton.gap)(new_states)
            moved = active & (gap > 0) & (length > 1e-3) & jnp.isfinite(gap + new_xi.sum(1))
            xi, states = chosen(moved, (new_xi, new_states), (xi, states))

            # Sure bounds cost products with every row, so they wait until the gap looks small.
            value = dot(v, self.centre.x) + (whitened * xi).sum(1)
            looks = value, value + jnp.where(moved, gap, 0)
            stuck = ~moved | ~self.bounded
            due = active & (goal.is_met(*looks, 2.0) | stuck | (steps + 1 >= max_steps))

            def improved() -> _Bounds:
                return chosen(due, jax.vmap(self.improve)(best, v, xi, states), best)

            best = lax.cond(due.any(), improved, lambda: best)
            # Once rounding makes up the sure gap, more steps cannot close it.
            stuck |= goal._replace(weights=None).is_met(*looks, 0.01)
            active &= ~(due & (stuck | goal.is_met(best.lower, best.upper, 0.99)))
            return steps + 1, active, xi, states, best

        first = jax.vmap(self.start)(whitened)
        return lax.while_loop(
            lambda carry: carry[1].any() & (carry[0] < max_steps),
            step,
            (jnp.int32(0), (v != 0).any(1), *first, jax.vmap(self.nothing_yet)(v)),
        )[-1]

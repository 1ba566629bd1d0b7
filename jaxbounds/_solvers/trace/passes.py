"""Propose and check, and where rounding is a large part of the result, do so again in its basis."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxbounds._classes.blocks import Factor, Rows
from jaxbounds._classes.ellipsoids import Ellipsoids
from jaxbounds._numerics.chunks import for_any_element
from jaxbounds._numerics.precision import dot, gram
from jaxbounds._solvers.trace.multiplicative import multiplicative_search
from jaxbounds._solvers.trace.newton import newton_search
from jaxbounds._solvers.trace.pair import by_eigenvalues, by_series
from jaxbounds._solvers.trace.problem import (
    FACTOR_RESOLUTION,
    Problem,
    Proposal,
    barrier_weight,
    multipliers_at,
    positive_constants,
    search_start,
)
from jaxbounds._verified import ellipsoid
from jaxbounds._verified.ellipsoid import Grams, Image

_MAX_PASSES = 6
# Even for a float64 result, rounding may be these shares of it after one pass, and after more.
_FIRST_EXCESS, _LATER_EXCESS = 1e-11, 1e-7
# Newton's method holds a p × p matrix for each ellipsoid, so it takes at most so many of one row.
_NEWTON_ROWS = 16
# A search in float32 reaches no smaller tolerance.
_FLOAT32_TOLERANCE = 1e-6


class Solution(NamedTuple):
    """The checked image, and what derivatives need: λ with λᵀc = 1, a basis B, and BᵀSB."""

    image: Image
    multipliers: Array
    constants: Array
    basis: Array
    whitened_sample: Array


class _State(NamedTuple):
    solution: Solution
    basis: Array
    start: Array
    ridge: Array  # On S, so that λ stays where the check resolves the class.
    excess: Array
    is_open: Array
    number: Array


def solve(X: Array, E: Ellipsoids, gamma: Array | None, tolerance: float) -> Solution:
    """At the given γ, or at the best one to within `tolerance` of the trace."""
    first_sample, first_grams = ellipsoid.sample_grams(X), ellipsoid.class_grams(E)
    constants = positive_constants(E, first_grams)

    def one_pass(state: _State) -> _State:
        def in_basis() -> tuple[Grams, Grams]:
            sample = ellipsoid.sample_grams(X, state.basis, first_sample)
            return sample, ellipsoid.class_grams_in(state.basis, E)

        is_first = state.number == 0
        sample, grams = lax.cond(is_first, lambda: (first_sample, first_grams), in_basis)
        S = sample.matrices.combine(jnp.ones(1))
        ridged = S + jnp.diag((state.ridge[:, None] * grams.uncancelled).sum(0))
        problem = Problem(ridged, grams, constants, E.is_given, E.semidefinite)
        if gamma is None:
            found, radii = _search(problem, E, state.start, tolerance, is_first), E.radii
            T = problem.whitening(found.multipliers)
        else:
            T = problem.whitening(state.start)
            found = _at_weights(problem, E, gamma, state.start, T)
            radii = jnp.maximum(E.radii, jnp.sqrt(found.constants))
        image, excess = ellipsoid.image(sample, grams, radii, found.multipliers, T)

        basis, moved = lax.cond(is_first, lambda: T, lambda: dot(state.basis, T)), dot(S, T)
        solution = Solution(image, found.multipliers, found.constants, basis, gram(T, moved))
        is_worse = image.root > (1 + _LATER_EXCESS) * state.solution.image.root
        solution = optax.tree.where(state.is_open & ~is_worse, solution, state.solution)
        is_tight = excess < tolerance + jnp.where(is_first, _FIRST_EXCESS, _LATER_EXCESS)
        is_stuck = (state.number > 1) & (excess > state.excess / 2)
        trace = (T * moved).sum(0).sum()
        is_open = state.is_open & jnp.isfinite(trace) & ~(found.is_settled & (is_tight | is_stuck))
        ridge = FACTOR_RESOLUTION * trace * found.multipliers
        return _State(solution, basis, found.start, ridge, excess, is_open, state.number + 1)

    def goes_on(state: _State) -> Array:
        return for_any_element(state.is_open) & (state.number < _MAX_PASSES)

    if gamma is None:
        start = search_start(E, first_grams)
    else:
        start = multipliers_at(gamma, E, first_grams, 1e9)
    unknown, square = jnp.array(jnp.inf), jnp.zeros((E.p, E.p))
    known = Solution(Image(unknown, square, unknown), start, constants, square, square)
    if gamma is None and E.is_ball.any() and not E.is_factored.all():
        known = _of_the_ball(first_sample, E, constants)
    no_ridge = jnp.zeros_like(start)
    state = _State(known, square, start, no_ridge, unknown, jnp.array(True), jnp.int32(0))
    return lax.while_loop(goes_on, one_pass, state).solution


def guess(X: Array, E: Ellipsoids) -> Array:
    """The best γ by the same search, in the type of the input and with no check. It may be NaN."""
    grams = ellipsoid.class_grams(E)
    problem = Problem(gram(X), grams, positive_constants(E, grams), E.is_given, E.semidefinite)
    found = _search(problem, E, search_start(E, grams), 4 * _FLOAT32_TOLERANCE)
    return found.multipliers * found.constants


def _of_the_ball(sample: Grams, E: Ellipsoids, constants: Array) -> Solution:
    """What remains if a search among matrices that may be indefinite fails."""
    k = jnp.where(E.is_ball, E.radii, jnp.inf).argmin()
    multipliers, basis = (
        (jnp.arange(E.count) == k) / constants,
        jnp.sqrt(constants[k]) * jnp.eye(E.p),
    )
    S = sample.matrices.combine(constants[k][None])
    return Solution(ellipsoid.ball_image(sample, E.radii[k]), multipliers, constants, basis, S)


def _search(
    problem: Problem, E: Ellipsoids, start: Array, tolerance: float, is_first: Array | bool = False
) -> Proposal:
    """The one place that picks a method. It goes by kinds and shapes."""
    if E.count == 2 and E.is_factored.all():
        if tolerance < _FLOAT32_TOLERANCE:
            return by_eigenvalues(problem, start)
        return lax.cond(
            is_first,
            lambda: by_series(problem, start, tolerance),
            lambda: by_eigenvalues(problem, start),
        )
    if not (E.semidefinite.all() or E.is_ball.any()):
        return _with_a_large_ball(problem, E, start, tolerance)
    if sum(len(block.radius) for block in E.blocks if isinstance(block, Rows)) <= _NEWTON_ROWS:
        return newton_search(problem, start, barrier_weight(E), tolerance)
    return multiplicative_search(problem, start, barrier_weight(E), max(2 * tolerance, 1e-8))


def _with_a_large_ball(problem: Problem, E: Ellipsoids, start: Array, tolerance: float) -> Proposal:
    """The big-M method: the ball makes A definite at the start, and is slack at the end."""
    constant = 1e8 * (problem.constants / (problem.grams.diagonals.sum(1) + 1e-100)).min()
    ball = Factor(jnp.ones(1), None)
    E = Ellipsoids((*E.blocks, ball), E.p)
    extra = ellipsoid.class_grams(Ellipsoids((ball,), E.p))
    grams = dataclasses.replace(
        problem.grams,
        matrices=Ellipsoids(problem.grams.matrices.blocks + extra.matrices.blocks, E.p),
        diagonals=jnp.vstack([problem.grams.diagonals, extra.diagonals]),
        uncancelled=jnp.vstack([problem.grams.uncancelled, extra.uncancelled]),
    )
    larger = Problem(
        problem.S, grams, jnp.append(problem.constants, constant), E.is_given, E.semidefinite
    )
    found = _search(larger, E, jnp.append(start, 1 / constant), tolerance)
    return Proposal(found.multipliers[:-1], found.constants[:-1], found.is_settled, start)


def _at_weights(
    problem: Problem, E: Ellipsoids, gamma: Array, multipliers: Array, T: Array
) -> Proposal:
    """λ should be γ/c, but no more than pays where c is not resolved."""
    floors, constants = problem.floors(T), jnp.square(E.radii)
    exact = jnp.where(gamma > 0, gamma / constants, 0)
    capped = jnp.minimum(exact, np.sqrt(problem.resolutions()) / jnp.maximum(floors, 1e-200))
    start = jnp.where(constants < floors, capped, exact)
    is_settled = ((start <= 10 * multipliers) & (multipliers <= 10 * start)).all()
    used = jnp.where(multipliers > 0, gamma / multipliers, problem.constants)
    return Proposal(multipliers, used, is_settled, start)

"""The best γ of two ellipsoids with factors, which is a search over one number."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics import linalg
from jaxbounds._numerics.precision import diagonal, dot, gram
from jaxbounds._solvers.trace.problem import NEGLIGIBLE, Problem, Proposal

_GRID = np.linspace(0.03, 0.97, 24, dtype=np.float32)
_MAX_STEPS = 6
# Float32 serves while A's condition number, at a unit diagonal, is below about this.
_WELL_CONDITIONED = 1e3
# An eigendecomposition resolves a change of λ₂/λ₁ by at most e to this power.
_LONGEST_MOVE = 20.0


class Axes(NamedTuple):
    """At the multipliers `start`, the two terms of A are diag(1 − b) and diag(b) in this basis."""

    basis: Array
    b: Array
    start: Array
    constants: Array


def by_eigenvalues(problem: Problem, start: Array) -> Proposal:
    """One eigendecomposition makes both matrices diagonal."""
    axes = common_axes(problem, start)
    return on_axes(axes, (axes.basis * dot(problem.S, axes.basis)).sum(0))


def common_axes(problem: Problem, start: Array) -> Axes:
    T = problem.whitening(start)
    second = problem.grams.matrices.combine(start * np.array([0, 1]))
    values, vectors = linalg.eigh(gram(T, dot(second, T)))
    return Axes(dot(T, vectors), jnp.clip(values, 0, 1), start, problem.raised_constants(start, T))


def on_axes(axes: Axes, squares: Array, tolerance: float = 1e-13) -> Proposal:
    """Bisection on the slope, for a sample with these squared lengths along the axes."""
    _, b, start, constants = axes
    a, weights = 1 - b, start * constants
    slopes = squares * (b * weights[0] - a * weights[1])

    def halve(step: Array, move: Array) -> Array:
        is_too_low = (slopes / jnp.square(a + jnp.exp(move) * b)).sum() > 0
        return move + jnp.where(is_too_low, _LONGEST_MOVE, -_LONGEST_MOVE) / 2.0 ** (step + 1)

    move = lax.fori_loop(0, math.ceil(-math.log2(tolerance)) + 2, halve, jnp.zeros(()))
    parts = jnp.stack([a, jnp.exp(move) * b])
    is_slack = move * np.array([1, -1]) > 0.99 * _LONGEST_MOVE
    is_dropped = is_slack & ((parts / parts.sum(0)).max(1) < NEGLIGIBLE)
    moved = start * jnp.exp(move * np.array([0, 1]))
    kept = jnp.where(is_dropped, 0, moved)
    is_settled = is_dropped.any() | (jnp.abs(move) < _LONGEST_MOVE / 2)
    return Proposal(
        kept / dot(kept, constants), constants, is_settled, moved / dot(moved, constants)
    )


class _Step(NamedTuple):
    weight: Array  # That of the first ellipsoid.
    is_settled: Array
    is_promising: Array
    number: Array


def by_series(problem: Problem, start: Array, tolerance: float) -> Proposal:
    """Householder's method in float32, at a fifth of the cost. It settles only on easy problems.

    With Δ = A₁ − A₂ and m_k = tr(S·A_γ⁻¹·(Δ·A_γ⁻¹)ᵏ), the trace at γ + h is Σ (−h)ᵏ·m_k.
    """
    scales = 1 / problem.constants
    scales /= dot(scales, problem.grams.diagonals).max()
    S = (problem.S / diagonal(problem.S).max()).astype(np.float32)
    first, second = (
        problem.grams.matrices.combine(scales * one).astype(np.float32) for one in np.eye(2)
    )

    def step(last: _Step) -> _Step:
        A = last.weight * first + (1 - last.weight) * second
        root = linalg.inverse_root(A)
        inverse = dot(root, root.T)
        solved, P = dot(inverse, S), dot(first - second, inverse)
        square = dot(P, P)
        m = [(a * b).sum() for a in (solved, dot(solved, square.T)) for b in (P, square)]
        h = jnp.clip(_householder_step(*m), -last.weight, 1 - last.weight)
        # The series converges as fast as the shrinking weight keeps of itself.
        change = jnp.abs(h) / jnp.where(h > 0, 1 - last.weight, last.weight)
        remainder = h**4 * jnp.abs(m[3]) * jnp.minimum(change / (1 - change), 1e3)
        is_easy = (diagonal(A) * diagonal(inverse)).max() < _WELL_CONDITIONED
        # A step beyond the growing weight may pass the series' radius of convergence.
        converges = jnp.abs(h) < jnp.where(h > 0, last.weight, 1 - last.weight)
        is_close = converges & (remainder < tolerance * diagonal(solved).sum())
        is_settled = is_easy & ((h == 0) | is_close)
        return _Step(last.weight + h, is_settled, is_easy & ~is_settled, last.number + 1)

    def goes_on(last: _Step) -> Array:
        return last.is_promising & (last.number < _MAX_STEPS)

    weight = _best_on_grid(diagonal(S), first, second)
    unsettled = _Step(weight, jnp.array(False), jnp.array(True), jnp.int32(0))
    last = lax.while_loop(goes_on, step, unsettled)
    weight = last.weight.astype(np.float64)
    multipliers = jnp.stack([weight, 1 - weight]) / problem.constants
    multipliers = jnp.where(last.is_settled, multipliers, start)
    return Proposal(multipliers, problem.constants, last.is_settled, start)


def _best_on_grid(w: Array, first: Array, second: Array) -> Array:
    """Were S the diagonal w, by the Neumann series of A_γ about its own diagonal."""
    grid, outside = jnp.asarray(_GRID)[:, None], 1 - jnp.eye(len(w), dtype=np.float32)
    inverse = 1 / (grid * diagonal(first) + (1 - grid) * diagonal(second))
    coupling = grid**2 * dot(inverse, jnp.square(first) * outside)
    coupling += (1 - grid) ** 2 * dot(inverse, jnp.square(second) * outside)
    return grid[(inverse * (1 + coupling * inverse) * w).sum(1).argmin(), 0]


def _householder_step(m1: Array, m2: Array, m3: Array, m4: Array) -> Array:
    """Of order 3 on the slope, and within a factor 4 of Newton's."""
    newton = m1 / (2 * m2)
    bend, twist = 3 * newton * m3 / m2, 2 * newton**2 * m4 / m2
    # A long step has a denominator that can pass 0, and there Halley's is safer.
    shrink = jnp.where(jnp.abs(bend) < 1, (1 - bend + twist) / (1 - bend / 2), 1 - bend / 2)
    return newton / jnp.clip(shrink, 0.25, 4)

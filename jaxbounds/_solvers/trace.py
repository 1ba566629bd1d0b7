"""sqrt(tr(X A_γ⁻¹ Xᵀ)) from above, at a given γ or at the best one, with its gradient."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.ellipsoids import Ellipsoids
from jaxbounds._numerics import safe
from jaxbounds._numerics.envelope import optimal_value
from jaxbounds._numerics.precision import dot, eps, gram, sum_rounding
from jaxbounds._solvers.frame import Frame, form_rounding, whiten
from jaxbounds._solvers.pencil import diagonalize, outer_pencil
from jaxbounds._solvers.simplex import definite_weights, minimize_trace
from jaxbounds._solvers.subspace import Subspace, find_subspace


class TraceSolution(NamedTuple):
    """`root` ≥ ‖X·basis‖_F, where basis·basisᵀ = A_γ⁻¹ in the coordinates of `subspace`."""

    root: Array
    gamma: Array
    basis: Array
    null_vector: Array  # What the optimum has beyond X·basis, where γ stops at a pole.
    row_error: Array  # The part of `root` that allows for the rounding of X·basis.
    frame: Frame
    subspace: Subspace


def solve_trace(X: Array, E: Ellipsoids, gamma: Array | None, subspace: Subspace) -> TraceSolution:
    """The bound at `gamma`, or at the best γ for None. +∞ where A_γ is not definite."""
    reduced, blur = subspace.restrict(E)
    rows = subspace.reduce(X)
    frame = whiten(reduced, definite_weights(reduced) if gamma is None else gamma, blur)
    null_vector = jnp.zeros(reduced.p, X.dtype)
    if gamma is not None or E.count == 1:
        root, gamma, basis = _at_weights(rows, reduced, frame), frame.weights, frame.basis
    elif E.count == 2:
        root, gamma, basis, null_vector = _best_of_two(rows, frame)
    else:
        root, gamma, basis = _best_of_many(rows, frame)

    columns, scales = safe.norm(rows, axis=0), frame.scales
    row_error = sum_rounding(X, reduced.p) * safe.norm(columns * scales)
    row_error = frame.reach * (row_error + subspace.blur(safe.norm(columns)) * scales.max())
    root = (root + row_error) * (1 + 4 * eps(X))
    bounded = frame.definite & jnp.isfinite(root)
    only_zero = (E.is_ball & (E.radii == 0) & (gamma > 0)).any()
    return TraceSolution(
        jnp.where(only_zero, 0, jnp.where(bounded, root, jnp.inf)),
        jnp.where(bounded, gamma, frame.weights),
        jnp.where(bounded & ~only_zero, basis, 0),
        jnp.where(bounded, null_vector, 0),
        row_error,
        frame,
        subspace,
    )


def _normalized(rows: Array) -> tuple[Array, Array]:
    length = safe.norm(rows)
    return length, safe.divide(rows, length)


def _at_weights(rows: Array, E: Ellipsoids, frame: Frame) -> Array:
    length, Y = _normalized(dot(rows, frame.basis))
    C, weights, scales = gram(Y), frame.weights, frame.scales
    # A form's rounding is charged at the size of this solution, not of the whole ellipsoid.
    unit = frame.basis / scales[:, None]
    used = scales * (safe.sqrt((dot(unit, C) * unit).sum(1)) + eps(C) ** 0.5)
    charged = form_rounding(E, E.magnitude(used) / frame.radii)
    room = 1 - frame.drift - (weights * frame.form_slack).sum()
    square = 1 + (frame.drift + (weights * charged).sum()) / room
    forms = frame.ellipsoids.traces(C) + frame.slack
    return length * (jnp.sqrt(square) + frame.noise_cost(weights, forms) / room)


def _best_of_two(rows: Array, frame: Frame) -> tuple[Array, Array, Array, Array]:
    diagonals = diagonalize(frame)
    pencil = outer_pencil(frame, diagonals)
    length, columns = _normalized(safe.norm(dot(rows, diagonals.basis), axis=0))
    w = columns[None] ** 2
    odds = pencil.search(w, jnp.zeros(1, w.dtype), 64 * eps(w))
    gamma, denominators = pencil.gamma(odds)[0], pencil.denominators(odds)[0]
    squares = w / denominators**2
    value = (w / denominators).sum()
    forms = dot(squares, pencil.values.T)
    noise = frame.noise_cost(gamma, forms[0] + 2 * diagonals.slack * squares.sum())
    null_vector = jnp.sqrt(safe.divide(pencil.null_squares(odds, forms)[0] * denominators, value))
    basis = diagonals.basis / jnp.sqrt(denominators)
    return length * (jnp.sqrt(value) + noise), gamma, basis, null_vector


def _best_of_many(rows: Array, frame: Frame) -> tuple[Array, Array, Array]:
    length, Y = _normalized(dot(rows, frame.basis))
    best = minimize_trace(frame, gram(Y))
    noise = frame.noise_cost(best.gamma, best.slopes + 2 * frame.slack * best.spread)
    # The search's value comes from a Gram matrix. This one does not.
    root = safe.norm(dot(Y, best.root)) + noise
    return length * root, best.gamma, dot(frame.basis, best.root)


def with_used_radii(E: Ellipsoids, used: Array) -> Ellipsoids:
    """E with the radii that a frame raised. Those no longer depend on the class."""
    return E.with_radii(jnp.where(used > E.radii, used, E.radii))


Problem = tuple[Array, Ellipsoids, Array | None]


def _solve(problem: Problem) -> tuple[Array, TraceSolution]:
    X, E, gamma = problem
    solution = solve_trace(X, E, gamma, find_subspace(E))
    return solution.root, solution


def _lagrangian(problem: Problem, solution: TraceSolution) -> Array:
    """⟨X, V⟩ − (root/2)·tr(V A_γ Vᵀ), whose maximum over V has the root's derivative."""
    X, E, gamma = problem
    gamma = solution.gamma if gamma is None else gamma
    basis, subspace = solution.basis, solution.subspace
    radii = solution.frame.radii
    E = with_used_radii(E, jnp.where(jnp.isfinite(radii), radii, 1))
    fixed = lax.stop_gradient(X)
    length, Y = _normalized(dot(subspace.reduce(fixed), basis))
    V = subspace.lift(dot(Y, basis.T), fixed)
    if subspace.Q is None:
        W = gram(Y) + jnp.outer(solution.null_vector, solution.null_vector)
        forms = E.in_basis(basis).traces(W)
    else:
        null_row = subspace.lift(dot(basis, solution.null_vector)[None], jnp.zeros_like(X[:1]))
        forms = E.forms(V).sum(0) + E.forms(null_row)[0]
    return (X * V).sum() - length / 2 * (gamma * forms).sum()


@jax.jit
def trace_root(X: Array, E: Ellipsoids, gamma: Array | None) -> tuple[Array, Array]:
    """The differentiable root, and the γ that it was taken at."""
    if E.count == 0:
        return jnp.asarray(jnp.inf, X.dtype), jnp.zeros(0, X.dtype)
    root, solution = optimal_value(_solve, _lagrangian, (X, E, gamma))
    return root, solution.gamma

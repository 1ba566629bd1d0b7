"""sqrt(tr(X A_γ⁻¹ Xᵀ)) from above, at a given γ or at the best one, with its gradient."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.ellipsoids import Ellipsoids
from jaxbounds._numerics import safe
from jaxbounds._numerics.chunks import for_any_element, vmap_in_chunks
from jaxbounds._numerics.envelope import optimal_value
from jaxbounds._numerics.precision import dot, eps, gram, gram_rounding, sum_rounding
from jaxbounds._solvers.direct import solve_directly
from jaxbounds._solvers.frame import Frame, form_rounding, whiten
from jaxbounds._solvers.moments import column_lengths, lengths_in_basis, second_moment
from jaxbounds._solvers.pencil import diagonalize, outer_pencil
from jaxbounds._solvers.simplex import definite_weights, minimize_trace, null_part
from jaxbounds._solvers.subspace import SMALL_DIMENSION, Subspace, find_subspace, knowledge_rows

# Below, an eigendecomposition is cheap. Above, the problem may be reduced to a subspace.
_DIRECT_DIMENSIONS = range(12, SMALL_DIMENSION + 1)


class TraceSolution(NamedTuple):
    """`root` ≥ ‖X·basis‖_F, where basis·basisᵀ = A_γ⁻¹ in the coordinates of `subspace`."""

    root: Array
    gamma: Array
    basis: Array
    null_vector: Array  # What the optimum has beyond X·basis, where γ stops at a pole.
    row_error: Array  # The part of `root` that allows for the rounding of X·basis.
    frame: Frame
    subspace: Subspace


class _Optimum(NamedTuple):
    root: Array
    gamma: Array
    basis: Array
    null_vector: Array
    columns: Array


def solve_trace(X: Array, E: Ellipsoids, gamma: Array | None, subspace: Subspace) -> TraceSolution:
    """The bound at `gamma`, or at the best γ for None.

    It is +∞ where A_γ is not definite, and NaN if X is not finite.
    """
    reduced, blur = subspace.restrict(E)
    rows = subspace.reduce(X)
    frame = whiten(reduced, definite_weights(reduced) if gamma is None else gamma, blur)
    if gamma is not None or E.count == 1:
        found = _at_weights(rows, reduced, frame)
    else:
        found = (_best_of_two if E.count == 2 else _best_of_many)(rows, frame)

    columns, scales = found.columns, frame.scales
    row_error = sum_rounding(X, reduced.p) * safe.norm(columns * scales)
    row_error = frame.reach * (row_error + subspace.blur(safe.norm(columns)) * scales.max())
    root = (found.root + row_error) * (1 + 4 * eps(X))
    bounded = frame.definite & jnp.isfinite(root)
    only_zero = (E.is_ball & (E.radii == 0) & (found.gamma > 0)).any()
    root = jnp.where(only_zero, 0, jnp.where(bounded, root, jnp.inf))
    return TraceSolution(
        safe.nan_unless(~jnp.isnan(columns).any(), root),
        jnp.where(bounded, found.gamma, frame.weights),
        jnp.where(bounded & ~only_zero, found.basis, 0),
        jnp.where(bounded, found.null_vector, 0),
        row_error,
        frame,
        subspace,
    )


def _normalized(rows: Array) -> tuple[Array, Array]:
    length = safe.norm(rows)
    return length, safe.divide(rows, length)


def _at_weights(rows: Array, E: Ellipsoids, frame: Frame) -> _Optimum:
    columns, weights, scales = column_lengths(rows), frame.weights, frame.scales
    length, C = second_moment(rows, columns, frame.basis)
    error = frame.drift + gram_rounding(rows, len(rows), 1)
    if not E.is_factored.all():
        # A form's rounding is charged at the size of this solution, not of the whole ellipsoid.
        unit = frame.basis / scales[:, None]
        used = scales * (safe.sqrt((dot(unit, C) * unit).sum(1)) + eps(C) ** 0.5)
        error += (weights * form_rounding(E, E.magnitude(used) / frame.radii)).sum()
    room = 1 - frame.drift - (weights * frame.form_slack).sum()
    noise = frame.noise_cost(weights, frame.ellipsoids.traces(C) + frame.slack)
    root = length * (jnp.sqrt(1 + error / room) + noise / room)
    return _Optimum(root, weights, frame.basis, jnp.zeros_like(columns), columns)


def _best_of_two(rows: Array, frame: Frame) -> _Optimum:
    diagonals = diagonalize(frame)
    pencil = outer_pencil(frame, diagonals)
    columns, lengths = lengths_in_basis(rows, diagonals.basis)
    length, lengths = _normalized(lengths)
    w = lengths[None] ** 2
    odds = pencil.search(w, jnp.zeros(1, w.dtype), 64 * eps(w))
    gamma, denominators = pencil.gamma(odds)[0], pencil.denominators(odds)[0]
    (value,), forms, square = pencil.evaluate(w, odds)
    noise = frame.noise_cost(gamma, forms[0] + 2 * diagonals.slack * square[0])
    null_vector = jnp.sqrt(safe.divide(pencil.null_squares(odds, forms)[0] * denominators, value))
    basis = diagonals.basis / jnp.sqrt(denominators)
    return _Optimum(length * (jnp.sqrt(value) + noise), gamma, basis, null_vector, columns)


def _best_of_many(rows: Array, frame: Frame) -> _Optimum:
    columns = column_lengths(rows)
    length, C = second_moment(rows, columns, frame.basis)
    best = minimize_trace(frame, C)
    noise = frame.noise_cost(best.gamma, best.slopes + 2 * frame.slack * best.spread)
    # The search's own value would magnify the rounding of C where A_γ is nearly singular.
    root = second_moment(rows, columns, frame.basis, best.root)[0] + length * noise
    basis = dot(frame.basis, best.root)
    return _Optimum(root, best.gamma, basis, null_part(frame.ellipsoids, best), columns)


def with_used_radii(E: Ellipsoids, used: Array) -> Ellipsoids:
    """E with the radii that a frame raised. Those no longer depend on the class."""
    return E.with_radii(jnp.where(used > E.radii, used, E.radii))


Problem = tuple[Array, Ellipsoids, Array | None]


class _Frozen(NamedTuple):
    """The part of a solution that the gradient needs."""

    gamma: Array
    basis: Array
    null_vector: Array
    radii: Array
    subspace: Subspace


def _in_a_frame(X: Array, E: Ellipsoids, gamma: Array | None = None) -> tuple[Array, _Frozen]:
    found = solve_trace(X, E, gamma, find_subspace(E))
    radii = jnp.where(jnp.isfinite(found.frame.radii), found.frame.radii, 1)
    return found.root, _Frozen(found.gamma, found.basis, found.null_vector, radii, found.subspace)


def _directly_if_accurate(X: Array, E: Ellipsoids) -> tuple[Array, _Frozen]:
    root, gamma, basis, accurate = solve_directly(X, E)
    quick = root, _Frozen(gamma, basis, jnp.zeros_like(basis[0]), E.radii, Subspace(None))

    def mended() -> tuple[Array, _Frozen]:
        return jax.tree.map(lambda a, b: jnp.where(accurate, a, b), quick, _in_a_frame(X, E))

    return lax.cond(for_any_element(~accurate), mended, lambda: quick)


@jax.custom_batching.custom_vmap
def _of_two_factors(X: Array, E: Ellipsoids) -> tuple[Array, _Frozen]:
    return _in_a_frame(X, E)


@_of_two_factors.def_vmap
def _of_a_batch(size: int, batched: Any, X: Array, E: Ellipsoids) -> Any:
    """One class for all shares its eigendecomposition. With one each, that is the main cost."""
    if any(jax.tree.leaves(batched[1])):
        result = vmap_in_chunks(_directly_if_accurate, (X, E), tuple(batched), size, 2 * E.p**2)
    else:
        result = jax.vmap(_in_a_frame, (0, None))(X, E)
    return result, jax.tree.map(lambda _: True, result)


def _solve(problem: Problem) -> tuple[Array, _Frozen]:
    X, E, gamma = problem
    if gamma is None and E.count == 2 and E.is_factored.all() and E.p in _DIRECT_DIMENSIONS:
        return _of_two_factors(X, E) if knowledge_rows(E) else _in_a_frame(X, E)
    return _in_a_frame(X, E, gamma)


def _lagrangian(problem: Problem, solution: _Frozen) -> Array:
    """⟨X, V⟩ − (root/2)·tr(V A_γ Vᵀ), whose maximum over V has the root's derivative."""
    X, E, gamma = problem
    gamma = solution.gamma if gamma is None else gamma
    basis, subspace = solution.basis, solution.subspace
    E = with_used_radii(E, solution.radii)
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
    """The differentiable root, NaN if X is not finite, and the γ that it was taken at."""
    if E.count == 0:
        unbounded = jnp.asarray(jnp.inf, X.dtype)
        return safe.nan_unless(safe.all_finite(X), unbounded), jnp.zeros(0, X.dtype)
    root, solution = optimal_value(_solve, _lagrangian, (X, E, gamma))
    return root, solution.gamma

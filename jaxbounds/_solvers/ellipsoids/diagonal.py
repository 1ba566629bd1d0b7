"""One or two ellipsoids of any kind, in a basis that makes both diagonal."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics import safe
from jaxbounds._numerics.chunks import fold_blocks, for_any_element, map_in_chunks
from jaxbounds._numerics.precision import diagonal, dot, gram
from jaxbounds._numerics.trees import chosen
from jaxbounds._solvers.conic.path import LEAST_WIDTH
from jaxbounds._solvers.conic.program import factor
from jaxbounds._solvers.ellipsoids.derivative import of_beta, of_upper
from jaxbounds._solvers.ellipsoids.pencil import EXACT, Pencil
from jaxbounds._solvers.ellipsoids.whitening import (
    Basis,
    diagonalizing,
    is_raised,
    quadrics_of,
    resolution,
)
from jaxbounds._solvers.problem import Bracket, Options, Problem
from jaxbounds._solvers.stages import with_derivative
from jaxbounds._solvers.trace.enclosure import largest_entry
from jaxbounds._verified import pencil as verified
from jaxbounds._verified import sums
from jaxbounds._verified.ellipsoid import largest_norm
from jaxbounds._verified.feasible import (
    Flatness,
    feasible_points,
    holds_origin,
    lower_values,
    nonconvex_share,
)
from jaxbounds._verified.inequalities import inequalities_of
from jaxbounds._verified.outward import norm_up
from jaxbounds._verified.pencil import Quadric

# A column of the basis is in a thin form's null space if it has less than this share of the form.
_NULL = 2e-3


class _Shared(NamedTuple):
    """For a mean, `moment` is YᵀY with Y = XT, and on a grid Y is near integers times `step`."""

    problem: Problem
    quadrics: list[Quadric]
    basis: Basis
    moment: Array | None = None
    step: Any = 1.0


def prepare(options: Options, problem: Problem) -> tuple[_Shared, Any]:
    (F, X), directions = lax.stop_gradient((problem.F, problem.X)), problem.directions
    quadrics = quadrics_of(F, X.shape[1])
    basis = diagonalizing(quadrics, X.shape[1], all(q.left is q.right for q in quadrics))
    if not options.on_average:
        return _Shared(problem, quadrics, basis), None

    def of_block(rows: Array) -> tuple[Array, Array]:
        Y = sums.image(rows, basis.T)
        # The image is computed again, and may then differ by its error.
        return gram(Y), jnp.abs(Y).sum(0) + 2 * sums.image_error(rows, basis.T).sum()

    moment, sizes = fold_blocks(of_block, X, sums.BLOCK_ROWS)
    if not (directions.is_exact_on_grid and options.work_type == jnp.float32):
        return _Shared(problem, quadrics, basis, moment), None
    step = jnp.maximum(sizes.max(0) / sums.BLOCK_LIMIT, 2 * sizes.sum(0) / sums.TOTAL_LIMIT) / 0.99

    def on_grid(rows: Array) -> Array:
        return jnp.round(sums.image(rows, basis.T) / step).astype(jnp.int32)

    integers = map_in_chunks(on_grid, X, X.shape[1], sums.BLOCK_ROWS)
    return _Shared(problem, quadrics, basis, moment, step), (directions, integers)


def iterate(options: Options, work: Any) -> tuple[Array, Array] | None:
    """The sums of signs, which are most of the work, where float32 can take them.

    The integers go with them, since a second set-up need not find the same ones.
    """
    return None if work is None else (work[0].of(work[1], jnp.int32), work[1])


def finish(options: Options, shared: _Shared, summed: tuple[Array, Array] | None) -> Bracket:
    problem, quadrics, (T, radii, weights) = shared.problem, shared.quadrics, shared.basis
    (F, X), directions = lax.stop_gradient((problem.F, problem.X)), problem.directions
    # One ellipsoid is a pair of equal ones.
    diagonals, radii, weights = jax.tree.map(
        lambda part: jnp.stack([part[0], part[-1]]),
        (verified.diagonals_of(quadrics, T), radii, weights),
    )
    squares, thin = radii[:, None] ** 2, is_raised(radii, jnp.sqrt(diagonals.squares))
    pencil = Pencil.of(diagonals.low / squares, (diagonals.high - diagonals.low) / squares)
    length = verified.largest_length(diagonals, weights / radii**2)
    V, error, slack = _directions_in_basis(shared, summed, length)

    start, tolerance, is_zero, sure = 0.0, EXACT, False, None
    if shared.moment is not None:
        # The trace bound is the value in the direction of the columns' lengths.
        (best,) = pencil.search(jnp.sqrt(diagonal(shared.moment))[None], 0.0, EXACT)
        multipliers = pencil.weights(best) / radii**2
        moved = norm_up(sums.image_error(X, T))
        image = verified.pencil_image(diagonals, multipliers, shared.moment, len(X), moved)
        is_zero = largest_entry(X) == 0
        sure = jnp.where(is_zero, 0, image.root), jnp.where(is_zero, 0, largest_norm(image))
        start, tolerance = jnp.where(jnp.isfinite(best), best, 0), jnp.maximum(problem.tol, EXACT)

    # What the raised radii add is all that is left of a class that has no width along v.
    others = jnp.where(thin[:, None], 0, jnp.abs(diagonals.high) / squares).sum(0)
    is_thin = (thin[:, None] & (jnp.abs(diagonals.low + diagonals.high) > _NULL * squares)).any(0)
    widths = jnp.stack([4.0 * is_thin, jnp.square(problem.tol * LEAST_WIDTH) / others], axis=1)

    def of_chunk(V: Array) -> Any:
        U = V * shared.step
        odds = pencil.search(U, start, tolerance)
        optimum = pencil.optimum(U, odds, has_poles=not F.is_convex)
        upper = verified.pencil_upper(diagonals, U, pencil.weights(odds) / radii**2)
        lower, z = verified.pencil_lower(diagonals, U, optimum.ray)
        return upper, lower, z, jnp.sqrt(jnp.fmin(*dot(U * U, widths).T)), optimum

    upper, lower, z, floor, optimum = map_in_chunks(of_chunk, V, len(T))
    upper, lower = verified.widened_by(upper, lower, error, length)
    beta = jnp.where(lower[:, None] > 0, dot(z, T.T), 0)
    if not F.is_convex:
        lower, beta = _cut_back(F, lower, beta, dot(jnp.abs(z), jnp.abs(T.T)), options.dtype)

    def on_equalities() -> Any:
        """What is left of the class is one ellipsoid, in the null space of the thin form."""
        z = jnp.where(is_thin, 0, V * shared.step / others)
        z = safe.divide(z, safe.norm(z * jnp.sqrt(others), axis=1)[:, None])
        inequalities, extents = inequalities_of(F, len(T), factor), norm_up(T)
        flatness = Flatness(
            extents, 4 * max(resolution(q, len(T)) for q in quadrics), problem.given
        )
        proposed = jnp.pad(dot(z, T.T), ((0, 1), (0, 0)))
        points = feasible_points(inequalities, proposed, options.dtype, flatness=flatness)
        given = directions.of(X), directions.error(X)
        return chosen(thin.any(), lower_values(F, *given, points, options.dtype), (lower, beta))

    if not options.has_interior:
        lower, beta = lax.cond(for_any_element(thin.any()), on_equalities, lambda: (lower, beta))

    moving, fixed = (problem.F, problem.X), (directions, T, radii, optimum)
    sums_type = float if summed is None else jnp.float32
    upper = with_derivative(upper, functools.partial(of_upper, sums_type), moving, fixed)
    beta = None if options.on_average else with_derivative(beta, of_beta, moving, fixed)
    floor = jnp.where(is_zero, jnp.inf, floor + 4 * error * length)
    return Bracket(upper, lower, beta, floor, slack=slack, sure=sure)


def _directions_in_basis(shared: _Shared, summed: Any, length: Array) -> tuple[Array, Any, Any]:
    """In steps of the grid. Also the length of their errors, and the `slack` of a `Bracket`."""
    problem, T = shared.problem, shared.basis.T
    X, directions = lax.stop_gradient(problem.X), problem.directions
    if summed is not None:
        V, integers = summed
        return V, 0.0, jnp.fmin(length * sums.off_grid(X, T, integers, shared.step), jnp.inf)
    Y = map_in_chunks(lambda rows: sums.image(rows, T), X, len(T), sums.BLOCK_ROWS)
    of_sums = jnp.linalg.norm(directions.error(Y) * jnp.ones(len(T)))
    return directions.of(Y), directions.magnitude(sums.image_error(X, T)) + of_sums, 0.0


def _cut_back(
    F: LinearClass, lower: Array, beta: Array, size: Array, dtype: Any
) -> tuple[Array, Array]:
    """The values and points, shrunk until they meet the terms that are not convex."""
    size = jnp.where(lower[:, None] > 0, size, 0)
    share = jax.vmap(lambda x, sizes: nonconvex_share(F, x, sizes, dtype))(beta, size)
    lower = jnp.where(share >= 0, share * lower, jnp.where(holds_origin(F), 0, -jnp.inf))
    return lower, jnp.where(share[:, None] >= 0, share[:, None] * beta, 0)

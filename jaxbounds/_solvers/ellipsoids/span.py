"""A ball and a factor of few rows, in the span of those rows. No p × p matrix is built."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._numerics import linalg, safe
from jaxbounds._numerics.precision import dot
from jaxbounds._solvers.conic.program import factor
from jaxbounds._solvers.ellipsoids.derivative import newton_step
from jaxbounds._solvers.ellipsoids.pencil import EXACT, Pencil
from jaxbounds._solvers.ellipsoids.whitening import is_raised
from jaxbounds._solvers.problem import Bracket, Options, Problem, lagrangian
from jaxbounds._solvers.stages import with_derivative
from jaxbounds._verified.feasible import Flatness, feasible_points, lower_values
from jaxbounds._verified.inequalities import Inequality, inequalities_of
from jaxbounds._verified.pencil import Quadric
from jaxbounds._verified.support import Multipliers, upper_values

# As shares of the factor's largest singular value: one that is 0, and the least radius that is
# resolved, for each unit of the ball's.
_NULL, _RESOLVED = 1e-14, 1e-11
_TINY = 1e-100


def prepare(options: Options, problem: Problem) -> tuple[Problem, None]:
    return problem, None


def iterate(options: Options, work: None) -> None:
    return None


def finish(options: Options, problem: Problem, proposal: None) -> Bracket:
    V, p = problem.directions.of(problem.X), problem.X.shape[1]
    inequalities = sorted(inequalities_of(problem.F, p, factor), key=lambda part: not part.is_ball)
    if len(inequalities) == 1:
        inequalities.append(Inequality(jnp.zeros((1, p)), None, jnp.ones(1), 2, False))
    moving = inequalities, V
    (F, X), ((ball, other), V) = lax.stop_gradient(((problem.F, problem.X), moving))
    left, singular, axes = linalg.svd(other.matrix)
    singular = jnp.where(singular > _NULL * singular[0], singular, 0)
    least = _RESOLVED * singular[0] * ball.bound[0]
    radii = jnp.maximum(jnp.hstack([ball.bound, jnp.maximum(other.bound, least)]), _TINY)

    # One more coordinate stands for the part of each v that lies outside the span.
    inside = dot(V, axes.T)
    rest = V - dot(inside, axes)
    rest -= dot(dot(rest, axes.T), axes)
    outside = jnp.linalg.norm(rest, axis=1, keepdims=True)
    values = (jnp.stack([jnp.ones(len(axes) + 1), jnp.append(singular, 0)]) / radii[:, None]) ** 2
    units = lax.rsqrt(values.sum(0))
    pencil, U = Pencil.of(values * units**2, _NULL), jnp.hstack([inside, outside]) * units
    odds = pencil.search(U, 0.0, problem.tol if options.on_average else EXACT)
    _, z, prices, hessian = pencil.optimum(U, odds, has_poles=False)
    z *= units

    def lifted(z: Array) -> Array:
        return dot(z[:, :-1], axes) + safe.divide(z[:, -1:], outside) * rest

    y = dot(2 * prices[:, 1:] / radii[1] ** 2 * singular * z[:, :-1], left.T)
    multipliers = [Multipliers(V - other.adjoint(y), None), Multipliers(y, None)]
    V_error, is_thin = problem.directions.error(X), is_raised(radii[1], other.bound[0])
    upper = upper_values([ball, other], V, V_error, multipliers)
    proposed = jnp.pad(lifted(jnp.where(is_thin & (values[1] > 0), 0, z)), ((0, 1), (0, 0)))
    terms = sorted(problem.given, key=lambda term: not term.is_ball)
    flatness = Flatness(jnp.ones(p), is_thin * _RESOLVED * ball.bound[0], terms)
    points = feasible_points([ball, other], proposed, options.dtype, flatness=flatness)
    lower, beta = lower_values(F, V, V_error, points, options.dtype)

    optimum = lifted(z)
    upper = with_derivative(upper, lambda a, b: lagrangian(*a, *b), moving, (multipliers, optimum))
    fixed = axes, radii, optimum, prices, safe.divide(units**2, hessian)
    beta = None if options.on_average else with_derivative(beta, _of_beta, moving, fixed)
    return Bracket(upper, lower, beta, 2 * is_thin * radii[1] * jnp.linalg.norm(y, axis=1))


# The checkpoint leaves the work to the backward pass, which skips it if β is not used.
@jax.checkpoint
def _of_beta(moving: tuple[list[Inequality], Array], fixed: tuple[Array, ...]) -> Array:
    ((ball, other), V), (axes, radii, *rows) = moving, fixed
    pair = [Quadric(None, None, ball.bound[0]), Quadric(other.matrix, other.matrix, other.bound[0])]

    def of_row(v: Array, beta: Array, prices: Array, inverses: Array) -> Array:
        def inverse(rows: Array) -> Array:
            inside = dot(rows, axes.T)
            return dot(inside * inverses[:-1], axes) + inverses[-1] * (rows - dot(inside, axes))

        return newton_step(pair, radii, v, beta, prices, inverse)

    return jax.vmap(of_row)(V, *rows)

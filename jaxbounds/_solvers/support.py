"""The support function of any class. Its structure picks the method."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.constraints import Norm
from jaxbounds._classes.ellipsoids import count_weights, is_ellipsoidal
from jaxbounds._classes.linear_class import LinearClass, checked_class, is_valid, unnamed
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.compilation import entries
from jaxbounds._numerics.envelope import without_derivative
from jaxbounds._numerics.pairing import paired_features
from jaxbounds._numerics.precision import result_type
from jaxbounds._numerics.wide import widened
from jaxbounds._solvers.conic import support as conic
from jaxbounds._solvers.ellipsoids import diagonal, span
from jaxbounds._solvers.problem import SOLVED, Directions, Options, Problem
from jaxbounds._solvers.result import Support
from jaxbounds._solvers.stages import in_stages, with_derivative, work_type
from jaxbounds._verified.feasible import holds_origin
from jaxbounds._verified.outward import round_down, round_up

TOLERANCE = 1e-3
MAX_STEPS = 50
# In multiplications: what a row costs a draw beyond its p, and what one entry of other work costs.
_ROW_OVERHEAD, _ENTRY_COST = 16, 80
# Beyond so many entries, running takes longer than compiling.
_LARGE = 2**18
# From this many features on, a factor of few rows is worth a method of its own.
_WIDE = 129
# A constraint that is this share of the ball's radius away from 0 is far from an equality.
_ROOM = 1e-4
# A ball of radius 0 is solved at this one, which no constant of another term is likely to reach.
_OPENED = 2.0**-150


def support(
    F: LinearClass, v: Numbers, *, tol: Numbers = TOLERANCE, max_steps: int = MAX_STEPS
) -> Support:
    """Bounds on h(v), the largest vᵀβ over the class.

    One or two ellipsoids are solved exactly, and other classes by an interior-point method.
    `upper` and `beta` have first derivatives in v and the class. An unbounded class gives +∞.
    An empty one raises, or gives NaN when traced.

    Args:
        F: The class.
        v: One direction, (p,), or many, (draws, p).
        tol: The gap between `upper` and `lower`, relative to `upper`, that counts as converged.
        max_steps: The limit on interior-point steps. The bounds hold wherever it stops.

    Examples:
        >>> F = jb.ball(1.0) & jb.quadratic([[4.0, 0.0], [0.0, -4.0]])
        >>> result = jb.support(F, [1.0, 0.0])
        >>> print(f"{result.lower:.3f} {result.upper:.3f} {result.converged}")
        0.791 0.791 True
    """
    paired_features(F=F, v=v)
    v = checks.finite("v", v, (1, 2))
    if 0 in v.shape:
        raise ValueError(f"v needs at least one entry, got shape {v.shape}.")
    if not checks.is_traced(v) and v.dtype == np.float64:
        checks.require_normal("v", np.asarray(v), v.dtype)
    F = unnamed(checked_class(F, v.shape[-1], "v"))
    problem = Problem(
        F, checks.without_subnormals(v), Directions(), *solver_options(tol, max_steps)
    )
    values = solve_support(problem, result_type(F, v), on_average=False)
    refuse_empty(values.empty)
    return Support(values.upper, values.lower, values.beta, values.converged)


def solver_options(tol: Numbers, max_steps: int) -> tuple[Any, Any]:
    """The checked options, as arrays, so that new values do not compile again."""
    tol = checks.scalar("tol", tol, checks.OPEN_UNIT)
    if checks.is_traced(max_steps):
        return tol, max_steps
    return tol, np.int32(checks.static_count("max_steps", max_steps))


def refuse_empty(empty: Array) -> None:
    """Raises for a class that was proved empty, unless that is traced."""
    if not checks.is_traced(empty) and empty:
        raise ValueError(
            "F is empty: no β meets all of its constraints. Raise a constant, or drop the "
            "constraints that contradict each other."
        )


def boxed(F: LinearClass, p: int) -> LinearClass:
    """The same class with the term |β_j| ≤ max h(±e_j) where that is finite. Inside `wide`."""
    axes = jnp.eye(p)
    limits = support(F, jnp.vstack([axes, -axes]), tol=1e-6).upper.reshape(2, p).max(0)
    is_free = limits == jnp.inf
    limits = jnp.where(is_free, 1, jnp.maximum(limits, 0))
    return F & LinearClass((Norm(name="", matrix=axes * ~is_free, constant=limits, q=math.inf),))


def may_need_a_box(F: LinearClass) -> bool:
    """Whether half-spaces or cones may bound what the class's ellipsoids do not."""
    has_ball = any(term.is_ball for term in F.terms)
    return not has_ball and not all(term.has_weight for term in F.terms)


class Values(NamedTuple):
    """The fields of `Support` in the result's type, and those of `Bracket` that remain."""

    upper: Array
    lower: Array
    beta: Any
    converged: Array
    empty: Array
    slack: Array
    sure: Any


def solve_support(problem: Problem, dtype: np.dtype, on_average: bool) -> Values:
    """For a problem as it was given. With `on_average`, only the mean gap has to close."""
    is_large = support_size(problem) > _LARGE
    method = _method(problem.F, problem.X.shape[-1])
    has_interior = (method is diagonal or not is_large) and leaves_room(problem.F)
    options = Options(dtype, work_type(dtype, is_large), is_large, on_average, method, has_interior)
    return _solve(options, problem)


def leaves_room(F: LinearClass) -> bool:
    """Whether concrete numbers leave room around 0. Such a class needs a far smaller program."""
    radii = [term.constant for term in F.terms if term.is_ball]
    if not radii or checks.is_traced(F):
        return False
    matrices = [x for x in jax.tree.leaves(F) if x.ndim == 2]
    entry = max((np.abs(np.asarray(matrix, float)).max() for matrix in matrices), default=1)
    least = _ROOM * max(entry, 1) * np.asarray(radii[0], float).max()
    return all(np.asarray(x.constant).min() > least ** (2 if x.squared else 1) for x in F.terms)


def support_size(problem: Problem) -> int:
    """The work in entries: each direction meets every row, or p for an ellipsoid."""
    F, X, directions = problem.F, problem.X, problem.directions
    p, count = X.shape[-1], directions.count(X)
    single = [
        term.is_ball or (term.is_ellipsoidal and term.count_weights(p) == 1) for term in F.terms
    ]
    rows = sum(p if one else _rows(term) for term, one in zip(F.terms, single, strict=True))
    solving = entries(F) + count * (p + rows) * (p + _ROW_OVERHEAD) // _ENTRY_COST
    return max(solving, directions.size(X))


def _rows(term: Any) -> int:
    return max(len(leaf) for leaf in jax.tree.leaves(term) if leaf.ndim == 2)


def _method(F: LinearClass, p: int) -> Any:
    """The module whose `prepare`, `iterate` and `finish` solve the class."""
    if not is_ellipsoidal(F) or count_weights(F, p) > 2:
        return conic
    others = [term for term in F.terms if not term.is_round_ball]
    is_narrow = all(term.is_norm and term.q == 2 and 2 * _rows(term) <= p for term in others)  # pyright: ignore
    return span if p >= _WIDE and len(F.terms) == len(others) + 1 and is_narrow else diagonal


def finds_sure_bounds(F: LinearClass, p: int) -> bool:
    """Whether a mean's `Values` have `sure`. With a given matrix or no ball, it would be loose."""
    has_ball = any(term.is_round_ball for term in F.terms)
    return _method(F, p) is diagonal and has_ball and all(term.is_norm for term in F.terms)


def _prepare(options: Options, given: Problem) -> tuple[Any, Any]:
    problem = widened(given)
    valid = is_valid(problem.F) & jnp.isfinite(problem.tol)
    if options.on_average:
        # A long sample is widened a block at a time.
        X, divisor = problem.directions.counted(given.X)
        valid &= safe.all_finite(X) & (divisor > 0)
    else:
        X, divisor = jnp.atleast_2d(problem.X), 1
        is_finite = jnp.isfinite(X).all(1)
        X, valid = jnp.where(is_finite[:, None], X, 0), valid & is_finite
    F, factor = (problem.F, 1.0) if options.has_interior else _opened(problem.F)
    terms = lax.stop_gradient(given.F.terms)
    shared, work = options.method.prepare(options, problem._replace(F=F, X=X, given=terms))
    return (problem, shared, divisor, valid, factor), work


def _opened(F: LinearClass) -> tuple[LinearClass, Any]:
    """Near a radius of 0, values are proportional to it: the class at another, and their ratio."""
    terms, factor = [], 1.0
    for term in F.terms:
        if term.is_ball:
            is_point = (term.constant == 0).all() & holds_origin(F)
            factor = jnp.where(is_point, term.constant.mean() / _OPENED, factor)
            term = term.with_constant(jnp.where(is_point, _OPENED, term.constant))
        terms.append(term)
    return LinearClass(tuple(terms)), factor


def _finish(options: Options, prepared: tuple[Any, ...], proposal: Any) -> Values:
    (problem, shared, divisor, valid, factor), dtype = prepared, options.dtype
    upper, lower, beta, floor, empty, slack, sure = options.method.finish(options, shared, proposal)
    empty = empty | (upper == -jnp.inf).any()
    V, tol = lax.stop_gradient((jnp.atleast_2d(problem.X), problem.tol))

    def is_closed(lower: Array, tol: Array) -> Array:
        value = lax.stop_gradient(upper)
        spare = tol * jnp.abs(value) + floor - (value - lax.stop_gradient(lower))
        return ((spare.mean() if options.on_average else spare) >= 0) & (value < jnp.inf)

    if options.on_average:
        beta = None
    else:
        # Where every product vᵀβ is exactly 0, no allowance is needed.
        change = jnp.where(upper < jnp.inf, upper - lax.stop_gradient(upper), 0)
        upper = jnp.where((V == 0).all(1), change, upper)
        is_solved = is_closed((V * beta).sum(1), tol.clip(SOLVED))
        cutting = [term for term in problem.F.terms if not term.is_convex]
        beta = (factor * with_derivative(beta, _if_solved, (beta, cutting), is_solved)).astype(
            dtype
        )
    converged = is_closed(lower, tol) | (factor == 0)

    def scaled(part: Array) -> Array:
        # A point has the value 0, also where nothing was proved at the opened radius.
        is_lost = (factor == 0) & (part == jnp.inf)
        return jnp.where(is_lost, np.finfo(float).max, part) * factor / divisor

    upper, lower, slack, sure = jax.tree.map(scaled, (upper, lower, slack * jnp.ones(()), sure))
    lower = lax.stop_gradient(round_down(lower, dtype))
    if not options.on_average:
        lower = without_derivative(lower, problem[:2], "Support.lower")
    fields: Any = round_up(upper, dtype), lower, beta, converged
    fields = jax.tree.map(lambda field: safe.nan_unless(valid & ~empty, field.T).T, fields)
    if problem.X.ndim == 1:
        fields = jax.tree.map(lambda field: field[0], fields)
    slack, sure = lax.stop_gradient((slack, sure))
    sure = None if sure is None else tuple(round_up(jnp.stack(sure), dtype))
    return Values(*fields, empty=empty, slack=round_up(slack, dtype), sure=sure)


def _if_solved(moving: tuple[Array, Any], is_solved: Array) -> Array:
    """A point that was cut back, or stopped early, does not move as the maximizer does."""
    beta, terms = moving
    unseen = sum(0 * leaf.sum() for leaf in jax.tree.leaves(terms))
    return safe.nan_unless(is_solved[:, None], beta + unseen)


_solve = in_stages(
    _prepare,
    lambda options, work: options.method.iterate(options, work),
    _finish,
    size=lambda _, problem: support_size(problem),
)

"""The support function of any class, for many directions at once."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._numerics import safe
from jaxbounds._numerics.chunks import chunk_size, map_in_chunks, scan_in_chunks, vmap_in_chunks
from jaxbounds._numerics.compilation import entries
from jaxbounds._numerics.precision import dot
from jaxbounds._numerics.trees import chosen
from jaxbounds._solvers.conic.block import Constraints
from jaxbounds._solvers.conic.centre import Centre
from jaxbounds._solvers.conic.derivative import moving_program, moving_value, newton_step
from jaxbounds._solvers.conic.newton import States
from jaxbounds._solvers.conic.path import LEAST_WIDTH, CentralPath, Objectives
from jaxbounds._solvers.conic.program import factor, program_of
from jaxbounds._solvers.conic.splitting import Proposal, Splitting
from jaxbounds._solvers.problem import Bracket, Options, Problem
from jaxbounds._solvers.stages import in_type, with_derivative
from jaxbounds._verified.feasible import feasible_points, lower_values
from jaxbounds._verified.inequalities import Inequality, inequalities_of
from jaxbounds._verified.support import upper_values, with_axes

# The barrier of an unbounded class has no minimum. A ridge this faint gives it one.
_FAINT = 1e-10
# The share of the allowed gap that a point gives up, so that its cast lies in the class.
_MARGIN_PER_TOL = 0.05


class _Shared(NamedTuple):
    problem: Problem
    inequalities: list[Inequality]
    V: Array
    centre: Centre
    scale: Array


class _Work(NamedTuple):
    """What the iterations need, in their own type of float."""

    blocks: list[Constraints]
    centre: States
    draws: Objectives
    splitting: Splitting | None
    tol: Array
    max_steps: Array


def prepare(options: Options, problem: Problem) -> tuple[_Shared, _Work]:
    F, p, V = problem.F, problem.X.shape[1], problem.directions.of(problem.X)
    inequalities = inequalities_of(F, p, factor)
    program = program_of(lax.stop_gradient(inequalities), p)
    is_bounded = any(part.is_ball for part in inequalities) and len(program.free) == p
    ridge = None if is_bounded else jnp.where(program.free, 1, _FAINT) / program.longest
    centre = Centre(program, ridge, problem.tol, options.has_interior)
    in_x = program.directions(lax.stop_gradient(V))
    whitened = dot(in_x, centre.T)
    scale = jnp.linalg.norm(whitened, axis=1)
    inverse = safe.divide(1.0, scale)
    share = safe.divide(scale, scale.max())
    draws = Objectives(whitened * inverse[:, None], dot(in_x, centre.x) * inverse, share)

    balls = [k for k, part in enumerate(inequalities) if part.is_ball and part.q == 2]
    # Where ADMM fails, the first chunk's attempt is lost. That has to be a small part of the work.
    splits = (
        options.on_average and options.is_large and all(x.q in (2, math.inf) for x in inequalities)
    )
    splits &= len(V) >= min(512, 8 * _chunk_draws(centre.blocks))
    splitting = Splitting.of(centre, balls[0]) if splits and balls else None
    work = _Work(centre.blocks, centre.states, draws, splitting, problem.tol, problem.max_steps)
    return _Shared(problem, inequalities, V, centre, scale), in_type(work, options.work_type)


def _chunk_draws(blocks: list[Constraints]) -> int:
    """For the interior-point method. On a CPU: 64, and 8 at p = 500."""
    rows, n = sum(len(block.matrix) for block in blocks), blocks[0].matrix.shape[1]
    return chunk_size(max(1024, (n * n + rows) // 32), least=1)


def iterate(options: Options, work: _Work) -> tuple[Proposal, States | None]:
    blocks, tol, max_steps = work.blocks, work.tol, work.max_steps
    draws, first = work.draws, None
    if (splitting := work.splitting) is not None:

        def split(rounds: Array, draws: Objectives) -> tuple[Array, Any]:
            """`rounds` is what the chunk before needed. Once ADMM fails, it is left out."""
            proposal, rounds = splitting.close(draws, tol, rounds, max_steps)
            return rounds, (proposal, jnp.where(rounds == 0, draws.scale, 0))

        # Wide rows need more draws at once for their products to be fast.
        most = chunk_size(1024, least=len(splitting.root) * 2 // 3)
        first, open_scales = scan_in_chunks(split, jnp.int32(1), draws, most)
        draws = draws._replace(scale=open_scales)
    path = CentralPath(blocks, work.centre, options.is_large)

    def follow(_: None, chunk: Objectives) -> tuple[None, Any]:
        xi, states = path.follow(chunk, tol, max_steps, options.on_average)
        ys = [jax.vmap(b.multipliers)(at.z) for b, at in zip(blocks, states, strict=True)]
        return None, (Proposal(xi, ys), None if options.on_average else states)

    proposal, states = scan_in_chunks(follow, None, draws, _chunk_draws(blocks))
    return proposal if first is None else chosen(draws.scale > 0, proposal, first), states


def finish(options: Options, shared: _Shared, solution: Any) -> Bracket:
    problem = shared.problem
    (proposal, states), centre, scale = in_type(solution, float), shared.centre, shared.scale
    F, X, V, inequalities = lax.stop_gradient((problem.F, problem.X, shared.V, shared.inequalities))
    program, p, V_error = centre.program, V.shape[1], problem.directions.error(X)
    # The box costs as much as 2p more draws. Beside a ball, only ill-conditioned columns need it.
    is_costly = options.is_large and len(V) < 2 * p and any(part.is_ball for part in inequalities)
    sizes = jnp.abs(centre.x) + jnp.linalg.norm(centre.T, axis=1)
    units = None if is_costly or options.has_interior else program.coefficients(sizes)

    def check(chunk: tuple[Array, Array, Proposal]) -> tuple[Any, ...]:
        V, scale, (xi, ys) = chunk
        rows = V if units is None else with_axes(V)
        ys = [jnp.pad(y * scale[:, None], ((0, len(rows) - len(V)), (0, 0))) for y in ys]
        ys = centre.mended(program.directions(rows), ys)
        upper = upper_values(inequalities, V, V_error, program.multipliers(ys), units)
        xi = jnp.where(upper[:, None] < jnp.inf, xi, 0)
        # The last point is the centre itself, which becomes the anchor.
        x = centre.x + dot(jnp.pad(xi, ((0, 1), (0, 0))), centre.T.T)
        loose, settled = map(program.coefficients, (x, centre.settled(x)))
        margin = None if options.on_average else _margin(V, settled, problem.tol)
        points = feasible_points(
            inequalities, settled, options.dtype, margin, centre.flatness(problem.given)
        )
        # The loosening of equalities is all that is left of a class that has no width along v.
        lost = jnp.abs((V * (loose - settled)[:-1]).sum(1))
        most = centre.degree * centre.loosening * jnp.linalg.norm(V * program.unit, axis=1)
        floor = problem.tol * LEAST_WIDTH * scale + jnp.fmin(2 * lost, most)
        lower, beta = lower_values(F, V, V_error, points, options.dtype)
        solution = [y[: len(V)] for y in ys], settled[:-1]
        return upper, lower, beta, floor, solution, jnp.full(len(V), points.regular)

    rows = entries(inequalities, centre.program.blocks) // p
    checked = map_in_chunks(check, (V, scale, proposal), rows // 8, least=4 * p)
    upper, lower, beta, floor, solution, regular = checked
    moving = shared.inequalities, shared.V
    upper = with_derivative(
        upper, lambda a, b: moving_value(*a, *b), moving, (*solution, regular[0])
    )
    if states is not None:
        x = centre.x + dot(proposal.xi, centre.T.T)
        beta = with_derivative(beta, _of_beta, moving, (x, states, scale, centre.added, centre.T))
    return Bracket(upper, lower, beta, floor, centre.proves_empty(inequalities))


def _margin(V: Array, points: Array, tol: Array) -> Array:
    """The share of its way from the anchor, the last point, that each can afford to give up."""
    worth = jnp.abs((V * points[:-1]).sum(1) / (V * (points[:-1] - points[-1])).sum(1))
    return _MARGIN_PER_TOL * tol * jnp.append(jnp.fmin(worth, 1), 0)[:, None]


# The checkpoint leaves the work to the backward pass, which skips it if β is not used.
@jax.checkpoint
def _of_beta(moving: tuple[list[Inequality], Array], fixed: tuple[Any, ...]) -> Array:
    (inequalities, V), (x, states, scale, added, T) = moving, fixed
    program = moving_program(inequalities, V.shape[1], added)
    rows = program.directions(V) * safe.divide(1.0, scale)[:, None], x, states
    steps = vmap_in_chunks(
        lambda v, x, states: newton_step(program.blocks, v, x, states, T),
        rows,
        jax.tree.map(lambda _: True, rows),
        len(V),
        T.size,
    )
    return program.coefficients(steps)

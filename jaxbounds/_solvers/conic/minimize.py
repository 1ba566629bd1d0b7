"""The least sum of losses over a convex class."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics import safe
from jaxbounds._numerics.chunks import chunked_under_vmap
from jaxbounds._numerics.precision import dot, eps, gram
from jaxbounds._numerics.trees import chosen
from jaxbounds._solvers.conic import newton
from jaxbounds._solvers.conic.block import Block
from jaxbounds._solvers.conic.centre import Centre
from jaxbounds._solvers.conic.derivative import moving_program, moving_value, newton_step
from jaxbounds._solvers.conic.losses import Loss
from jaxbounds._solvers.conic.newton import Newton, States
from jaxbounds._solvers.conic.program import factor, program_of
from jaxbounds._solvers.problem import SOLVED, Options
from jaxbounds._solvers.stages import in_type, with_derivative
from jaxbounds._verified.feasible import feasible_points, holds_origin
from jaxbounds._verified.inequalities import Inequality, inequalities_of

# The gap to aim at, per `tol`. β's error is about its root, so float64 goes on, to a limit.
_AIM, _FLOAT64_AIM, _FLOAT64_GAP = 1 / 20, 1e-5, 1e-11
# β's derivative sees weak kinks only at a smaller gap. For float32 it takes a few more steps to it.
_DERIVATIVE_AIM, _DERIVATIVE_STEPS = 1 / 400, 3
# So its own steps can go further toward the boundary.
_BOLD_FRACTION = 0.99
# The search starts among images of about this size.
_TYPICAL_IMAGE = 4.0
# A step too short to count.
_STALLED = 1e-6
# In eps of the result's type, the change of the images that no fit resolves.
_IMAGE_EPS = 16


class Minimum(NamedTuple):
    """A point β of the class, its value, and whether that is within the tolerance of the least."""

    beta: Array
    value: Array
    converged: Array
    empty: Array


class _Path(NamedTuple):
    """`least` estimates the least value from below."""

    xi: Array
    states: States
    least: Array
    steps: Any = 0
    is_open: Any = True


class _Start(NamedTuple):
    """The loss takes β = basis·x, and the class's blocks take x. T whitens those at the centre."""

    loss: Loss
    blocks: Sequence[Block]
    states: States
    basis: Array
    centre: Array
    T: Array
    ridge: Array
    aim: Array
    max_steps: Array


class _Work(NamedTuple):
    """In ξ for centre + Tξ. The loss is block 0, and μ·(½ξᵀ·fading·ξ − pullᵀξ) the ridge."""

    blocks: tuple[Any, ...]
    first: _Path
    T: Array
    fading: Array
    pull: Array
    at_origin: Array
    aim: Array
    max_steps: Array | int


class Shared(NamedTuple):
    loss: Loss
    inequalities: list[Inequality]
    centre: Centre
    start: _Start
    origin: Array
    tol: Array


def prepare(
    options: Options, loss: Loss, F: LinearClass, tol: Array, max_steps: Array
) -> tuple[Shared, _Start | _Work]:
    """For a loss whose targets are of order 1."""
    fixed, (n, p) = lax.stop_gradient(loss), loss.matrix.shape
    inequalities = inequalities_of(F, p, factor, even=False)
    program = program_of(lax.stop_gradient(inequalities), p)
    basis = program.coefficients(jnp.eye(len(program.free))).T
    # A ridge that fades with the barrier keeps the path at the scale of the data.
    ridge = dot(jnp.linalg.norm(fixed.matrix, axis=0), basis) / (_TYPICAL_IMAGE * n**0.5)
    ridge = jnp.where(ridge > 0, ridge, 1 / program.longest)
    aim = _AIM * tol
    if options.dtype == np.float64:
        aim = jnp.clip(_FLOAT64_AIM * tol, _FLOAT64_GAP, aim)
    program = program._replace(shortest=jnp.minimum(program.shortest, 1 / ridge.max()))
    centre = Centre(program, ridge, aim / _AIM, has_interior=False)
    # From here on the loss holds the path, and the ridge serves only where the loss is flat.
    ridge *= float(np.finfo(options.work_type).eps) ** 0.25
    blocks, states = centre.loosened, centre.states
    start = _Start(fixed, blocks, states, basis, centre.x, centre.T, ridge, aim, max_steps)
    shared = Shared(loss, inequalities, centre, start, holds_origin(F), tol)
    is_wide = options.work_type == np.float64
    return shared, start if is_wide else in_type(_whitened(start), options.work_type)


def _whitened(start: _Start) -> _Work:
    """In coordinates that whiten the whole Hessian at the centre."""
    loss, beta, x = start.loss, dot(start.basis, start.centre), start.centre
    degree = loss.degree + sum(block.degree for block in start.blocks)
    at_origin = loss.value(jnp.zeros_like(beta))
    mu = (loss.value(beta) + eps(x) * (1 + at_origin)) / degree
    loss = dataclasses.replace(loss, constant=loss.constant - loss.image(beta))
    loss, own = loss.whitened(dot(start.basis, start.T)), loss.central(mu)
    root = newton.inverse_root(Newton([loss], (own,)).hessian() + mu * jnp.eye(len(x)))
    T = dot(start.T, root)
    blocks = loss.whitened(root), *(block.whitened(T) for block in start.blocks)
    states = own, *(state._replace(z=mu * state.z) for state in start.states)
    fading, pull = gram(start.ridge[:, None] * T), -dot(start.ridge**2 * x, T)
    first = _Path(jnp.zeros_like(x), states, jnp.zeros(()))
    return _Work(blocks, first, T, fading, pull, at_origin, start.aim, start.max_steps)


def iterate(options: Options, given: _Start | _Work) -> tuple[_Work, _Path]:
    def follow(given: _Start | _Work) -> tuple[_Work, _Path]:
        work = _whitened(given) if isinstance(given, _Start) else given
        is_bold = options.work_type == np.float64 and options.dtype == np.float32
        is_bold &= all(block.is_affine for block in work.blocks)
        return work, _follow(work, _BOLD_FRACTION if is_bold else newton.FRACTION)

    # A chunk of fits stays in the cache, and waits only for its own slowest member.
    loss = given.loss if isinstance(given, _Start) else given.blocks[0]
    return chunked_under_vmap(follow, loss.matrix.size // 4)(given)


def _follow(work: _Work, fraction: float = newton.FRACTION) -> _Path:
    blocks, loss = work.blocks, work.blocks[0]
    degree, zero = sum(block.degree for block in blocks), jnp.zeros_like(work.pull)

    def step(path: _Path) -> _Path:
        system, mu = Newton(blocks, path.states), newton.gap(path.states) / degree
        solve = newton.solver(system.hessian() + mu * work.fading)
        taken = system.mehrotra(solve, zero, mu * (work.pull - dot(work.fading, path.xi)), fraction)
        xi = path.xi + taken.primal * taken.dx
        states = system.advanced(taken.changes, taken.primal, taken.dual)
        # What the dual residual may hide, if the least point is as near as it is on the path.
        left = newton.residual(blocks, states, zero)
        hidden = jnp.sqrt(jnp.abs(dot(left, solve(left))))
        hidden *= hidden + jnp.sqrt(degree * taken.gap)
        least = jnp.maximum(loss.minorant(xi, states[0].z) - newton.gap(states[1:]) - hidden, 0)
        value = loss.value(xi)
        wanted = work.aim * value + loss.resolution(value, work.at_origin, _IMAGE_EPS * eps(xi))
        went = taken.advances(_STALLED) & jnp.isfinite(least + value)
        kept = chosen(went, (xi, states, least), path[:3])
        return _Path(*kept, steps=path.steps + 1, is_open=went & (value - least > wanted))

    def goes_on(path: _Path) -> Array:
        return path.is_open & (path.steps < work.max_steps)

    return lax.while_loop(goes_on, step, work.first)


def finish(options: Options, shared: Shared, solution: tuple[_Work, _Path]) -> Minimum:
    """`value` and `beta` have derivatives."""
    centre, program, (work, path) = shared.centre, shared.centre.program, in_type(solution, float)
    if options.work_type != np.float64:
        work = _whitened(shared.start)
    moving = shared.loss, shared.inequalities
    loss, inequalities = lax.stop_gradient(moving)
    x = centre.x + dot(work.T, path.xi)
    ends = program.coefficients(centre.settled(jnp.stack([x, centre.x])))
    points = feasible_points(inequalities, ends, options.dtype, flatness=centre.flatness())
    candidates = jnp.vstack([points.beta, jnp.zeros_like(program.unit)])
    candidates = candidates.astype(options.dtype).astype(float)
    found = jnp.append(points.found, shared.origin)
    values = jax.vmap(loss.value)(candidates)
    best = jnp.argmin(jnp.where(found, values, jnp.inf))
    beta, value = candidates[best], jnp.where(found[best], values[best], jnp.inf)
    resolution = loss.resolution(value, values[-1], _IMAGE_EPS * float(np.finfo(options.dtype).eps))
    gap = jnp.where(found[best], value - path.least - resolution, jnp.nan)
    converged, is_solved = (gap <= tol * value for tol in (shared.tol, shared.tol.clip(SOLVED)))

    own, *states = path.states
    ys = [block.multipliers(at.z)[None] for block, at in zip(program.blocks, states, strict=True)]
    fixed = program.coefficients(x), own.z, ys, points.regular
    value = with_derivative(value, _of_value, moving, fixed)
    steps = 0 if options.dtype == np.float64 else _DERIVATIVE_STEPS
    further = work._replace(first=_Path(*path[:3]), aim=work.aim * _DERIVATIVE_AIM, max_steps=steps)
    of_beta = jax.checkpoint(functools.partial(_of_beta, steps > 0))
    beta = with_derivative(beta, of_beta, moving, (further, shared.start, centre.added, is_solved))
    return Minimum(beta, value, converged, centre.proves_empty(inequalities))


def _of_value(moving: tuple[Loss, list[Inequality]], fixed: Any) -> Array:
    (loss, inequalities), (beta, z, ys, regular) = moving, fixed
    price = moving_value(inequalities, 0 * beta[None], ys, beta[None], regular)[0]
    return loss.minorant(beta, z) - price


def _of_beta(goes_on: bool, moving: tuple[Loss, list[Inequality]], fixed: Any) -> Array:
    """Under a checkpoint its work is left to the backward pass, and skipped if β is not used."""
    (loss, inequalities), (work, start, added, is_solved) = moving, fixed
    path = _follow(work) if goes_on else work.first
    program = moving_program(inequalities, loss.matrix.shape[1], added)
    x = start.centre + dot(work.T, path.xi)
    blocks = [dataclasses.replace(loss, matrix=dot(loss.matrix, start.basis)), *program.blocks]
    ridge = work.fading * newton.gap(path.states) / sum(block.degree for block in blocks)
    step = newton_step(blocks, 0 * x, x, path.states, work.T, ridge)
    return safe.nan_unless(is_solved, dot(start.basis, step))

"""The least sum of losses over a convex class."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics.chunks import chunked_under_vmap
from jaxbounds._numerics.precision import dot, eps, gram
from jaxbounds._numerics.trees import chosen
from jaxbounds._solvers.conic import newton
from jaxbounds._solvers.conic.block import Block
from jaxbounds._solvers.conic.centre import Centre
from jaxbounds._solvers.conic.derivative import newton_step
from jaxbounds._solvers.conic.losses import Loss
from jaxbounds._solvers.conic.newton import Newton, States
from jaxbounds._solvers.conic.program import Program, factor, program_of
from jaxbounds._solvers.problem import SOLVED, Options, lagrangian
from jaxbounds._solvers.stages import in_type, with_derivative
from jaxbounds._verified.feasible import feasible_points, holds_origin
from jaxbounds._verified.inequalities import Inequality, inequalities_of, nan_slope_unless

# The gap to aim at, per `tol`. β's error is about its root, so float64 goes on, to a limit.
_AIM, _FLOAT64_AIM, _FLOAT64_GAP = 1 / 20, 1e-5, 1e-11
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


class Shared(NamedTuple):
    """The loss takes β. The iterations move x from the centre by Tξ."""

    loss: Loss
    inequalities: list[Inequality]
    centre: Centre
    T: Array
    fading: Array
    origin: Array
    tol: Array


class _Work(NamedTuple):
    """The ridge is μ·(½ξᵀ·fading·ξ − pullᵀξ). The first block is the loss."""

    blocks: tuple[Any, ...]
    states: States
    fading: Array
    pull: Array
    at_origin: Array
    aim: Array
    max_steps: Array


class _Path(NamedTuple):
    """`least` estimates the least value from below."""

    xi: Array
    states: States
    least: Array
    steps: Any = 0
    is_open: Any = True


def _in_x(loss: Loss, program: Program) -> Loss:
    heights = len(program.free) - len(program.unit)
    matrix = jnp.pad(loss.matrix * program.unit, ((0, 0), (0, heights)))
    return dataclasses.replace(loss, matrix=matrix)


def prepare(
    options: Options, loss: Loss, F: LinearClass, tol: Array, max_steps: Array
) -> tuple[Shared, _Work]:
    """For a loss whose targets are of order 1."""
    n, p = loss.matrix.shape
    inequalities = inequalities_of(F, p, factor, even=False)
    program = program_of(lax.stop_gradient(inequalities), p)
    fixed = _in_x(lax.stop_gradient(loss), program)
    # A ridge that fades with the barrier keeps the path at the scale of the data.
    ridge = jnp.linalg.norm(fixed.matrix, axis=0) / (_TYPICAL_IMAGE * n**0.5)
    ridge = jnp.where(ridge > 0, ridge, 1 / program.longest)
    aim = _AIM * tol
    if options.dtype == np.float64:
        aim = jnp.clip(_FLOAT64_AIM * tol, _FLOAT64_GAP, aim)
    program = program._replace(shortest=jnp.minimum(program.shortest, 1 / ridge.max()))
    centre = Centre(program, ridge, aim / _AIM, has_interior=False)

    at_origin = fixed.value(jnp.zeros_like(ridge))
    mu = (fixed.value(centre.x) + eps(ridge) * (1 + at_origin)) / (fixed.degree + centre.degree)
    shifted = dataclasses.replace(fixed, constant=fixed.constant - fixed.image(centre.x))
    shifted, first = shifted.whitened(centre.T), shifted.central(mu)
    root = newton.inverse_root(Newton([shifted], (first,)).hessian() + mu * jnp.eye(len(ridge)))
    blocks = tuple(block.whitened(root) for block in (shifted, *centre.blocks))
    states = first, *(state._replace(z=mu * state.z) for state in centre.states)
    # From here on the loss holds the path, and the ridge serves only where the loss is flat.
    ridge *= float(np.finfo(options.work_type).eps) ** 0.25
    T = dot(centre.T, root)
    fading, pull = gram(ridge[:, None] * T), -dot(ridge * ridge * centre.x, T)
    work = _Work(blocks, states, fading, pull, at_origin, aim, max_steps)
    shared = Shared(loss, inequalities, centre, T, fading, holds_origin(F), tol)
    return shared, in_type(work, options.work_type)


def iterate(options: Options, work: _Work) -> _Path:
    # A chunk of fits stays in the cache, and waits only for its own slowest member.
    return chunked_under_vmap(_follow, work.blocks[0].matrix.size // 4)(work)


def _follow(work: _Work) -> _Path:
    blocks, loss = work.blocks, work.blocks[0]
    degree, zero = sum(block.degree for block in blocks), jnp.zeros_like(work.pull)

    def step(path: _Path) -> _Path:
        system, mu = Newton(blocks, path.states), newton.gap(path.states) / degree
        solve = newton.solver(system.hessian() + mu * work.fading)
        taken = system.mehrotra(solve, zero, mu * (work.pull - dot(work.fading, path.xi)))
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

    start = _Path(zero, work.states, jnp.zeros_like(work.aim))
    return lax.while_loop(lambda path: path.is_open & (path.steps < work.max_steps), step, start)


def finish(options: Options, shared: Shared, path: _Path) -> Minimum:
    """`value` and `beta` have derivatives."""
    centre, program, path = shared.centre, shared.centre.program, in_type(path, float)
    moving = shared.loss, shared.inequalities
    loss, inequalities = lax.stop_gradient(moving)
    x = centre.x + dot(shared.T, path.xi)
    ends = program.coefficients(centre.settled(jnp.stack([x, centre.x])))
    points = feasible_points(inequalities, ends, options.dtype, flatness=centre.flatness(False))
    candidates = jnp.vstack([points.beta, jnp.zeros_like(program.unit)])
    candidates = candidates.astype(options.dtype).astype(float)
    found = jnp.append(points.found, shared.origin)
    values = jax.vmap(loss.value)(candidates)
    best = jnp.argmin(jnp.where(found, values, jnp.inf))
    beta, value = candidates[best], jnp.where(found[best], values[best], jnp.inf)
    resolution = loss.resolution(value, values[-1], _IMAGE_EPS * float(np.finfo(options.dtype).eps))
    gap = jnp.where(found[best], value - path.least - resolution, jnp.nan)
    converged, is_solved = (gap <= tol * value for tol in (shared.tol, shared.tol.clip(SOLVED)))

    value = with_derivative(value, _of_value, moving, (x, path.states))
    ridge = shared.fading * newton.gap(path.states) / (loss.degree + centre.degree)
    constants = [loss.constant, *(block.constant for block in centre.blocks)]
    beta = with_derivative(beta, _of_beta, moving, (x, path.states, constants, shared.T, ridge))
    beta = nan_slope_unless(is_solved, beta)
    return Minimum(beta, value, converged, centre.proves_empty(inequalities))


def _of_value(moving: tuple[Loss, list[Inequality]], fixed: tuple[Array, States]) -> Array:
    (loss, inequalities), (x, (own, *states)) = moving, fixed
    program = program_of(lax.stop_gradient(inequalities), loss.matrix.shape[1])
    ys = [b.multipliers(at.z)[None] for b, at in zip(program.blocks, states, strict=True)]
    beta = program.coefficients(x)
    price = lagrangian(inequalities, 0 * beta[None], program.multipliers(ys), beta[None])[0]
    return loss.minorant(beta, own.z) - price


# The checkpoint leaves the work to the backward pass, which skips it if β is not used.
@jax.checkpoint
def _of_beta(moving: tuple[Loss, list[Inequality]], fixed: tuple[Any, ...]) -> Array:
    (loss, inequalities), (x, *rest) = moving, fixed
    program = program_of(inequalities, loss.matrix.shape[1])
    blocks: list[Block] = [_in_x(loss, program), *program.blocks]
    return program.coefficients(newton_step(blocks, 0 * x, x, *rest))

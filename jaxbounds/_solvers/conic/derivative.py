"""The derivatives of an optimal value and of its solution, from the last iterate."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jax import Array, lax

from jaxbounds._numerics.precision import dot
from jaxbounds._solvers.conic.block import Block
from jaxbounds._solvers.conic.newton import Newton, States, inverse_root, residual
from jaxbounds._solvers.conic.program import Program, program_of
from jaxbounds._solvers.problem import lagrangian
from jaxbounds._verified.inequalities import Inequality, nan_slope_unless


def moving_value(
    inequalities: Sequence[Inequality], V: Array, ys: Sequence[Array], B: Array, regular: Any
) -> Array:
    """The Lagrangian for rows of directions, of the blocks' multipliers and of points."""
    # Only the scales of the program are used, which are the same again.
    multipliers = program_of(lax.stop_gradient(inequalities), V.shape[1]).multipliers(ys)
    return lagrangian(_with_slopes_at_zero(inequalities, regular), V, multipliers, B)


def moving_program(inequalities: Sequence[Inequality], p: int, added: Sequence[Array]) -> Program:
    """The program that was solved, whose blocks' constants had this much added."""
    program = program_of(_with_slopes_at_zero(inequalities, False), p)
    pairs = zip(program.blocks, added, strict=True)
    return program._replace(blocks=tuple(block.loosened(extra) for block, extra in pairs))


def _with_slopes_at_zero(inequalities: Sequence[Inequality], valid: Any) -> list[Inequality]:
    """The iterations do not resolve where the point lies within the loosening of a norm at 0."""

    def spoiled(part: Inequality) -> Inequality:
        has_slope = valid | (part.bound != 0) | (part.slopes is not None)
        return dataclasses.replace(part, bound=nan_slope_unless(has_slope, part.bound))

    return list(map(spoiled, inequalities))


def newton_step(
    blocks: Sequence[Block], v: Array, x: Array, states: States, T: Array, ridge: Any = None
) -> Array:
    """A function of the blocks and v with the derivative of x, by the implicit function theorem.

    The step is taken in ξ for x + Tξ, where `ridge` is added to the Hessian.
    """
    pairs = list(zip(blocks, states, strict=True))
    whitened = [lax.stop_gradient(block).whitened(T) for block in blocks]
    system = Newton(whitened, tuple(block.aligned(state) for block, state in pairs))
    missing = [block.slack(x, state.t) for block, state in pairs]
    left = dot(residual(blocks, states, v), T)
    root = inverse_root(system.hessian() + (0 if ridge is None else ridge))

    def correction(step: Array | None) -> Array:
        rest = residual(whitened, system.respond(step, missing, system.zeros), left)
        if step is not None and ridge is not None:
            rest -= dot(ridge, step)
        return dot(root, dot(rest, root))

    # One round of iterative refinement, since the formed Hessian has lost digits.
    step = correction(None)
    return dot(T, step + correction(step))

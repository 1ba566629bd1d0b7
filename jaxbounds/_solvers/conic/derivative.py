"""The derivative of a solution, from the optimality conditions at the last iterate."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jax import Array, lax

from jaxbounds._numerics.precision import dot
from jaxbounds._solvers.conic.block import Block
from jaxbounds._solvers.conic.newton import Newton, States, inverse_root, residual
from jaxbounds._verified.inequalities import Inequality, nan_slope_unless


def with_slopes_at_zero(inequalities: Sequence[Inequality], valid: Any) -> list[Inequality]:
    """The same inequalities. Unless `valid`, the slope in a norm's bound of 0 is NaN.

    The iterations do not resolve how the point lies within the loosening of such a norm.
    """
    return [
        dataclasses.replace(part, bound=nan_slope_unless(valid | (part.bound != 0), part.bound))
        if part.slopes is None
        else part
        for part in inequalities
    ]


def newton_step(
    blocks: Sequence[Block],
    v: Array,
    x: Array,
    states: States,
    constants: Sequence[Array],
    T: Array,
    ridge: Array | float = 0,
) -> Array:
    """A function of the blocks and v with the derivative of x, by the implicit function theorem.

    The step is taken in ξ for x + Tξ, where `ridge` is added to the Hessian. `constants` are the
    loosened ones that the states belong to.
    """
    blocks = [
        dataclasses.replace(b, constant=c + (b.constant - lax.stop_gradient(b.constant)))
        for b, c in zip(blocks, constants, strict=True)
    ]
    pairs = list(zip(blocks, states, strict=True))
    whitened = [lax.stop_gradient(block).whitened(T) for block in blocks]
    system = Newton(whitened, tuple(block.aligned(state) for block, state in pairs))
    missing = [block.slack(x, state.t) for block, state in pairs]
    left = dot(residual(blocks, states, v), T)
    left = residual(whitened, system.respond(None, missing, system.zeros), left)
    root = inverse_root(system.hessian() + ridge)
    return dot(T, dot(root, dot(left, root)))

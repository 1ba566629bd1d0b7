"""How a Rademacher complexity changes when every function of the class is transformed."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import NOT_NEGATIVE, Numbers
from jaxbounds._numerics.precision import same_floats


def transformed_complexity(
    complexity: Numbers, *, shift: Numbers = 0.0, scale: Numbers = 1.0, lipschitz: Numbers = 1.0
) -> Array:
    """An upper bound on the Rademacher complexity of {φ(scale·f + shift) : f in the class}.

    It is lipschitz·|scale|·complexity. A shift changes nothing and a scale is exact, so without
    φ a lower bound stays a lower bound too.

    Args:
        complexity: An upper bound for the class itself, of any shape.
        shift: One fixed function, as a scalar or as its values on the sample.
        scale: A factor of either sign.
        lipschitz: L, with |φ(s) − φ(t)| ≤ L·|s − t|. φ may differ between examples, as a loss does.

    Examples:
        >>> print(jb.transformed_complexity(0.25, shift=7.0, scale=-1.0, lipschitz=2.0))
        0.5
    """
    complexity = checks.within(
        "complexity", checks.floats("complexity", complexity), checks.UPPER_BOUND
    )
    shift, scale = checks.finite("shift", shift, (0, 1)), checks.scalar("scale", scale)
    lipschitz = checks.scalar("lipschitz", lipschitz, NOT_NEGATIVE)
    return _transformed(*same_floats((complexity, shift, scale, lipschitz)))


@jax.jit
def _transformed(complexity: Array, shift: Array, scale: Array, lipschitz: Array) -> Array:
    factor, unbounded = lipschitz * jnp.abs(scale), complexity == jnp.inf
    product = factor * jnp.where(unbounded, 0, complexity)
    # A factor of 0 leaves a single function, even of an unbounded class.
    product = jnp.where(unbounded & (factor > 0), jnp.inf, product)
    return safe.nan_unless(safe.all_finite(shift), product)

"""Constants stated free of the data's scale."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.linear_class import LinearClass, checked_class, names_features, unnamed
from jaxbounds._classes.term import Constraint
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.formula import formula


@names_features
def relative(F: LinearClass, radius: Numbers | None = None) -> LinearClass:
    """Reads the constants of F as multiples of radius²·tr(A)/p, and returns the absolute class.

    A is a constraint's matrix, so radius²·tr(A)/p is the mean of βᵀAβ on the sphere. A multiple
    of 1 asks for no more than a random direction gives; fitted models often need 0.7 to 3.3.
    Constraints on a length, such as must-links and half-spaces, take the root of this, row by
    row. An indefinite A counts its eigenvalues by magnitude. Balls stay as they are.

    Args:
        F: A class whose constants are multiples.
        radius: By default that of the first ℓ2 ball in F.

    Examples:
        >>> U = np.array([[300.0, 0.0], [0.0, 400.0]])
        >>> print(jb.relative(jb.ball(2.0) & jb.energy(U, c=0.5)).constants.round())
        [2.0e+00 2.5e+05]
    """
    F = checked_class(F, getattr(F, "dimension", None) or 1)
    if radius is None:
        radius = next((term.constant for term in F.terms if term.is_round_ball), None)
        if radius is None:
            raise ValueError("F has no ℓ2 ball to take the radius from. Pass radius.")
    length = checks.constant("radius", radius, checks.NOT_NEGATIVE)
    return LinearClass(tuple(_absolute(term, length, F.dimension) for term in F.terms))


def _absolute(term: Constraint, radius: Array, p: int | None) -> Constraint:
    if term.is_ball or p is None:
        return term
    constant = _absolute_constant(unnamed(term), radius, p=p)
    if not checks.is_traced(constant) and np.isnan(constant).any():
        raise ValueError(
            f"The absolute constant of {term.name} is out of the range of {constant.dtype}. "
            "Change the units of its rows or of the radius, or enable x64."
        )
    return term.with_constant(constant)


@formula
def _absolute_constant(dtype: np.dtype, term: Constraint, radius: Array, p: int) -> Array:
    off, size = term.constant == jnp.inf, term.size(p)
    multiple, typical = jnp.where(off, 0, term.constant), radius * size / math.sqrt(p)
    # The 0 of an equality stays 0 at any size, and its own slope may be infinite or NaN.
    typical = jnp.where(multiple == 0, lax.stop_gradient(typical), typical)
    root = safe.steep_sqrt(jnp.where(multiple < 0, -multiple, multiple))
    length = jnp.where(multiple < 0, -root, root) * typical
    constant = multiple * typical**2 if term.squared else length
    # A constant that underflows would state an equality.
    lost = (constant < np.finfo(dtype).tiny) & (multiple > 0) & (radius > 0) & (size > 0)
    constant = constant.astype(dtype)
    valid = term.is_valid() & ~lost.any() & safe.all_finite(constant)
    return safe.nan_unless(valid, jnp.where(off, jnp.inf, constant))

"""Whether β lies in its class up to rounding, and by how much the class must grow to hold it."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._classes.constraints import Constraint, Norm
from jaxbounds._classes.ellipsoids import has_weight
from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.precision import eps

# Relative, and the same in float64, where a model that was trained in float32 may be certified.
TOLERANCE = 1e-5


def _holds(term: Constraint, beta: Array) -> Array:
    left, constant = term.left_side(beta), term.constant
    if not has_weight(term):
        rounding = TOLERANCE * term.size(len(beta)) * safe.norm(beta)
    else:
        # Entry by entry: one large column must not excuse a violation in the others.
        uncancelled = jax.tree.map(jnp.abs, term).left_side(jnp.abs(beta))
        if isinstance(term, Norm) and term.squared:
            left, constant, uncancelled = jnp.sqrt(left), term.radius, jnp.sqrt(uncancelled)
        rounding = 16 * eps(beta) * uncancelled
    slack = TOLERANCE * jnp.abs(constant) + rounding
    return (jnp.isfinite(left) & (left <= constant + slack)).all()


@jax.jit
def holds(F: LinearClass, beta: Array) -> Array:
    """For each term, whether β meets it up to rounding."""
    return jnp.stack([_holds(term, beta) for term in F.terms])


def require_inside(F: LinearClass, beta: Array) -> None:
    """Raises for a concrete β outside its class. Compiled code has to test a traced one."""
    if checks.is_traced((F, beta)):
        return
    with jax.ensure_compile_time_eval():
        met = np.asarray(holds(F, beta))
        if not met.all():
            term = F.terms[met.argmin()]
            raise ValueError(
                f"beta is outside the class F: it exceeds the constant of {term.name} by "
                f"{float(LinearClass((term,)).violation(beta)):.3g}. Fit it under F, or pass "
                "F.around(beta) and keep tuned=True."
            )


def least_multiple(terms: Iterable[Constraint], beta: Array) -> Array:
    """The least λ ≥ 0 such that β/λ meets every positive constant of the terms."""
    multiples = [jnp.zeros((), beta.dtype)]
    for term in terms:
        positive = (term.constant > 0) & (term.constant < jnp.inf)
        ratios = term.left_side(beta) / jnp.where(positive, term.constant, 1)
        ratio = jnp.where(positive, ratios, 0).max()
        multiples.append(safe.sqrt(ratio) if term.is_squared else ratio)
    return jnp.stack(multiples).max()


def with_linear_terms_holding(F: LinearClass, beta: Array) -> LinearClass:
    """F with each half-space and cone moved out to β, if it is not there yet."""

    def moved(term: Constraint) -> Constraint:
        left = jax.lax.stop_gradient(term.left_side(beta))
        left = left if term.constant.ndim else left.max()
        return term.with_constant(jnp.where(left > term.constant, left, term.constant))

    return LinearClass(tuple(term if has_weight(term) else moved(term) for term in F.terms))

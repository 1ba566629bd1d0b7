"""Which β count as inside their class, and a class that provably holds them.

A trained model misses its constraints by a little. `holds` tolerates that, and proves nothing.
The proof is `least_widening` and `meets_planes`, on the class that `slackened` fixes beforehand.
"""

import functools
import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.ellipsoids import outer_ellipsoids
from jaxbounds._classes.linear_class import LinearClass, require_meaning, unnamed
from jaxbounds._classes.term import Constraint
from jaxbounds._linear.tuning import RATIO, STEEP
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._solvers.trace import whitening
from jaxbounds._verified.outward import INPUT_ROUNDINGS, UNDERFLOW, rounding

# Relative, and the same in float64, where a model that was trained in float32 may be certified.
TOLERANCE = 1e-5
# How often training may have rounded a left side, at the size of its terms before they cancel.
_TRAINING_ROUNDINGS = 16
# The share of δ for all widenings beyond the first, which only cancelling terms call for.
_SHARE_OF_WIDER = 1e-6
# A constant of 0 is raised at least to this, so that some multiple of the class holds any β.
_LEAST_CONSTANT = 1e-100


def equalities(F: LinearClass) -> tuple[bool, ...]:
    """For each term, whether it may be a norm or an ellipsoid with a constant of 0.

    Bounds leave out an indefinite term at 0, and a ball of radius 0 is met exactly.
    """

    def may_be_zero(constant: Array) -> bool:
        return checks.is_traced(constant) or not np.asarray(constant).all()

    return tuple(t.is_never_negative and not t.is_ball and may_be_zero(t.constant) for t in F.terms)


def _tolerated_miss(term: Constraint, sizes: Array, dtype: np.dtype) -> Array:
    """Of an equality, for coefficients of these sizes. It is about 1e-6 of them in float32."""
    share = float(np.finfo(dtype).eps) ** 0.75 / 4
    return (share**2 if term.is_sum_of_squares else share) * term.magnitude(sizes)


def _plane_scale(term: Constraint, beta: Array) -> Array:
    """What the tolerance of a half-space or cone is relative to. It is at most size·‖β‖."""
    rows = jnp.abs(term.halfspaces()[0][0])
    # A solver leaves about −1e-9 under a sign. The least entry allows that, and lets no large
    # column excuse a violation in the others.
    least = jnp.where(rows > 0, rows, rows.max(1, keepdims=True)).min(1)
    return (term.magnitude(beta) + least * safe.norm(beta)) / 2


def _holds(term: Constraint, beta: Array, dtype: np.dtype, is_equality: bool) -> Array:
    left, constant = term.left_side(beta), term.constant
    if term.has_weight:
        magnitude = term.magnitude(beta)
        if term.is_sum_of_squares:
            left, constant, magnitude = map(jnp.sqrt, (left, constant, magnitude))
        slack = _TRAINING_ROUNDINGS * float(np.finfo(dtype).eps) * magnitude
    else:
        slack = TOLERANCE * _plane_scale(term, beta)
    met = left <= constant + TOLERANCE * jnp.abs(constant) + slack
    if is_equality:
        even = term.evened()
        met = jnp.where(
            constant == 0, even.left_side(beta) <= _tolerated_miss(even, beta, dtype), met
        )
    return (jnp.isfinite(left) & met).all()


def holds(F: LinearClass, beta: Array, dtype: np.dtype, zeros: tuple[bool, ...]) -> Array:
    """For each term, whether a β of this type meets it within the tolerance.

    `zeros` is `equalities(F)`, from before F was traced.
    """
    F, beta = lax.stop_gradient((F, beta))
    return jnp.stack([_holds(t, beta, dtype, zero) for t, zero in zip(F.terms, zeros, strict=True)])


@functools.partial(wide, static_argnums=(0, 1))
def _each_holds(dtype: np.dtype, zeros: tuple[bool, ...], F: LinearClass, beta: Array) -> Array:
    return holds(*widened((F, beta)), dtype, zeros)


def require_inside(F: LinearClass, beta: Array, risk: Array, may_tune: bool) -> None:
    """Raises for a concrete β outside its class. A concrete `risk` is NaN then."""
    if checks.is_traced((F, beta)) or not (checks.is_traced(risk) or np.isnan(risk)):
        return
    with jax.ensure_compile_time_eval():
        met = np.asarray(_each_holds(risk.dtype, equalities(F), unnamed(F), beta))
        if met.all():
            return
        term = F.terms[met.argmin()]
        excess = float(LinearClass((term,)).violation(beta))
    remedies = ["Leave that term out"]
    if may_tune and (np.asarray(term.constant) > 0).all():
        remedies = ["Pass F.around(beta) and keep tuned=True"]
    if beta.ndim == 1 and F.is_convex:
        remedies.append("take beta from jb.fit(X, y, F)")
    raise ValueError(
        f"beta is outside the class F: it exceeds the constant of {term.name} by {excess:.3g}. "
        f"{', or '.join(remedies)}."
    )


def slackened(
    F: LinearClass, p: int, dtype: np.dtype, zeros: tuple[bool, ...], sampled: bool
) -> LinearClass:
    """F with equalities, half-spaces and cones moved out by all that `holds` tolerates.

    The amount is the same for every β: moving them to β would fit the class to the labels.
    Unless the complexity is `sampled` it ignores half-spaces and cones, so they stay.
    """
    if not any(zeros) and not (sampled and any(not term.has_weight for term in F.terms)):
        return F
    sizes, radius = _reach(F, p)
    terms = []
    for term, is_equality in zip(F.terms, zeros, strict=True):
        constant = term.constant
        if is_equality:
            term = term.evened()
            miss = jnp.maximum(_tolerated_miss(term, sizes, dtype), _LEAST_CONSTANT)
            # Under a square the class opens like √c.
            opening = (STEEP if term.squared else 1) * term.constant
            constant = jnp.where(constant == 0, miss + opening, constant)
        elif sampled and not term.has_weight:
            size = jnp.abs(jnp.where(constant == jnp.inf, 0, constant))
            constant = constant + TOLERANCE * (3 * size + term.size(p) * radius)
        terms.append(term.with_constant(constant))
    return LinearClass(tuple(terms))


def _reach(F: LinearClass, p: int) -> tuple[Array, Array]:
    """Bounds on each |β_j| and on ‖β‖₂ in the class, or 0 if none is known."""
    if (radius := ball_radius(F)) is not None:
        return jnp.full(p, radius), radius
    E = outer_ellipsoids(F, p)
    if E.count == 0:
        return jnp.zeros(p), jnp.zeros(())
    basis, length = whitening(E)
    sizes = jnp.where(length < jnp.inf, length * safe.norm(basis, axis=1), 0)
    return sizes, safe.norm(sizes)


def ball_radius(F: LinearClass) -> Array | None:
    """The radius of F's smallest ℓ2 ball, if it has one."""
    radii = [term.constant for term in F.terms if term.is_round_ball]
    return jnp.stack(radii).min() if radii else None


def _left_side_up(term: Constraint, beta: Array) -> Array:
    """At least the exact left side."""
    longest = max((len(leaf) for leaf in jax.tree.leaves(term) if leaf.ndim), default=1)
    error = rounding(2 * (beta.size + INPUT_ROUNDINGS + 32) + longest * beta[0].size)
    left, magnitude = term.left_side(beta), term.magnitude(jnp.abs(beta) + UNDERFLOW) + UNDERFLOW
    if term.is_sum_of_squares:
        return jnp.square(jnp.sqrt(left + UNDERFLOW) + error * jnp.sqrt(magnitude))
    return left + error * magnitude


def least_widening(F: LinearClass, beta: Array) -> Array:
    """A λ ≥ 1 for which β/λ provably meets the positive constants of F's ellipsoids."""
    F, beta = lax.stop_gradient((F, beta))
    multiples = [jnp.zeros(())]
    for term in (term for term in F.terms if term.has_weight):
        usage = jnp.where(term.is_movable, _left_side_up(term, beta) / term.constant, 0)
        usage = jnp.maximum(usage.max(), 0)
        multiples.append(jnp.sqrt(usage) if term.squared else usage)
    return jnp.maximum(jnp.stack(multiples).max() * (1 + rounding(16)), 1)


def meets_planes(F: LinearClass, beta: Array) -> Array:
    """Whether β provably meets F's half-spaces and cones."""
    planes = [term for term in F.terms if not term.has_weight]
    met = [(_left_side_up(term, beta) <= term.constant).all() for term in planes]
    return jnp.array(met, bool).all()


def paid_widening(least: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """A factor of at least `least` from a fixed list, and what choosing it adds to ln(1/δ)."""
    first = 1 + TOLERANCE + 2 * _TRAINING_ROUNDINGS * float(np.finfo(dtype).eps)
    k = jnp.maximum(jnp.ceil(jnp.log(least / first) / math.log(RATIO)), 0)
    k += first * RATIO**k < least
    # The weights 1/(k(k + 1)) add up to 1.
    wider = jnp.log(k * (k + 1) / _SHARE_OF_WIDER)
    return first * RATIO**k, jnp.where(k == 0, -math.log1p(-_SHARE_OF_WIDER), wider)


def least_multiple(terms: Iterable[Constraint], beta: Array) -> Array:
    """The least λ ≥ 0 such that β/λ meets every positive constant, for work that is no bound."""
    terms, multiples = tuple(terms), [jnp.zeros((), beta.dtype)]
    require_meaning(LinearClass(terms), beta)
    for term in terms:
        multiples.append(safe.sqrt(term.usage(beta)) if term.squared else term.usage(beta))
    return safe.largest(jnp.stack(multiples))

"""Points of a class and lower bounds on its support function, from any proposals."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._classes.term import Constraint
from jaxbounds._numerics.chunks import for_any_element
from jaxbounds._numerics.precision import dot
from jaxbounds._verified.equalities import Distances, distances, equations_of, stacked
from jaxbounds._verified.inequalities import Inequality, product_rounding
from jaxbounds._verified.outward import UNDERFLOW

# The share of its way that a point gives up, so that a cast keeps it in the class.
_MARGIN = 1e-4
# A point meets an equality up to rounding if it misses by so many times the products' error.
_EQUALITY_ERRORS = 8
# Above what the allowances for underflow give a row of zeros.
_NOTHING = UNDERFLOW**0.3


class Flatness(NamedTuple):
    """A constraint is an equality if moving the anchor by blur·units uses up its slack.

    `terms` are those of the class before it was widened. Without them nothing is proved.
    """

    units: Array
    blur: Array | float
    terms: Sequence[Constraint] = ()


class Points(NamedTuple):
    """Where `found`, `beta` meets the inequalities, and the equalities up to rounding.

    If that `is_proved`, a point of the class is within a few roundings of `size` from it. The
    equalities are `regular` if their multipliers give the slopes in their constants.
    """

    beta: Array
    size: Array
    found: Array
    is_proved: Any = True
    regular: Any = True


def holds_origin(F: LinearClass) -> Array:
    return jnp.array([(term.constant >= 0).all() for term in F.terms]).all()


def feasible_points(
    inequalities: Sequence[Inequality],
    B: Array,
    dtype: np.dtype,
    margin: Any = _MARGIN,
    flatness: Flatness | None = None,
) -> Points:
    """Each row of B, moved toward the last one, the anchor, until it meets the inequalities.

    It goes on by up to a share `margin` of the way, if a cast to `dtype` then keeps it inside.
    """
    error, sizes = product_rounding(B.shape[1]), jnp.abs(B)
    excess, size = map(jnp.hstack, zip(*(_excess(part, B) for part in inequalities), strict=True))
    excess += error * size
    cast = float(np.finfo(dtype).eps) / 2 * size
    if flatness is None:
        share, found = _way_to_anchor(excess, cast, margin, error)
        return Points(_between(B, share), _between(sizes, share), found)

    units, blur, terms = flatness
    reach = _reach(inequalities, units)
    is_equality = ~(excess[-1] < -blur * reach)
    near = _distances(inequalities, is_equality, B, flatness)
    of_others = jnp.where(is_equality, -jnp.inf, excess)
    if terms:
        of_others += jnp.outer(near.factors, _reach(inequalities, near.widths))
        sizes += jnp.outer(near.factors, near.widths) / error
    share, found = _way_to_anchor(of_others, cast, margin, error)
    beta, counts = _between(B, share), [len(part.bound) for part in inequalities]

    # The factor of a given matrix has half of its digits.
    errors = np.repeat([error ** (1 if x.given is None else 0.5) for x in inequalities], counts)
    hidden = _EQUALITY_ERRORS * errors * reach * (jnp.abs(beta) / units).max(1, keepdims=True)
    found &= (~is_equality | (_between(excess, share) <= hidden + _NOTHING)).all(1)
    # One ℓ2 norm has the least multipliers also where its rows are dependent.
    is_round = np.repeat([x.q == 2 and x.slopes is None for x in inequalities], counts)
    is_alone = jnp.where(is_equality & (reach > _NOTHING), 2 - is_round, 0).sum() <= 1
    is_proved, regular = bool(terms) & near.is_proved, near.are_independent | is_alone
    return Points(beta, _between(sizes, share), found, is_proved, regular)


def _way_to_anchor(excess: Array, cast: Array, margin: Any, error: float) -> tuple[Array, Array]:
    """The share of it that each point goes, and whether it is then inside."""

    def least_share(excess: Array) -> Array:
        # A convex constraint lies below its chord.
        shares = jnp.where(excess > 0, excess / jnp.abs(excess - excess[-1]), 0)
        return jnp.minimum(shares.max(1, keepdims=True) * (1 + error), 1)

    share = least_share(excess)
    if margin is not None:
        further = least_share(excess + cast)
        share = jnp.where((share < further) & (further < share + margin), further, share)
    return share, (excess[-1] < 0).all() & (excess.max(1) < jnp.inf)


def _between(rows: Array, share: Array) -> Array:
    return (1 - share) * rows + share * rows[-1]


def _excess(inequality: Inequality, B: Array) -> tuple[Array, Array]:
    """Left side minus bound, and the size of its terms."""
    left = 0.0 if inequality.matrix is None else inequality.norm(B)
    excess = left - inequality.bound
    if inequality.slopes is not None:
        excess -= dot(B, inequality.slopes.T)
    size = inequality.magnitudes.bound + math.sqrt(UNDERFLOW) + left
    return excess, size + inequality.reach(jnp.abs(B) + UNDERFLOW)


def _reach(inequalities: Sequence[Inequality], widths: Array) -> Array:
    return jnp.hstack([part.reach(widths[None])[0] for part in inequalities])


def _distances(
    inequalities: Sequence[Inequality], is_equality: Array, B: Array, flatness: Flatness
) -> Distances:
    units, convex = flatness.units, [term for term in flatness.terms if term.is_convex]

    def proved() -> Distances:
        flags = jnp.split(is_equality, np.cumsum([len(part.bound) for part in inequalities])[:-1])
        parts = itertools.zip_longest(inequalities, flags, convex)
        return distances(stacked([equations_of(*part, B[-1]) for part in parts]), B, units)

    true = jnp.asarray(True)
    none = Distances(jnp.zeros(len(B)), jnp.zeros_like(units), true, true)
    return lax.cond(for_any_element(is_equality.any()), proved, lambda: none)


def nonconvex_share(F: LinearClass, beta: Array, size: Array, dtype: np.dtype) -> Array:
    """A share of one point that meets the terms that are not convex, or NaN.

    Their left sides are quadratic forms. The share is below 1 only if the class holds 0. It leaves
    slack for a cast where that costs little.
    """
    error, parts = product_rounding(4 * len(beta)), []
    for term in (term for term in F.terms if not term.is_convex):
        magnitude = jax.tree.map(jnp.abs, term).left_side(size)
        parts.append(jnp.broadcast_arrays(term.left_side(beta), magnitude, term.constant))
    left, magnitude, constant = (jnp.hstack(part) for part in zip(*parts, strict=True))
    errors = error + jnp.array([[0], [float(np.finfo(dtype).eps)]])
    left += errors * magnitude + UNDERFLOW * (magnitude > 0)
    shares = jnp.where(left <= constant, 1, jnp.sqrt(constant / left) * (1 - error)).min(1)
    share, smaller = jnp.where((left <= constant).all(1) | holds_origin(F), shares, jnp.nan)
    return jnp.where(smaller > (1 - _MARGIN) * share, smaller, share)


def lower_values(
    F: LinearClass, V: Array, V_error: Array | float, points: Points, dtype: np.dtype
) -> tuple[Array, Array]:
    """At most h(v′) for all |v′ − v| ≤ V_error, and the point that it comes from.

    The points are one for each row v of V and then the anchor, which stands in like 0.
    """
    beta, size, found, is_proved, _ = points
    if not F.is_convex:
        share = jax.vmap(lambda x, sizes: nonconvex_share(F, x, sizes, dtype))(beta, size)
        beta, size, found = share[:, None] * beta, share[:, None] * size, found & (share >= 0)
    beta, size = (jnp.where(found[:-1, None], part[:-1], part[-1]) for part in (beta, size))
    error = V_error + product_rounding(V.shape[1]) * (jnp.abs(V) + UNDERFLOW)
    value = (V * beta - error * size).sum(1) - UNDERFLOW
    value = jnp.where((jnp.abs(V) + V_error == 0).all(1), 0, value)
    value = jnp.where((found[:-1] | found[-1]) & jnp.isfinite(value), value, -jnp.inf)
    at_origin = jnp.where(holds_origin(F), 0, -jnp.inf)
    beta = jnp.where(((value < at_origin) | (value == -jnp.inf))[:, None], 0, beta)
    return jnp.where(is_proved, jnp.maximum(value, at_origin), at_origin), beta

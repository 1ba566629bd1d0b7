"""The least of the closed-form covering bounds that apply to a class."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbounds._classes.ellipsoids import outer_ellipsoids
from jaxbounds._classes.linear_class import LinearClass
from jaxbounds._complexity.covering import image, lattice, volume
from jaxbounds._numerics.checks import Numbers
from jaxbounds._numerics.precision import nonzero_product
from jaxbounds._solvers.trace import TOLERANCES, enclosure, largest_norm


class Sizes(NamedTuple):
    """The sizes of sets around the image. Each is +∞ where no such set is known."""

    # The root of the sum of an ellipsoid's squared axes.
    width: Array
    # The length of the 2p corners of a hull.
    hull: Array
    # The radius of a ball.
    outer: Array
    # The same or less, but good only as a threshold: its γ does not minimize it, so no
    # gradient comes from the solution.
    threshold: Array


def log_covering_number(
    X: Numbers, F: LinearClass, eps: Numbers, *, mask: Numbers | None = None
) -> Array:
    """An upper bound on ln N(ε), the covering number of {Xβ : β in F} in the norm ‖·‖₂/√n.

    It is the least of `log_cap_covering`, the smooth `log_lattice_covering`, and
    k·ln(1 + 2W/(ε√k)) for the best ellipsoid around F, where k = min(n, p) and W is √n times the
    trace bound. If that ellipsoid is a ball and n ≥ p, a half-space takes its cap off the last
    one too. The result is 0 once a single ball of radius ε is known to do.

    The result is +∞ for an unbounded class, and for one that only cones or half-spaces bound,
    unless those bound each coefficient by itself. Add a ball to the others.

    Args:
        X: The sample, of shape (n, p).
        F: Any class.
        eps: The radius ε: a scalar, or a vector of radii.
        mask: Which rows count.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(1000, 5))
        >>> print(f"{jb.log_covering_number(X, jb.ball(1.0), 0.1):.1f}")
        15.2
    """
    arguments = image.checked_arguments(X, F, eps, mask, needs_ball=False)
    return image.log_covering(arguments, by=_least_bound)


def _least_bound(design: image.Design, F: LinearClass, eps: Array) -> Array:
    sizes, (rows, p) = measure(design, F), design.rows.shape
    bounds = [
        volume.ellipsoid(sizes.width, jnp.minimum(design.n, design.columns), eps),
        lattice.hull(design, sizes.hull, eps, smooth=True),
    ]
    # Without a cut, the ellipsoid's bound is never above this one.
    if image.balls(F) and image.has_halfspaces(F):
        bounds.append(volume.cut_ball(design, F, eps))
        if rows >= p:
            bounds.append(jnp.where(design.n >= p, volume.cut_ellipsoid(design, F, eps), jnp.inf))
    return jnp.where(eps >= sizes.threshold, 0, image.least(bounds, eps))


def measure(design: image.Design, F: LinearClass) -> Sizes:
    """The part that does not depend on ε."""
    rows, p = design.rows, len(design.norms)
    width = jnp.minimum(image.hull_radius(design, F, 2), image.box_radius(design, F))
    longest_axis = width
    # Balls need no search, and no p × p matrix.
    if any(term.has_weight and not term.is_ball for term in F.terms):
        best = enclosure(rows, outer_ellipsoids(F, p), tolerance=TOLERANCES[design.dtype])
        width, longest_axis = jnp.minimum(width, best.root), largest_norm(best)
    outer = hull = jnp.minimum(width, image.hull_radius(design, F))
    if image.balls(F):
        outer = jnp.minimum(hull, nonzero_product(image.round_radius(F, p), design.operator_norm))
    return Sizes(width, hull, outer, jnp.minimum(outer, longest_axis))

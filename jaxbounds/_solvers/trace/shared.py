"""Many samples under one pair of ellipsoids, whose common axes are found once.

On those axes a sample counts only by the lengths of its columns, so no Gram matrix is formed.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxbounds._classes.ellipsoids import Ellipsoids
from jaxbounds._numerics.chunks import for_any_element
from jaxbounds._solvers.trace import pair, passes
from jaxbounds._solvers.trace.problem import Problem, positive_constants, search_start
from jaxbounds._verified import ellipsoid


def solver_for(E: Ellipsoids, tolerance: float) -> Callable[[Array], passes.Solution]:
    """`passes.solve` at the best γ, as a function of the sample."""
    first = ellipsoid.class_grams(E)
    constants, start = positive_constants(E, first), search_start(E, first)
    axes = pair.common_axes(
        Problem(jnp.eye(E.p), first, constants, E.is_given, E.semidefinite), start
    )
    return functools.partial(_solve, E, tolerance, axes, ellipsoid.class_grams_in(axes.basis, E))


def _solve(
    E: Ellipsoids, tolerance: float, axes: pair.Axes, grams: ellipsoid.Grams, X: Array
) -> passes.Solution:
    lengths = ellipsoid.sample_lengths(X, axes.basis)
    found = pair.on_axes(axes, lengths.diagonals[0], tolerance)
    scales = lax.rsqrt((found.multipliers[:, None] * grams.diagonals).sum(0))
    root, excess = ellipsoid.diagonal_root(lengths, grams, E.radii, found.multipliers, scales)

    # The compiler drops these unless a derivative or a covering number asks for them.
    sample = ellipsoid.sample_grams(X, axes.basis, ellipsoid.sample_grams(X))
    image, _ = ellipsoid.image(sample, grams, E.radii, found.multipliers, jnp.diag(scales))
    whitened = sample.matrices.combine(jnp.ones(1)) * scales * scales[:, None]
    image, basis = image._replace(root=root), axes.basis * scales
    quick = passes.Solution(image, found.multipliers, found.constants, basis, whitened)

    def careful() -> passes.Solution:
        # At this tolerance the series is left out, which would only add to the compilation.
        return optax.tree.where(is_tight, quick, passes.solve(X, E, None, min(tolerance, 1e-7)))

    is_tight = found.is_settled & (excess < tolerance + 1e-11)
    return lax.cond(for_any_element(~is_tight), careful, lambda: quick)

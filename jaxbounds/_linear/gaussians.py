"""A Gaussian posterior and prior that share a covariance Σ: their KL, and the chance of errors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._classes.ellipsoids import count_weights, outer_ellipsoids
from jaxbounds._classes.linear_class import LinearClass, checked_class, is_valid
from jaxbounds._complexity.trace import checked_gamma, on_simplex
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import POSITIVE, Numbers
from jaxbounds._numerics.chunks import map_in_chunks
from jaxbounds._numerics.wide import widened
from jaxbounds._risk import inputs
from jaxbounds._solvers.factored import ellipsoid_multipliers, factored, factored_matrix
from jaxbounds._verified import predictions
from jaxbounds._verified.ellipsoid import class_grams

NOT_DEFINITE = (
    "covariance must be positive definite. A_γ is not: add a ball to the class, and give it weight."
)


class Gaussians(NamedTuple):
    """Σ = scale·shape, or scale·A_γ⁻¹ for a class. A scalar or a vector is a diagonal."""

    beta: Array
    # β and the prior's mean with every digit, since they may cancel.
    means: tuple[inputs.DoubleWord, inputs.DoubleWord] | None
    shape: Any
    gamma: Any
    scale: Array

    def kl_and_chances(self) -> tuple[Array, Callable[..., Array]]:
        """The KL from above, or NaN for a bad Σ, and `chance_of_error` for rows of any type."""
        beta, means, shape, gamma, scale = self
        of_rows: Any = predictions.form_lengths
        of_shift: Any = predictions.inverse_lengths
        if isinstance(shape, LinearClass):
            E, of_rows, of_shift = outer_ellipsoids(shape, len(beta)), of_shift, of_rows
            grams, weights = class_grams(E), on_simplex(gamma, E.count)
            A = inverse = factored(grams, ellipsoid_multipliers(grams.matrices, E.radii, weights))
            valid = is_valid(shape) & safe.all_finite(A.root, gamma)
            # An equality gets a fixed weight. This adds 0, with a slope of NaN in its constant.
            for c in (term.constant for term in shape.terms if term.squared and term.is_convex):
                scale += 0 * jnp.sqrt(jnp.where(c == 0, c, 1))
        elif shape.ndim == 2:
            A = inverse = factored_matrix(shape)
            valid = safe.all_finite(A.root)
        else:
            of_rows = of_shift = predictions.scaled_lengths
            A, inverse = [jnp.sqrt(shape)], [1 / jnp.sqrt(shape)]
            valid = POSITIVE.holds(shape).all()
        shift, unit = beta if means is None else means[0] - means[1], jnp.sqrt(scale)
        kl = jnp.square(of_shift(shift[None], *inverse).high[0] / unit) / 2

        def chances(X: Array, signs: Array | None, margin: Array | float) -> Array:
            def of_chunk(chunk: tuple[Array, Array | None]) -> Array:
                rows, signs = widened(chunk)
                deviations = predictions.Lengths(*(end * unit for end in of_rows(rows, *A)))
                return predictions.chance_of_error(rows, signs, beta, deviations, margin)

            # Chunks save passes over memory, but would check a matrix once for each.
            is_diagonal = of_rows is of_shift
            return map_in_chunks(of_chunk, (X, signs), len(beta) if is_diagonal else 0)

        return safe.nan_unless(valid & POSITIVE.holds(scale), kl), chances


def checked_gaussians(
    beta: Numbers, prior_mean: Numbers, covariance: Any, gamma: Numbers, scale: Numbers, p: int
) -> Gaussians:
    model, means = inputs.coefficients("beta", beta, p), None
    if prior_mean is not None:
        inputs.coefficients("prior_mean", prior_mean, p)
        means = inputs.double_word("beta", beta), inputs.double_word("prior_mean", prior_mean)
    if isinstance(covariance, LinearClass):
        count = count_weights(checked_class(covariance, p), p)
        if count == 0:
            raise ValueError(NOT_DEFINITE)
        gamma = checked_gamma(np.ones(count, np.float32) if gamma is None else gamma, covariance, p)
    elif gamma is not None:
        raise ValueError("gamma weighs the constraints of a class. Pass one as covariance.")
    else:
        covariance = _checked_covariance(covariance, p)
    return Gaussians(model, means, covariance, gamma, checks.constant("scale", scale, POSITIVE))


def _checked_covariance(covariance: Numbers, p: int) -> Array:
    matrix = checks.finite("covariance", covariance, (0, 1, 2))
    if matrix.shape not in ((), (p,), (p, p)):
        raise ValueError(
            f"covariance must be a scalar or have shape ({p},) or ({p}, {p}), got {matrix.shape}."
        )
    if matrix.ndim < 2:
        return checks.constant("covariance", covariance, POSITIVE, (0, 1))
    try:
        if not checks.is_traced(matrix):
            np.linalg.cholesky(np.asarray(matrix, float) / 2 + np.asarray(matrix, float).T / 2)
    except np.linalg.LinAlgError:
        raise ValueError(
            "covariance must be positive definite. Add a multiple of the identity."
        ) from None
    return matrix

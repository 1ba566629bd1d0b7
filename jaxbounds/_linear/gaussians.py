"""A Gaussian posterior and prior that share a covariance Σ: their KL, and the chance of errors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.ellipsoids import Ellipsoids, count_weights, outer_ellipsoids
from jaxbounds._classes.linear_class import LinearClass, checked_class, is_valid
from jaxbounds._complexity.trace import checked_gamma, on_simplex
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import POSITIVE, Numbers
from jaxbounds._numerics.chunks import map_in_chunks
from jaxbounds._numerics.envelope import with_slopes_of
from jaxbounds._numerics.wide import widened
from jaxbounds._risk import inputs
from jaxbounds._solvers.factored import (
    combined_in,
    ellipsoid_multipliers,
    factored_class,
    factored_matrix,
)
from jaxbounds._verified import predictions
from jaxbounds._verified.ellipsoid import distortion

NOT_DEFINITE = (
    "covariance must be positive definite. A_γ is not: "
    "add a ball to the class, and give it weight. "
    "If it has one, another constant is too small for float64 to resolve: pass 0 instead."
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
        shift, unit = beta if means is None else means[0] - means[1], jnp.sqrt(scale)
        square = None
        of_rows: Any = predictions.form_lengths
        of_shift: Any = predictions.inverse_lengths
        if isinstance(shape, LinearClass):
            E, of_rows, of_shift = outer_ellipsoids(shape, len(beta)), of_shift, of_rows
            multipliers = _multipliers(shape, E, on_simplex(gamma, E.count))
            A = inverse = factored_class(E, multipliers)
            valid = is_valid(shape) & safe.all_finite(A.root, gamma)
            square = combined_in(shift[:, None], E, multipliers)[0, 0]
            # Where rounding swamps A the risk is 1, whose slope of 0 would mislead.
            square *= jnp.where(distortion(*lax.stop_gradient(A)) < 1, 1, jnp.nan)
        elif shape.ndim == 2:
            A = inverse = factored_matrix(shape)
            valid = safe.all_finite(A.root)
        else:
            of_rows = of_shift = predictions.scaled_lengths
            A, inverse = [jnp.sqrt(shape)], [1 / jnp.sqrt(shape)]
            valid = POSITIVE.holds(shape).all()
        kl = jnp.square(of_shift(shift[None], *inverse).high[0] / unit) / 2
        if square is not None:
            kl = with_slopes_of(kl, square / scale / 2)

        def chances(X: Array, signs: Array | None, margin: Array | float) -> Array:
            def of_chunk(chunk: tuple[Array, Array | None]) -> Array:
                rows, signs = widened(chunk)
                deviations = predictions.Lengths(*(end * unit for end in of_rows(rows, *A)))
                return predictions.chance_of_error(rows, signs, beta, deviations, margin)

            # Chunks save passes over memory, but would check a matrix once for each.
            is_diagonal = of_rows is of_shift
            return map_in_chunks(of_chunk, (X, signs), len(beta) if is_diagonal else 0)

        return safe.nan_unless(valid & POSITIVE.holds(scale), kl), chances


def _multipliers(F: LinearClass, E: Ellipsoids, gamma: Array) -> Array:
    """γ/c. An equality's is γ/(c₀ + c) for a tiny c₀, since Σ is smooth in c at 0."""
    is_equality = E.radii == 0
    radii = jnp.where(is_equality, 0, E.radii)
    multipliers = ellipsoid_multipliers(E, radii, gamma)
    # The square of a radius has lost its slope at 0, so a squared term's constant stands in.
    squares = [jnp.full(t.count_weights(E.p), t.constant if t.squared else 0.0) for t in F.terms]
    opening = safe.divide(jnp.where(is_equality, jnp.concatenate(squares), 0), gamma)
    return multipliers / (1 + lax.stop_gradient(multipliers) * opening)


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

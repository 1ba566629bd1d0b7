"""Finite classes, and the ℓ1 ball, which is the hull of one."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._complexity.closed_forms import ClosedForms
from jaxbounds._complexity.draws import counted_rows_first, signed_sums
from jaxbounds._complexity.estimate import Estimate, estimate
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import NOT_NEGATIVE, Numbers
from jaxbounds._numerics.formula import formula
from jaxbounds._numerics.precision import nonzero_product, result_type
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._verified.outward import round_down, round_up
from jaxbounds._verified.predictions import predictions, underflow

# How many signed sums are held at once. Changing it changes the draws.
_ROUND_SUMS = 2**24


def finite_class_bound(values: Numbers, *, mask: Numbers | None = None) -> Array:
    """R̂ ≤ max_k ‖f_k‖₂·sqrt(2·ln K)/n, from a table of values.

    It is Massart's lemma: Lemma 26.8 of Shalev-Shwartz and Ben-David, Understanding Machine
    Learning, whose proof holds around any centre.

    Args:
        values: Of shape (n, K). Column k holds f_k on the n examples.
        mask: Which rows count.

    Examples:
        >>> print(f"{jb.finite_class_bound([[1.0, -1.0], [1.0, 1.0]]):.3f}")
        0.833
    """
    values, mask = checks.sample(values, mask, "values")
    return _hull_bound(values, 1.0, mask, size=values.shape[1])


def l1_ball_bound(X: Numbers, radius: Numbers, *, mask: Numbers | None = None) -> Array:
    """R̂ ≤ radius·max_j ‖column j‖₂·sqrt(2·ln 2p)/n, for ‖β‖₁ ≤ radius.

    It holds for any class inside that ball, and for the Gaussian complexity too. It grows like
    sqrt(ln p), where the trace bound grows like √p.

    Examples:
        >>> print(f"{jb.l1_ball_bound(np.ones((100, 10_000)), 1.0):.3f}")
        0.445
    """
    X, mask = checks.sample(X, mask)
    radius = checks.constant("radius", radius, NOT_NEGATIVE)
    return _hull_bound(X, radius, mask, size=2 * X.shape[1])


@formula
def _hull_bound(
    dtype: np.dtype, values: Array, scale: Array, mask: Array | None, size: int
) -> Array:
    values, n = safe.counted_rows(values, mask)
    longest = nonzero_product(scale, safe.largest(safe.norm(values, axis=0)) + underflow(values))
    bound = nonzero_product(longest, math.sqrt(2 * math.log(size)) / n)
    valid = safe.all_finite(values) & (n > 0)
    return safe.nan_unless(valid, round_up(bound, dtype, len(values) + 32))


def finite_class_complexity(
    key: Array,
    values: Numbers,
    *,
    draws: int = 1024,
    delta: Numbers = 0.05,
    mask: Numbers | None = None,
) -> Estimate:
    """The mean of max_k Σ σ_i f_k(x_i)/n over random signs σ, from a table of values.

    It is also the complexity of all weighted averages of the K functions, such as an ensemble's
    votes. Each row's mean is subtracted first: that shift leaves the complexity as it is, and
    takes what the functions share out of the variance.

    Args:
        key: A JAX random key.
        values: Of shape (n, K). Column k holds f_k on the n examples.
        draws: How many σ to draw.
        delta: The probability that the interval misses.
        mask: Which rows count.

    Examples:
        >>> result = jb.finite_class_complexity(jax.random.key(0), [[1.0, -1.0], [1.0, -1.0]])
        >>> print(result.lower <= 0.5 <= result.upper)
        True
    """
    key, draws = checks.random_key(key), checks.static_count("draws", draws)
    given, (values, mask) = values, checks.sample(values, mask, "values")
    delta, dtype = checks.scalar("delta", delta, checks.OPEN_UNIT), result_type(values)
    differences = None
    if checks.was_rounded(given, values):
        # Long integers may differ by less than float64 resolves.
        exact = checks.as_given(given)
        with np.errstate(all="ignore"):
            differences = (exact - exact[:, :1]).astype(float)
    return _sample(dtype, draws, key, values, differences, delta, mask)


@functools.partial(wide, static_argnums=(0, 1), size=lambda _, draws, *a: draws * a[1].size)
def _sample(
    dtype: Any, draws: int, key: Array, values: Array, differences: Any, delta: Array, mask: Any
) -> Estimate:
    values, differences, delta = widened((values, differences, delta))
    # Differences first, so that the mean's rounding is small next to them.
    differences = values - values[:, :1] if differences is None else differences
    size, (differences, n) = values.shape[1], counted_rows_first(differences, mask)
    valid = safe.all_finite(differences, delta) & (n > 0)
    # The maximum alone would give a NaN a gradient of 0.
    centred = lax.optimization_barrier(safe.nan_unless(valid, differences)) / n
    centred -= centred.mean(1, keepdims=True)
    rounds = -(-draws // max(_ROUND_SUMS // size, 32))

    @jax.checkpoint
    def one_round(key: Array) -> Array:
        return signed_sums(key, centred, -(-draws // rounds), "rademacher").max(1)

    maxima = lax.map(one_round, jax.random.split(key, rounds)).ravel()[:draws]
    fixed = lax.stop_gradient(centred)
    largest = jnp.abs(fixed).max(1)
    error = jnp.where(largest.any(), predictions(largest[None], jnp.ones(len(fixed))).error[0], 0)
    # By their bits, since a difference that underflows is read as 0.
    bits = lax.stop_gradient(safe.counted_rows(values, mask)[0]).view(np.int64)
    error += underflow((bits != bits[:, :1]).any().astype(float))
    longest = safe.norm(fixed, axis=0).max()
    # 0 is in the hull, so R̂ is at least half of E|σᵀf| for each f, which Khintchine bounds.
    least = round_down((longest - error) / math.sqrt(8), roundings=4 * size**1.5 + 16)
    sure = ClosedForms(least, jnp.float64(jnp.inf), longest + error)
    exact = estimate(maxima + error, maxima - error, jnp.asarray(True), sure, delta, "rademacher")
    # These do not bound the variance, as `ClosedForms.upper` has to.
    lemma = _hull_bound(lax.stop_gradient(values), 1.0, mask, size=size)
    centred_lemma = sure.lipschitz * math.sqrt(2 * math.log(size))
    upper = jnp.stack([exact.upper, lemma, centred_lemma, largest.sum() + error]).min()
    exact = dataclasses.replace(exact, upper=upper)
    result = jax.tree.map(lambda x: x if x.dtype == bool else round_up(x, dtype), exact)
    lower = round_down(jnp.minimum(exact.lower, upper), dtype)
    return safe.nan_unless(valid, dataclasses.replace(result, lower=lower))

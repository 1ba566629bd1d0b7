"""From covering numbers at many radii to a bound on the Rademacher complexity."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._classes.linear_class import LinearClass, checked_sample, unnamed
from jaxbounds._complexity.covering import image
from jaxbounds._complexity.covering.best import log_covering_number, measure
from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import POSITIVE, Numbers
from jaxbounds._numerics.formula import formula
from jaxbounds._numerics.precision import nonzero_product
from jaxbounds._numerics.wide import wide, widened
from jaxbounds._verified.outward import round_up

# The best last radius is about D/√n, so these serve up to n = 10⁹.
_FRACTIONS = 2 ** (-np.arange(1, 65) / 4)


def chaining_bound(
    X: Numbers,
    F: LinearClass,
    *,
    covering: Callable[..., Numbers] = log_covering_number,
    radii: Numbers | None = None,
    mask: Numbers | None = None,
) -> Array:
    """An upper bound on the Rademacher complexity, from covering numbers.

    For radii D = e₀ > … > e_J, where a ball of radius D holds the whole class,
    R̂ ≤ e_J + Σ_j (e_j + e_{j−1})·sqrt(2·ln N(e_j)/n). The result is the least such sum over all
    subsets of `radii`. Expect 3 to 5 times the trace bound, and more if the columns of X are
    strongly correlated.

    Args:
        X: The sample, of shape (n, p).
        F: Any class.
        covering: `covering(X, F, radii, mask=mask)` bounds ln N at each radius. Any of the
            `log_*_covering` functions will do.
        radii: The radii to choose from. By default 64 of them, from D down to D/65536.
        mask: Which rows count.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(1000, 5))
        >>> print(f"{jb.chaining_bound(X, jb.ball(1.0)):.2f}")
        0.23
    """
    if not callable(covering):
        raise TypeError(
            f"covering must be a function such as jb.log_lattice_covering, got {covering!r}."
        )
    X, F, mask = checked_sample(X, F, mask)
    radii = None if radii is None else checks.constant("radii", radii, POSITIVE, 1)
    outer, levels = _levels(X, unnamed(F), radii, mask)
    log_sizes = checks.floats("covering's result", covering(X, F, levels, mask=mask))
    if log_sizes.shape != levels.shape:
        raise ValueError(
            f"covering must return one value for each of the {len(levels)} radii, "
            f"got shape {log_sizes.shape}."
        )
    log_sizes = checks.within("covering's result", log_sizes, checks.UPPER_BOUND)
    return _best_chain(len(X), outer, levels, log_sizes, mask)


@formula
def _levels(
    dtype: np.dtype, X: Array, F: LinearClass, radii: Array | None, mask: Array | None
) -> tuple[Array, Array]:
    """D, and the radii in decreasing order."""
    design = image.design_of(X, mask, dtype)
    length = measure(design, F).outer
    bounded = length != jnp.inf
    outer = nonzero_product(jnp.where(bounded, length, 0), 1 / jnp.sqrt(design.n))
    if radii is None:
        radii = jnp.maximum(jnp.where(outer > 0, outer, 1) * _FRACTIONS, np.finfo(dtype).tiny)
    outer = round_up(jnp.where(bounded, outer, jnp.inf), dtype, design.roundings)
    radii = jnp.minimum(-jnp.sort(-radii), np.finfo(dtype).max).astype(dtype)
    return safe.nan_unless(design.is_usable(F), outer), radii


@functools.partial(wide, static_argnums=0)
def _best_chain(
    rows: int, outer: Array, radii: Array, log_sizes: Array, mask: Array | None
) -> Array:
    """A shortest path through the levels. `costs[j]` is the least sum of a chain that ends at j."""
    dtype, n = outer.dtype, rows if mask is None else mask.sum()
    outer, radii, log_sizes = widened((outer, radii, log_sizes))
    bounded, usable = outer != jnp.inf, log_sizes != jnp.inf
    levels = jnp.concatenate([jnp.where(bounded, outer, 0)[None], radii])
    rates = safe.sqrt(2 * jnp.where(usable, log_sizes, 0) / n)

    def extend(costs: Array, j: Array) -> tuple[Array, None]:
        cost = safe.smallest(costs + nonzero_product(levels + levels[j + 1], rates[j]))
        return costs.at[j + 1].set(jnp.where(usable[j], cost, jnp.inf)), None

    start = jnp.full_like(levels, jnp.inf).at[0].set(0)
    costs, _ = lax.scan(extend, start, jnp.arange(len(radii)))
    least = jnp.where(bounded, safe.smallest(costs + levels), jnp.inf)
    return round_up(least, dtype, len(radii) + 16)

"""Complexities from a few numbers, and from other complexities. None of them sees a sample."""

import math

import jax.numpy as jnp
from jax import Array

from jaxbounds._numerics import checks, safe
from jaxbounds._numerics.checks import FINITE, UPPER_BOUND, Numbers, Range
from jaxbounds._numerics.precision import nonzero_product, tiny
from jaxbounds._risk.scalar import Interval, check, scalar_bound
from jaxbounds._verified.outward import round_down, round_up

_COMPLEXITY = check(checks.constant, UPPER_BOUND)
_AT_LEAST_ONE = check(checks.whole, Range(lambda n: (n >= 1) & (n < math.inf), "at least 1"))
# Two bounds that meet may cross by rounding, up to this factor.
_CROSSING = 1.001


@scalar_bound(
    complexity=check(checks.constant, UPPER_BOUND, None),
    shift=check(checks.finite, (0, 1)),
    scale=check(checks.constant, FINITE),
)
def transformed_complexity(
    complexity: Numbers, *, shift: Numbers = 0.0, scale: Numbers = 1.0, lipschitz: Numbers = 1.0
) -> Array:
    """An upper bound on the Rademacher complexity of {φ(scale·f + shift) : f in the class}.

    It is lipschitz·|scale|·complexity, rounded up. A shift changes nothing and a scale is exact.

    Args:
        complexity: An upper bound for the class itself, of any shape.
        shift: One fixed function, as a scalar or as its values on the sample.
        scale: A factor of either sign.
        lipschitz: L, with |φ(s) − φ(t)| ≤ L·|s − t|. φ may differ between examples, as a loss does.

    Examples:
        >>> print(f"{jb.transformed_complexity(0.25, shift=7.0, scale=-1.0, lipschitz=2.0):.3f}")
        0.500
    """
    factor, unbounded = nonzero_product(lipschitz, jnp.abs(scale)), complexity == jnp.inf
    size = jnp.where(unbounded, 0, complexity)
    # A factor that overflows still takes 0 to 0.
    product = nonzero_product(jnp.where((size == 0) & (factor == jnp.inf), 0, factor), size)
    # A factor of 0 leaves a single function, even of an unbounded class.
    product = jnp.where(unbounded & (factor > 0), jnp.inf, product)
    return safe.nan_unless(safe.all_finite(shift), product)


@scalar_bound(rademacher=_COMPLEXITY, n=_AT_LEAST_ONE)
def gaussian_from_rademacher(rademacher: Numbers, n: Numbers) -> Interval:
    """The range of the Gaussian complexity: from sqrt(2/π) to sqrt(2 ln 2n) times the Rademacher.

    Examples:
        >>> print("{:.2f} {:.2f}".format(*jb.gaussian_from_rademacher(1.0, n=1)))
        0.80 1.18
    """
    return Interval(rademacher * math.sqrt(2 / math.pi), rademacher * _largest_normal(n))


@scalar_bound(gaussian=_COMPLEXITY, n=_AT_LEAST_ONE)
def rademacher_from_gaussian(gaussian: Numbers, n: Numbers) -> Interval:
    """The range of the Rademacher complexity: `gaussian_from_rademacher`, solved the other way.

    Examples:
        >>> print("{:.2f} {:.2f}".format(*jb.rademacher_from_gaussian(1.0, n=1)))
        0.85 1.25
    """
    return Interval(gaussian / _largest_normal(n), gaussian * math.sqrt(math.pi / 2))


def _largest_normal(n: Array) -> Array:
    """sqrt(2 ln 2n), which bounds the mean of the largest of n normal numbers in size."""
    return jnp.sqrt(2 * (math.log(2) + jnp.log(n)))


@scalar_bound()
def finite_class_lemma(*, size: Numbers, n: Numbers, value_bound: Numbers) -> Array:
    """R̂ ≤ B·sqrt(2·ln K/n) on any n examples, for K functions with values in [−B, B].

    K is `size` and B is `value_bound`. `finite_class_bound` is tighter once the values are known.

    Examples:
        >>> print(f"{jb.finite_class_lemma(size=100, n=1000, value_bound=1.0):.3f}")
        0.096
    """
    return nonzero_product(value_bound, safe.sqrt(2 * jnp.log(size)) / jnp.sqrt(n))


@scalar_bound()
def expected_complexity_bound(n: Numbers, *, radius: Numbers, row_norm: Numbers) -> Array:
    """E R̂ ≤ radius·row_norm/√n, for the ℓ2 ball and samples of n examples.

    ‖x‖₂ ≤ row_norm must hold for the distribution, not just for one sample. For a kernel it is
    k(x, x) ≤ row_norm², so 1 for the Gaussian kernel.

    Examples:
        >>> print(f"{jb.expected_complexity_bound(16, radius=2.0, row_norm=1.0):.3f}")
        0.500
    """
    return nonzero_product(nonzero_product(radius, row_norm), 1 / jnp.sqrt(n))


def _is_ordered(lower: Array, upper: Array, value_bound: Array) -> Array:
    return ((lower <= upper * _CROSSING) & (lower <= value_bound * _CROSSING)).all()


@scalar_bound(
    _is_ordered,
    "lower must be at most upper and value_bound, got {}, {} and {}. "
    "Pass the lower bounds first, and a value_bound that holds for every prediction.",
    lower=check(checks.finite, (0, 1)),
    upper=lambda name, x: checks.within(name, checks.floats(name, x, (0, 1)), UPPER_BOUND),
)
def expected_complexity_interval(
    lower: Numbers, upper: Numbers, *, n: Numbers, value_bound: Numbers, delta: Numbers = 0.05
) -> Interval:
    """An interval for E R̂, from bounds on R̂ for k independent samples of n examples each.

    The mean of R̂ over the samples is within b·sqrt(2·ln(2/δ)/(nk)) of E R̂, where b is
    `value_bound`: McDiarmid's inequality, with differences of 2b/(nk). The class must not depend
    on the samples.

    Args:
        lower: A lower bound on R̂: a scalar for one sample, or one value for each, (k,).
        upper: An upper bound of the same shape. If the two are the ends of Monte Carlo intervals,
            the result fails with probability at most `delta` plus all of their δ.
        n: The number of examples in each sample.
        value_bound: b, with |f(x)| ≤ b almost surely for every f in the class.
        delta: The probability that the samples mislead.

    Examples:
        >>> ends = jb.expected_complexity_interval([0.1, 0.2], [0.2, 0.3], n=5000, value_bound=1.0)
        >>> print(f"{ends.lower:.3f} {ends.upper:.3f}")
        0.123 0.277
    """
    if lower.shape != upper.shape or lower.size == 0:
        raise ValueError(
            "lower and upper need one entry for each sample, "
            f"got shapes {lower.shape} and {upper.shape}."
        )
    rate = jnp.sqrt(2 * (math.log(2) - jnp.log(delta)) / lower.size) / jnp.sqrt(n)
    deviation = round_up(nonzero_product(value_bound, rate), roundings=32)
    # Divided first, since a sum that overflows would raise the lower end.
    shares = jnp.maximum(lower, 0) / lower.size
    least = round_down(shares.sum(), roundings=lower.size + 2) - deviation
    most = round_up(jnp.minimum(upper, value_bound).mean(), roundings=lower.size + 2) + deviation
    ends = Interval(jnp.maximum(least, 0), jnp.minimum(most + 2 * tiny(most), value_bound))
    return safe.nan_unless(safe.all_finite(lower), ends)

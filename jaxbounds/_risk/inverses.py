"""The upper limits of a mean: by the relative entropy, and by the binomial law.

Each is the root of a convex increasing function. Newton's method proposes points from above, and
one is kept only if it lies above the root under the worst rounding. The same code runs on NumPy's
float64 and inside `wide`. docs/theory/certificates.md has the proofs.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._numerics.namespace import namespace, while_loop
from jaxbounds._verified.outward import UNDERFLOW, UNIT, rounding

# A term is a logarithm or an exponential, good to 16 roundings, and a few operations more.
_TERM_ERROR = rounding(48)
_MOST_STEPS = 100
# exp(−x) is still a normal float here, and far below one rounding of 1.
_SATURATED = 700.0
# The slope of kl⁻¹ in the budget is infinite at 0. This keeps it finite in float32.
_LEAST_STEP = 1e-30
# A binomial tail is summed in blocks. This many terms give every digit up to 1e9 mistakes.
_BLOCK, _MOST_TERMS = 32, 2**18
# ln(m!·eᵐ/mᵐ), up to where four terms of Stirling's series give every digit.
_STIRLING = np.array([math.log(math.factorial(m) / m**m * math.exp(m)) for m in range(32)])


def upper_mean(q: Array, budget: Array, roundings: Any = 64) -> Array:
    """At least kl⁻¹(q, budget), if each is low by at most so many roundings. Arrays broadcast."""
    xp = namespace(q, budget)
    q, budget = xp.broadcast_arrays(q, budget)
    is_zero = (q.view(np.int64) | budget.view(np.int64)) == 0
    q, budget = (x + xp.where(is_zero, 0, UNDERFLOW) for x in (q, budget))
    step = (_kl_root if xp is np else _differentiable_kl_root)(q, budget)
    # kl⁻¹ is concave, so it passes on no more than the relative error of its arguments.
    limit = (q - (1 - q) * xp.expm1(-step)) * (1 + rounding(roundings + 32))
    return xp.minimum(limit, 1) * xp.where((q >= 0) & (budget >= 0), 1, xp.nan)


def clopper_pearson(mistakes: Array, n: Array, log_inv_delta: Array) -> Array:
    """At least the p at which P(Binomial(n, p) ≤ mistakes) = δ. The counts are constants."""
    xp = namespace(mistakes, n, log_inv_delta)
    # With every row a mistake the limit is 1, and the search gets a harmless stand-in.
    arrays = xp.broadcast_arrays(mistakes, xp.maximum(n - mistakes, 1), log_inv_delta)
    time = (_binomial_root if xp is np else _differentiable_binomial_root)(*arrays)
    limit = xp.minimum(-xp.expm1(-time) * (1 + _TERM_ERROR) + UNDERFLOW, 1)
    return xp.where(mistakes == n, 1, limit) * xp.where(mistakes <= n, 1, xp.nan)


class _Value(NamedTuple):
    """A function at a point: its computed value, a bound on that value's error, and its slope."""

    value: Array
    error: Array
    slope: Array


class _Search(NamedTuple):
    above: Array
    proposal: Array
    is_open: Array
    steps: Any


def _root_from_above(function: Callable[[Array], _Value], start: Array) -> Array:
    """`start`, which has to be above the root, or a lower point at which `function` is ≥ 0."""
    xp = namespace(start)

    def step(search: _Search) -> _Search:
        value, error, slope = function(search.proposal)
        passed = search.is_open & (value >= error)
        above = xp.where(passed, search.proposal, search.above)
        is_open = passed & (value > 3 * error)
        proposal = xp.where(is_open, above - (value - 2 * error) / slope, above)
        return _Search(above, proposal, is_open, search.steps + 1)

    def goes_on(search: _Search) -> Array:
        return search.is_open.any() & (search.steps < _MOST_STEPS)

    return while_loop(goes_on, step, _Search(start, start, start > 0, 0)).above


def _kl_root(q: Array, budget: Array) -> Array:
    """The s at which kl(q‖p) = budget, for 1 − p = (1 − q)·exp(−s)."""
    xp = namespace(q)
    rest = xp.maximum(1 - q, UNDERFLOW)

    def surplus(s: Array) -> _Value:
        gap = -rest * xp.expm1(-s)
        value = rest * s - q * xp.log1p(gap / q) - budget
        return _Value(value, _TERM_ERROR * (2 * rest * s + budget), gap / (q + gap))

    # kl ≥ (1 − q)·s²/(2q + 2s).
    reach = 2 * xp.minimum(budget, _SATURATED) / rest
    return _root_from_above(surplus, xp.minimum(xp.sqrt(q) * xp.sqrt(reach) + reach, _SATURATED))


_differentiable_kl_root = jax.custom_jvp(_kl_root)


@_differentiable_kl_root.defjvp
def _kl_root_derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (q, budget), (dq, dbudget) = primals, tangents
    root = _differentiable_kl_root(q, budget)
    q, s = jnp.maximum(q, UNDERFLOW), jnp.maximum(root, _LEAST_STEP)
    share = -jnp.expm1(-s)
    gap = jnp.maximum(1 - q, UNIT) * share
    by_budget = jnp.where(root < _SATURATED, (q + gap) / gap, 0)
    by_q = by_budget * (s + jnp.log1p(gap / q) - share / (q + gap))
    return root, by_q * dq + by_budget * dbudget


def _binomial_root(wrong: Array, right: Array, log_inv_delta: Array) -> Array:
    """The t at which at most `wrong` mistakes have the chance δ, for 1 − p = exp(−t)."""
    xp, coefficient = namespace(wrong), _log_coefficient(wrong, right)

    def surplus(t: Array) -> _Value:
        ratio, terms = _tail_ratio(wrong, right, 1 / xp.expm1(t))
        parts = [*coefficient, *_log_powers(wrong, right, t), xp.log(ratio), log_inv_delta]
        size = sum(map(abs, parts)) + wrong + xp.minimum(terms, wrong)
        return _Value(-sum(parts[1:], parts[0]), _TERM_ERROR * size, right / ratio)

    # t is a quantile of a sum of wrong + 1 exponential times, each of rate `right` or more.
    count = wrong + 1
    start = (count + xp.sqrt(2 * count * log_inv_delta) + log_inv_delta) / right
    return _root_from_above(surplus, xp.minimum(start, _SATURATED))


_differentiable_binomial_root = jax.custom_jvp(_binomial_root)


@_differentiable_binomial_root.defjvp
def _binomial_root_derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (wrong, right, log_inv_delta), (*_, change) = primals, tangents
    t = _differentiable_binomial_root(*primals)
    log_mass = sum([*_log_coefficient(wrong, right), *_log_powers(wrong, right, t)])
    slope = jnp.exp(jnp.where(t < _SATURATED, -log_inv_delta - log_mass, -jnp.inf)) / right
    return t, slope * change


def _log_coefficient(wrong: Array, right: Array) -> list[Array]:
    """Terms that add up to the logarithm of the binomial coefficient, none as large as ln n!."""
    xp = namespace(wrong)
    counts = xp.stack([wrong + right, wrong, right])
    m = xp.maximum(counts, len(_STIRLING))
    series = xp.polyval(xp.asarray([-1 / 1680, 1 / 1260, -1 / 360, 1 / 12]), 1 / m / m) / m
    listed = xp.asarray(_STIRLING)[xp.minimum(counts, len(_STIRLING) - 1).astype(np.int32)]
    both, first, second = xp.where(counts < m, listed, xp.log(2 * math.pi * m) / 2 + series)
    entropy = wrong * xp.log1p(right / xp.maximum(wrong, 1)) + right * xp.log1p(wrong / right)
    return [both, -first, -second, entropy]


def _log_powers(wrong: Array, right: Array, t: Array) -> list[Array]:
    """The logarithms of p^wrong and of (1 − p)^right."""
    xp = namespace(t)
    return [wrong * xp.log(-xp.expm1(-t)), -right * t]


class _Series(NamedTuple):
    total: Array
    last: Array
    remainder: Array
    terms: Any


def _tail_ratio(wrong: Array, right: Array, odds: Array) -> tuple[Array, Any]:
    """P(at most `wrong` mistakes)/P(just so many), and how many terms it took.

    `odds` is (1 − p)/p. The ratios of the terms decrease, so a geometric series bounds the rest.
    """
    xp = namespace(odds)
    places = xp.arange(_BLOCK, dtype=np.float64).reshape(-1, *[1] * odds.ndim)

    def add_block(series: _Series) -> _Series:
        index = series.terms + places
        ratios = xp.maximum(wrong - index, 0) / (right + index + 1) * odds
        block = series.last * xp.cumprod(ratios, axis=0)
        remainder = block[-1] / xp.maximum(1 - ratios[-1] * (1 + _TERM_ERROR), UNDERFLOW)
        return _Series(series.total + block.sum(0), block[-1], remainder, series.terms + _BLOCK)

    def goes_on(series: _Series) -> Array:
        return (series.remainder > UNIT * series.total).any() & (series.terms < _MOST_TERMS)

    one = xp.ones_like(odds)
    series = while_loop(goes_on, add_block, _Series(one, one, one, 0))
    return series.total + series.remainder, series.terms

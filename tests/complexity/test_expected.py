import jax
import mpmath
import numpy as np
import pytest
from scipy.stats import binom

import jaxbounds as jb

# x is 1 with this probability and otherwise 0, and |β| ≤ 1. Then R̂ = E|sum of `ones` signs|/n.
N, SHARE = 400, 0.3
ONES = np.arange(N + 1)
EMPIRICAL = np.array([binom.pmf(ONES, k, 0.5) @ np.abs(2 * ONES - k) for k in ONES]) / N
EXPECTED = binom.pmf(ONES, N, SHARE) @ EMPIRICAL


def test_the_bound_holds_and_is_nearly_reached():
    bound = jb.expected_complexity_bound(N, radius=1.0, row_norm=1.0)
    assert EXPECTED <= EMPIRICAL[N] <= bound <= 1.26 * EMPIRICAL[N]
    assert jb.expected_complexity_bound(100, radius=3.0, row_norm=5.0) == pytest.approx(1.5)


@pytest.mark.parametrize("samples", [(), (50,)], ids=["one sample", "a batch"])
def test_intervals_cover_the_expected_complexity(samples):
    observed = EMPIRICAL[np.random.default_rng(0).binomial(N, SHARE, (1000, *samples))]
    ends = jax.vmap(lambda R: jb.expected_complexity_interval(R, R, n=N, value_bound=1.0))(observed)
    assert np.mean((ends.lower > EXPECTED) | (ends.upper < EXPECTED)) <= 0.05
    assert (ends.lower > 0).all() == bool(samples)


def test_the_interval_is_its_formula_within_the_possible_values():
    deviation = float(2 * mpmath.sqrt(2 * mpmath.log(2 / mpmath.mpf("0.01")) / (1000 * 2)))
    arguments = {"n": 1000, "value_bound": 2.0, "delta": 0.01}
    ends = jb.expected_complexity_interval([0.3, 0.5], [0.6, 0.8], **arguments)
    assert ends == pytest.approx((0.4 - deviation, 0.7 + deviation), rel=1e-6)
    lower, upper = jb.expected_complexity_interval(0.0, np.inf, **arguments)
    assert lower == 0 and 2 <= upper <= 2 + 3e-7


@pytest.mark.parametrize(
    ("lower", "upper", "message"),
    [(0.3, 0.2, "at most upper"), (2, 3, "value_bound"), ([0.1], [0.2, 0.3], "each sample")],
)
def test_bad_input_is_named(lower, upper, message):
    with pytest.raises(ValueError, match=message):
        jb.expected_complexity_interval(lower, upper, n=10, value_bound=1.0)


def test_a_traced_count_keeps_every_digit():
    def bounds(n):
        lemma = jb.finite_class_lemma(size=n, n=n, value_bound=1.0)
        return jb.expected_complexity_bound(n, radius=1.25, row_norm=1.0), lemma

    # Float32 rounds each of these up.
    n = 2**24 + 3 + 4 * np.arange(500, dtype=np.int32)
    expected, lemma = (np.asarray(bound, float) for bound in jax.vmap(bounds)(n))
    assert (expected >= 1.25 / np.sqrt(n)).all() and (lemma >= np.sqrt(2 * np.log(n) / n)).all()


def test_a_sum_that_overflows_does_not_raise_the_lower_end(x64):
    ends = jb.expected_complexity_interval([1e308] * 2, [1e308] * 2, n=10**6, value_bound=1e308)
    assert ends.lower == pytest.approx(1e308 * (1 - np.sqrt(np.log(40) / 10**6)))


def test_a_subnormal_upper_bound_counts(x64):
    ends = jb.expected_complexity_interval(0.0, 2e-308, n=100, value_bound=1e-307)
    assert float(ends.upper) >= 2e-308 + 1e-307 * np.sqrt(2 * np.log(40) / 100)

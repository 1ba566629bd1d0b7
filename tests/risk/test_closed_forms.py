"""The VC, margin, Rademacher and covering formulas against mpmath, in float32."""

import jax
import mpmath as mp
import numpy as np
import pytest

import jaxbounds as jb
from tests.risk import oracles
from tests.risk.oracles import assert_just_above

SIZES = [(5_000, 3, 0.05), (10**6, 100, 1e-6), (10**9, 10**4, 0.5)]


@pytest.mark.parametrize(("n", "d", "delta"), SIZES)
def test_vc_bounds(n, d, delta):
    growth = 2 * mp.e * n / d
    general = 0.125 + mp.sqrt((8 * d * mp.log(growth) + 8 * mp.log(4 / delta)) / n)
    assert_just_above(jb.vc_bound(0.125, n, d, delta), general)
    realizable = 2 * (d * mp.log(growth, 2) + mp.log(2 / delta, 2)) / n
    assert_just_above(jb.realizable_vc_bound(n, d, delta), realizable)


def test_vc_bounds_where_the_lecture_prints_too_little():
    # Printed: 0.152 and 0.199. The truth is at least 0.5 and 0.816.
    assert jb.realizable_vc_bound(50, 100, 0.05) == 1
    assert jb.vc_bound(0.0, 1000, 5436, 0.05) == 1
    assert all(jb.vc_bound(0.0, 10, d) == jb.realizable_vc_bound(10, d) == 1 for d in (20, 54, 999))


@pytest.mark.parametrize(("n", "_", "delta"), SIZES)
def test_margin_bounds(n, _, delta):
    norms = {"radius": 3.0, "row_norm": 2.5, "delta": delta}
    size, confidence = 7.5 / mp.sqrt(n), mp.sqrt(-mp.log(delta) / (2 * n))
    assert_just_above(jb.soft_margin_bound(0.25, n, **norms), 0.25 + 2 * size + confidence)
    assert_just_above(jb.hard_margin_bound(n, learned=False, **norms), 2 * size + confidence)
    assert_just_above(jb.hard_margin_bound(n, **norms), 4 * size + confidence)


def test_the_learned_hard_margin_covers_its_union_over_radii():
    # The lecture's form is undefined for ‖β‖ ≤ 1, which rows of norm 8 allow.
    for radius in np.geomspace(1 / 8, 8, 25):
        j = int(np.log(8 * radius) / np.log(1.5) + 1e-9) + 1
        union = (2 * 1.5**j + np.sqrt((np.log(20) + j * np.log(2)) / 2)) / 1000
        assert union <= jb.hard_margin_bound(10**6, radius=radius, row_norm=8.0) < 1


@pytest.mark.parametrize(
    ("loss", "c", "kappa"),
    [(jb.ramp_loss(0.5), 1, 2), (jb.absolute_loss(3.0), 3, 1), (jb.squared_loss(3.0), 9, 6)],
)
def test_the_three_forms_of_the_rademacher_bound(loss, c, kappa):
    def bound(**form):
        return jb.risk_bound(0.25, 0.03125, 500, loss=loss, delta=0.01, **form)

    base, log_inv_delta = 0.25 + 2 * kappa * 0.03125, mp.log(100)
    assert_just_above(bound().risk, base + c * mp.sqrt(2 * log_inv_delta / 500))
    assert_just_above(bound(expected=True).risk, base + c * mp.sqrt(log_inv_delta / 1000))
    factor = 1 + 2 * 500 * kappa**2 * 2**-10 / (64 * c**2)
    sampled = bound(draws=64, mgf_bound=2**-10)
    assert_just_above(sampled.risk, base + c * mp.sqrt(2 * log_inv_delta / 500) * factor)
    assert sampled.ceiling == c


def test_every_loss_keeps_its_ceiling_and_its_slope():
    # The lecture's theorem leaves out that a loss may not be negative.
    f = np.linspace(-9, 9, 3601)
    for loss in (jb.ramp_loss(0.5), jb.absolute_loss(3.0), jb.squared_loss(3.0)):
        values = np.asarray(loss(f, np.ones_like(f)))
        assert (values.min(), values.max()) == pytest.approx((0, float(loss.ceiling)), abs=1e-6)
        assert np.abs(np.diff(values)).max() / 0.005 == pytest.approx(
            float(loss.lipschitz), rel=3e-3
        )


def test_the_linear_class_bound_is_no_equality():
    # The lecture prints 0.707 as the complexity of x₁ = x₂ = 1, whose four sign patterns give 0.5.
    sums = np.array([[2.0], [0.0], [0.0], [-2.0]])
    assert jb.support(jb.ball(1.0), sums).upper.mean() / 2 == pytest.approx(0.5, rel=1e-4)
    assert jb.trace_bound([[1.0], [1.0]], jb.ball(1.0)) == pytest.approx(0.5**0.5, rel=1e-4)


@pytest.mark.parametrize("d", [0.0, 0.75, 50.0, np.inf, -0.5])
def test_covering_bound(d):
    X, y = oracles.sample(0)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    beta = np.array([2.0, 0, 0])
    F = jb.ball(2.0) & jb.halfspaces([[-3.0, 0, 0], [0, 1, 0]], [d, 1.5]) & jb.ball(9.0, q=1)
    certificate = jb.covering_bound(X, y, beta, F, margin=0.5, row_norm=1.0)

    t = (min(max(d, 0) / 3, 1.5) + 0.125) / 2.125
    alpha = 1 - mp.betainc(2, 0.5, 0, 1 - t**2, regularized=True) / 2
    budget = (mp.log(alpha) + 3 * mp.log(17) + mp.log(20)) / 200
    assert_just_above(certificate.risk, oracles.kl_inverse(np.mean(y * (X @ beta) <= 0.5), budget))
    assert certificate.unused == ("ball",)


def test_traced_bad_values_never_give_a_finite_bound():
    def bounds(bad):
        return [
            jb.vc_bound(bad, 10, 100),
            jb.realizable_vc_bound(10, 100, bad),
            jb.soft_margin_bound(5.0, 10, radius=bad, row_norm=1.0),
            jb.hard_margin_bound(10, radius=0.5, row_norm=-bad),
            jb.kl_inverse(1.0, bad),
            jb.kl_inverse(bad, np.inf),
            jb.holdout_loss_bound(mean_loss=1 - bad, n=10),
            jb.risk_bound(bad, np.inf, 10).risk,
            jb.risk_bound(0.1, bad, 10).risk,
            jb.risk_bound(0.1, 0.1, 10, draws=5, mgf_bound=bad).risk,
            jb.risk_bound(0.1, 0.1, 10, loss=jb.ramp_loss(bad)).risk,
        ]

    assert np.isnan(jax.jit(jax.vmap(bounds))(np.array([np.nan, -1.0]))).all()


def test_the_slope_in_an_mgf_bound_of_zero():
    slope = jax.grad(lambda v: jb.risk_bound(0.1, 0.02, 1000, draws=10, mgf_bound=v).risk)(0.0)
    assert slope == pytest.approx(np.sqrt(2 * np.log(20) / 1000) * 2 * 1000 / 10, rel=1e-6)


def test_a_subnormal_mean_loss_counts(x64):
    small, usual = (
        float(jb.holdout_loss_bound(mean_loss=2 * unit, n=10, ceiling=3 * unit)) / unit
        for unit in (1e-308, 1.0)
    )
    assert usual <= small <= 3.001


@pytest.mark.usefixtures("x64")
def test_the_ends_of_float64_give_no_nan_and_nothing_too_low():
    huge, log_20 = 1e308, np.log(20)
    sampled = {"draws": 1, "mgf_bound": 0.0, "loss": jb.absolute_loss(1e200)}
    for bound, truth in [
        (jb.soft_margin_bound(0.1, 100, radius=huge, row_norm=0), 0.1 + (log_20 / 200) ** 0.5),
        (jb.transformed_complexity(0.0, scale=huge, lipschitz=huge), 0),
        (jb.gaussian_from_rademacher(0.0, huge).upper, 0),
        (jb.finite_class_lemma(size=2, n=huge, value_bound=1e154), np.log(4) ** 0.5),
        (jb.risk_bound(0.0, 0.0, huge, **sampled).risk, 1e46 * (2 * log_20) ** 0.5),
    ]:
        assert truth <= bound <= truth * (1 + 1e-9)
    with pytest.raises(ValueError, match="clip must be between"):
        jb.squared_loss(1e200)

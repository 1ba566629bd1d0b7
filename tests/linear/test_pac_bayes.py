import functools
import itertools

import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import jaxbounds as jb
from jaxbounds._solvers.factored import factored_matrix
from jaxbounds._verified.predictions import inverse_lengths
from tests.risk import oracles
from tests.risk.oracles import assert_just_above

X, Y = oracles.sample(0)
U = oracles.sample(1, n=5000)[0]
BETA, MEAN = np.array([2.0, 0.25, -0.5]), np.array([1.0, 0, 0])
SIGMA = np.array([[0.5, 0.25, 0], [0.25, 1, 0], [0, 0, 0.125]])


def chance(rows, signs, covariance=SIGMA):
    rows = rows.astype(float)
    deviations = np.sqrt(np.einsum("ij,jk,ik->i", rows, covariance, rows))
    return stats.norm.cdf(-signs * (rows @ BETA) / deviations).mean()


def kl(covariance=SIGMA):
    return (BETA - MEAN) @ np.linalg.solve(covariance, BETA - MEAN) / 2


def gibbs(covariance=SIGMA, delta=0.05):
    budget = (kl(covariance) + mp.log(2 * mp.sqrt(200) / delta)) / 200
    return oracles.kl_inverse(chance(X, Y, covariance), budget)


def ours(covariance=SIGMA, **options):
    return jb.pac_bayes(X, Y, BETA, covariance, prior_mean=MEAN, **options)


def test_the_kl_form_and_its_parts():
    certificate = ours()
    assert_just_above(certificate.risk, gibbs())
    assert certificate.randomized
    assert certificate.empirical == pytest.approx(chance(X, Y), rel=1e-5)
    parts = certificate.empirical + certificate.complexity + certificate.confidence
    assert parts == pytest.approx(float(certificate.risk), rel=1e-5)


def test_catonis_form():
    exponent = 1.5 * chance(X, Y) + (kl() + mp.log(20)) / 200
    assert_just_above(ours(catoni=1.5).risk, (1 - mp.exp(-exponent)) / (1 - mp.exp(-1.5)))


def test_both_ways_to_the_deterministic_classifier():
    doubled, near = ours(randomized=False), ours(randomized=False, iid_unlabeled=U)
    assert_just_above(doubled.risk, 2 * gibbs())
    disagreement = oracles.kl_inverse(chance(U, np.sign(U @ BETA)), mp.log(40) / 5000)
    assert_just_above(near.risk, gibbs(delta=0.025) + disagreement)
    assert not doubled.randomized
    assert not near.randomized


def test_every_way_to_give_the_covariance():
    assert_just_above(ours(0.25, scale=2.0).risk, gibbs(np.eye(3) / 2))
    assert_just_above(ours(np.diag(SIGMA)).risk, gibbs(np.diag(np.diag(SIGMA))))
    F, M = jb.ball(2.0) & jb.energy(U[:4], 8.0), U[:4].astype(float)
    for gamma, first in [(None, 0.5), (0.25, 0.25)]:
        A = first * np.eye(3) / 4 + (1 - first) * M.T @ M / 8
        assert_just_above(ours(F, gamma=gamma, scale=0.5).risk, gibbs(np.linalg.inv(A) / 2))


def test_a_kl_of_three_million_gives_one():
    for options in ({}, {"catoni": 1.5}, {"randomized": False}):
        assert ours(SIGMA * kl() / 3e6, **options).risk == 1


def test_a_zero_row_is_a_coin_and_a_masked_row_does_not_count():
    rows, signs, mask = X * 1e25, Y.copy(), np.arange(200) < 2
    rows[0], rows[2:], signs[2:] = 0, np.nan, 0
    certificate = jb.pac_bayes(rows, signs, BETA, 1.0, mask=mask)
    q = (0.5 + chance(X[1:2], Y[1:2], np.eye(3))) / 2
    budget = (BETA @ BETA / 2 + mp.log(2 * mp.sqrt(2) / 0.05)) / 2
    assert_just_above(certificate.risk, oracles.kl_inverse(q, budget))


@pytest.mark.parametrize("bound", [jb.pac_bayes, functools.partial(jb.margin_pac_bayes, margin=2)])
def test_a_score_that_cancels_does_not_hide_an_error(bound):
    for seed in range(100):
        rng = np.random.default_rng(seed)
        row, slope = np.float32([2019 + rng.integers(50), 1, 0]), np.float32(rng.uniform(1, 2))
        beta = np.float32([slope, -slope * row[0], 0])
        score = row.astype(float) @ beta.astype(float)
        rows, signs = np.tile(row, (200, 1)), np.full(200, -1.0 if score > 0 else 1.0)
        truth = stats.norm.cdf(abs(score) / np.linalg.norm(row) / 1e-9)
        assert bound(rows, signs, beta, 1e-18, prior_mean=beta).risk >= truth


def test_a_margin_under_a_full_covariance():
    rows = X.astype(float)
    leads = Y * (rows @ BETA) / np.sqrt(np.einsum("ij,jk,ik->i", rows, SIGMA, rows))
    budget = (kl() + mp.log(40 * mp.sqrt(200))) / 200
    truth = oracles.kl_inverse(stats.norm.cdf(0.75 - leads).mean(), budget) / mp.ncdf(0.75)
    certificate = jb.margin_pac_bayes(
        X, Y, BETA, 4 * SIGMA, scale=0.25, margin=0.75, prior_mean=MEAN
    )
    assert_just_above(certificate.risk, truth)


def test_two_root_n_bounds_the_moment_also_for_few_rows():
    for n in range(1, 40):
        moment = sum(stats.binom.pmf(k, n, k / n) for k in range(n + 1))
        assert moment <= 2 * np.sqrt(n)


def test_a_traced_covariance_that_is_not_definite_gives_nan():
    risks = jax.jit(jax.vmap(lambda S: ours(S).risk))(np.stack([SIGMA, SIGMA - np.eye(3) / 4]))
    assert np.isfinite(risks[0])
    assert np.isnan(risks[1])


@pytest.mark.parametrize("condition", [1e2, 1e4, 1e6])
def test_an_ill_conditioned_covariance_errs_upward_in_float32(condition):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        root = np.linalg.qr(rng.normal(size=(3, 3)))[0] * np.geomspace(1, condition**0.5, 3)
        # The problem with covariance I, seen in skewed coordinates.
        rows, beta, mean, covariance = (
            part.astype(np.float32).astype(float)
            for part in (X @ np.linalg.inv(root), root @ BETA, root @ MEAN, root @ root.T)
        )
        deviations = np.sqrt(np.einsum("ij,jk,ik->i", rows, covariance, rows))
        q = stats.norm.cdf(-Y * (rows @ beta) / deviations).mean()
        distance = (beta - mean) @ np.linalg.solve(covariance, beta - mean) / 2
        truth = oracles.kl_inverse(q, (distance + mp.log(40 * mp.sqrt(200))) / 200)
        risk = jb.pac_bayes(rows, Y, beta, covariance, prior_mean=mean).risk
        assert_just_above(risk, truth)


def theorem(row, sign, beta, covariance, mean):
    """For 200 equal rows, from the numbers as they were given."""
    row, beta, covariance, mean = (np.asarray(x, float) for x in (row, beta, covariance, mean))
    q = stats.norm.cdf(-sign * (row @ beta) / np.sqrt(row @ covariance @ row))
    distance = (beta - mean) @ np.linalg.solve(covariance, beta - mean) / 2
    return oracles.kl_inverse(q, (distance + mp.log(40 * mp.sqrt(200))) / 200)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_covariance_whose_entries_repeat(dtype):
    """The roundings of its factorization, and of its cast to float32, all lean one way."""
    for a, b, ridge in [(1.9, 2, 1e-4), (1.3, 1.9, 3e-4), (1.9, 2, 1e-3), (1.1, 1.7, 1e-2)]:
        u, v = np.repeat([a, b], 64), np.repeat([b, -a], 64) / np.hypot(a, b) / 8
        covariance = (np.outer(u, u) + ridge * np.eye(128)).astype(dtype)
        for size in (1, 8):
            row, beta = v.astype(dtype), (size * ridge**0.5 * v).astype(dtype)
            risk = jb.pac_bayes(np.tile(row, (200, 1)), np.ones(200), beta, covariance).risk
            assert_just_above(risk, theorem(row, 1, beta, covariance, 0))


@pytest.mark.parametrize("shape", [np.eye(3), SIGMA], ids=["diagonal", "full"])
def test_scales_near_the_ends_of_the_floats(shape):
    for sizes in itertools.product([1e-30, 1, 1e37], [1e-30, 1e-20, 1, 1e30], [1e-30, 1e-20, 1e30]):
        (row_size, variance, scale), row = sizes, np.array([1, 0.5, -2])
        beta = BETA * (variance * scale) ** 0.5
        covariance = variance * (shape if shape is SIGMA else np.ones(3))
        for sign in (1, -1):
            sample = np.tile(row * row_size, (200, 1)), np.full(200, sign)
            risk = jb.pac_bayes(*sample, beta, covariance, scale=scale, prior_mean=0 * beta).risk
            assert_just_above(risk, theorem(row, sign, BETA, shape, 0), 1e-3)


def test_a_variance_that_underflows_hides_no_error():
    wrong = X, -np.sign(X @ BETA), BETA
    assert jb.pac_bayes(*wrong, 1e-20, scale=1e-20, prior_mean=BETA).risk == 1


def test_a_row_that_underflows_is_no_coin():
    rows = X * np.where(np.arange(200) % 2, 1e-50, 1)[:, None]
    assert_just_above(jb.pac_bayes(rows, Y, BETA, SIGMA, prior_mean=MEAN).risk, gibbs())


def test_the_distance_to_the_prior_survives_an_offset():
    beta, mean = np.array([1e9 + 5, 0, 0]), np.array([1e9 - 5, 0, 0])
    risk = jb.pac_bayes(np.ones((200, 3)), np.ones(200), beta, prior_mean=mean).risk
    assert_just_above(risk, theorem(np.ones(3), 1, beta, np.eye(3), mean))


def test_long_integers_keep_it_too():
    beta, mean = np.array([2**60 + 5, 0, 0]), np.array([2**60 - 5, 0, 0])
    risk = jb.pac_bayes(np.ones((200, 3)), np.ones(200), beta, prior_mean=mean).risk
    assert_just_above(risk, oracles.kl_inverse(0, (50 + mp.log(40 * mp.sqrt(200))) / 200))


@pytest.mark.parametrize("noise", [0.0, 1e-3, 0.3, np.nan])
def test_the_deviations_are_enclosed_for_any_proposal(noise, x64):
    A, rows = factored_matrix(jax.numpy.asarray(SIGMA)), X[:8].astype(float)
    root = A.root + noise * np.random.default_rng(0).normal(size=(3, 3))
    low, high = jax.device_get(jax.jit(inverse_lengths)(rows, *A._replace(root=root)))
    with mp.workdps(40):
        exact = [mp.sqrt(mp.fdot(x, mp.lu_solve(SIGMA.tolist(), x))) for x in rows.tolist()]
    assert (low <= exact).all() and (high >= exact).all()
    assert noise != 0 or (high <= low * (1 + 1e-12)).all()


def test_half_spaces_that_a_prior_cannot_use_are_named():
    F = jb.ball(2.0) & jb.poset(U[:4], [[0, 1]])
    assert jax.eval_shape(ours, F).unused == ("poset",)


def test_soundness_where_a_score_is_a_long_sum_of_equal_terms():
    """They all round one way. In exact arithmetic each model errs on every row."""
    p = 4096
    betas = np.repeat(np.linspace(0.1, 1.1, 16, dtype=np.float32)[:, None], p, axis=1)
    betas[:, -1] *= 1 - p
    wrong = np.where(betas.sum(1, dtype=float) > 0, -1, 1)

    def risk(X, label, beta):
        y = label * np.ones(len(X))
        return jb.pac_bayes(X, y, beta, 1e-20, prior_mean=beta, randomized=False).risk

    risks = jax.jit(jax.vmap(risk, (None, 0, 0)))(np.ones((16, p), np.float32), wrong, betas)
    assert risks.tolist() == [1] * 16


def test_traced_coefficients_that_float32_would_change_give_nan():
    # They add up to −1, so every row is a mistake. Rounded, they add up to +1.
    beta = np.int32([2**25 + 3, -(2**25 + 1), -3])

    def risk(model):
        return jb.pac_bayes(np.ones((200, 3)), np.ones(200), model, 1e-3, prior_mean=beta).risk

    assert risk(beta) == 1 and np.isnan(jax.jit(risk)(beta))


def test_the_slope_in_an_equality_of_the_covariance_is_that_from_above():
    def risk(radius, c):
        return jb.pac_bayes(X, Y, MEAN, jb.ball(radius) & jb.energy([[0, 1.0, 0]], c)).risk

    slopes = jax.jit(jax.grad(risk, (0, 1)))
    at_zero, nearby = slopes(1.0, 0.0), slopes(1.0, 1e-7)
    assert abs(nearby[1]) > 1e-3
    assert at_zero[1] == pytest.approx(float(nearby[1]), rel=1e-3)
    assert at_zero[0] == pytest.approx(float(nearby[0]), rel=1e-4)

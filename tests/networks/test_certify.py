"""The certificates are their theorems, and no posterior gets below the truth."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxbounds import networks
from jaxbounds._networks.posterior import CERTIFYING, noise_like, private_key
from tests.networks import oracles
from tests.networks.tokens import (
    KEY,
    ROWS,
    TOKENS,
    ZERO,
    around,
    noisy_labels,
    table,
)


@functools.cache
def own_noise(draws=16):
    def noise(key):
        keys = jax.random.split(private_key(key, CERTIFYING), draws)
        return jax.lax.map(lambda key: noise_like(key, ZERO), keys)

    return np.asarray(jax.jit(noise)(KEY), float)


def as_drawn(Q):
    """The mean and the logarithm of the deviation, which the device has rounded."""
    return np.asarray(Q.mean, float), np.log(np.asarray(jnp.exp(Q.log_deviation), float))


def test_the_certificate_is_the_theorem_for_the_returned_network():
    X, y, Q = noisy_labels()
    network = networks.certify(KEY, X, y, table, Q, ZERO, delta=0.01)

    def bound(noise):
        error = np.mean(((Q.mean + 0.3 * noise)[X] > 0) != y)
        K = sum(oracles.log_ratio(noise, *as_drawn(Q), ZERO))
        return oracles.kl_inverse(error, (K + np.log(2 * ROWS**0.5 * 16 / 0.01)) / ROWS), error

    best, certificate = min(own_noise(), key=bound), network.certificate
    truth, error = bound(best)
    np.testing.assert_allclose(network.params, Q.mean + 0.3 * best, atol=1e-6)
    assert certificate.empirical == pytest.approx(error, rel=1e-6)
    assert truth <= float(certificate.risk) <= truth * (1 + 3e-7)
    parts = certificate.empirical + certificate.complexity + certificate.confidence
    assert parts == pytest.approx(float(certificate.risk), rel=1e-5)
    assert not certificate.randomized and "best of 16" in repr(network)


def test_the_randomized_certificate_is_the_theorem_for_the_posterior():
    (X, y, _), Q = noisy_labels(), around([-0.4, 0.5], 0.3)
    X %= 2
    network = networks.certify(KEY, X, y, table, Q, ZERO[:2], randomized=True, draws=3)
    observed = round(float(network.certificate.empirical) * 3 * ROWS) / (3 * ROWS)
    assert observed == pytest.approx(stats.norm.cdf((1 - 2 * y) * Q.mean[X] / 0.3).mean(), abs=0.01)
    error = oracles.kl_inverse(observed, np.log(1 / 0.005) / (3 * ROWS))
    K = oracles.kl(*as_drawn(Q), ZERO[:2], on_grid=True)
    truth = oracles.kl_inverse(error, (K + np.log(2 * ROWS**0.5 / 0.045)) / ROWS)
    assert truth <= float(network.certificate.risk) <= truth * (1 + 1e-6)
    assert network.params is None and network.certificate.randomized


def test_each_row_of_each_pass_gets_a_draw_of_its_own():
    same, Q = np.zeros(ROWS, np.int32), around(ZERO[:2], 1.0)
    errors = [
        networks.certify(
            jax.random.key(seed), same, same, table, Q, ZERO[:2], randomized=True, draws=3
        ).certificate.empirical
        for seed in range(24)
    ]
    # With equal passes, the statistic would be three times as large.
    statistic = np.square(np.array(errors) - 0.5).sum() * 4 * 3 * ROWS
    assert stats.chi2.ppf(0.01, 24) < statistic < stats.chi2.ppf(0.99, 24)


@pytest.mark.parametrize("randomized", [False, True])
def test_coverage_which_needs_the_kl(randomized):
    rng, trials, delta = np.random.default_rng(0), 40, 0.2
    X = rng.integers(TOKENS, size=(trials, TOKENS), dtype=np.int32)
    y = (rng.random(X.shape) < 0.6).astype(np.int32)
    votes = [np.bincount(x, 2 * labels - 1, TOKENS) for x, labels in zip(X, y, strict=True)]

    def certify(key, X, y, Q):
        return networks.certify(key, X, y, table, Q, ZERO, **options)

    options = {"randomized": randomized, "draws": 2, "delta": delta}
    Q = around(np.sign(votes), 0.8)
    network = jax.jit(jax.vmap(certify))(jax.random.split(KEY, trials), X, y, Q)
    says_one = stats.norm.cdf(Q.mean / 0.8) if randomized else np.asarray(network.params) > 0
    truth, certificate = (0.6 - 0.2 * says_one).mean(1), jax.device_get(network.certificate)
    assert np.mean(certificate.risk >= truth) >= 1 - delta
    assert certificate.risk.max() < 0.75
    assert np.mean(certificate.risk - certificate.complexity < truth) > 2 * delta


def memorizer(noise):
    """Coin flips, and a posterior whose draw at this noise knows them at no cost in KL."""
    X = np.arange(ROWS, dtype=np.int32) % TOKENS
    coins = np.random.default_rng(0).integers(2, size=TOKENS)
    return X[:TOKENS], coins, table, around(0.01 * (2 * coins - 1) - noise, 1.0), ZERO


def test_a_key_that_sampling_used_does_not_reach_the_draws():
    keys = [KEY, *jax.random.split(KEY, 3), jax.random.fold_in(KEY, CERTIFYING)]
    noises = [around(ZERO, 1.0).sample(key) for key in keys] + [jax.random.normal(KEY, (TOKENS,))]
    for noise in noises:
        assert networks.certify(KEY, *memorizer(noise)).certificate.risk > 0.5
    # The certificate's own noise does break it.
    assert networks.certify(KEY, *memorizer(own_noise()[5])).certificate.risk < 0.1


@pytest.mark.parametrize("deviation", [1e-30, 1e-12, 1e-4, 0.01, 1.0, 1e30])
def test_memorized_coins_get_no_certificate_below_chance(deviation):
    X, coins, *_ = memorizer(0.0)
    for size in (1e-6, 1.0):
        Q = around(size * (2 * coins - 1), deviation)
        assert 0.5 < networks.certify(KEY, X, coins, table, Q, ZERO).certificate.risk <= 1


def test_a_prior_that_was_overwritten_is_refused_and_its_copy_is_not():
    (X, y, trained), start = noisy_labels(), ZERO.copy()
    networks.posterior(start)
    copy, start[:] = jax.tree.map(jnp.copy, start), trained.mean
    with pytest.raises(ValueError, match="prior_mean was changed in place"):
        networks.certify(KEY, X, y, table, trained, start)
    risk = networks.certify(KEY, X, y, table, trained, copy).certificate.risk
    assert risk == networks.certify(KEY, X, y, table, trained, ZERO).certificate.risk


def test_soundness_for_bfloat16_weights():
    """The rows see the rounded weights, and the ratio is that of the noise before the cast."""

    def apply(w, tokens):
        return table(w.astype(np.float32) - 1, tokens)

    X, y, Q = noisy_labels()
    centre, results = ZERO + 1, {}
    for dtype in (np.float32, jnp.bfloat16):
        start = networks.posterior(centre.astype(dtype), 0.003)
        moved = jax.tree.map(
            np.add, start, jax.tree.unflatten(jax.tree.structure(start), [Q.mean / 100, ZERO])
        )
        results[dtype] = networks.certify(KEY, X, y, apply, moved, centre, draws=1)
    wide, narrow = results.values()
    np.testing.assert_array_equal(narrow.params, np.asarray(wide.params).astype(jnp.bfloat16))
    w = np.asarray(narrow.params, float) - 1
    error = np.mean(w[X] * (2 * y - 1) <= 0)
    assert (
        narrow.certificate.empirical == pytest.approx(error) and error > wide.certificate.empirical
    )
    K = sum(oracles.log_ratio(own_noise(1)[0], *as_drawn(moved), centre))
    truth = oracles.kl_inverse(error, (K + np.log(2 * ROWS**0.5 / 0.05)) / ROWS)
    assert truth <= float(narrow.certificate.risk) <= truth * (1 + 3e-7)


def test_the_ratio_is_that_of_the_draw_with_mixed_types(x64):
    # Rounded to float32, this logarithm would be −16, and each deviation smaller by 4e-7.
    (X, y, _), Q = noisy_labels(), networks.Posterior(ZERO, np.full(TOKENS, -16 + 4e-7))
    network, noise = networks.certify(KEY, X, y, table, Q, ZERO, draws=1), own_noise(1)[0]
    drawn = np.log(np.asarray(network.params, float) / noise).mean()
    K = sum(oracles.log_ratio(noise, ZERO, np.full(TOKENS, drawn), ZERO))
    budget = (K + np.log(2 * ROWS**0.5 / 0.05)) / ROWS
    truth = oracles.kl_inverse(float(network.certificate.empirical), budget)
    # The weights' own rounding leaves `drawn` uncertain by a hundredth of that.
    assert float(network.certificate.risk) == pytest.approx(truth, abs=3e-10)


def test_oversampled_rows_are_refused_and_rows_that_repeat_by_chance_are_not():
    def risk(X, y, apply=lambda W, rows: rows @ W):
        W = np.zeros((10, 2), np.float32)
        network = networks.certify(KEY, X, y, apply, networks.posterior(W), W, draws=1)
        return network.certificate.risk

    random = np.random.default_rng(0)
    table, labels = random.normal(size=(330, 10)).astype(np.float32), np.arange(330) < 30
    numbers = np.r_[np.tile(np.arange(30), 10), 30:330]
    with pytest.raises(ValueError, match="class 1 are exact copies"):
        risk(table[numbers], labels[numbers])
    assert risk(numbers, labels[numbers], lambda W, i: jnp.asarray(table)[i] @ W) <= 1
    flags = (random.random((600, 10)) < 0.15).astype(np.float32)
    assert risk(flags, flags[:, 0]) <= 1
    # Equal rows whose labels differ are repeated measurements.
    assert risk(table[random.integers(30, size=600)], random.random(600) < 0.3) <= 1
    with pytest.raises(ValueError, match="class 1 are exact copies"):
        risk(tuple(table[numbers].T), labels[numbers], lambda W, rows: jnp.stack(rows, 1) @ W)

"""A TPU has no IEEE float64, so there the host computes each certificate."""

import jax
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds._complexity import trace
from tests.device.pretending import TPU, pretending
from tests.risk import oracles

X, Y = oracles.sample(0)
BETA = np.float32([0.75, 0.125, 0])


def bounds(X, delta):
    return [
        jb.holdout_bound(mistakes=5, n=100, delta=delta),
        jb.certify(X, Y, BETA, jb.ball(2.0), delta=delta).risk,
        jb.pac_bayes(X, Y, BETA, delta=delta).risk,
        jb.log_cap_covering(X, jb.ball(1.0), delta),
    ]


def test_a_tpu_gets_the_same_bounds_by_callbacks():
    usual = jax.jit(bounds)
    assert "callback" not in usual.lower(X, 0.05).as_text()
    expected = usual(X, 0.05)
    with pretending(TPU):
        lowered = jax.jit(bounds).lower(X, 0.05)
        assert lowered.as_text().count("cpu_callback") >= len(expected)
        np.testing.assert_allclose(lowered.compile()(X, 0.05), expected, rtol=2e-7)


@pytest.mark.parametrize("pairs", [pytest.param(4, marks=pytest.mark.slow), 20])
def test_a_tpu_searches_for_gamma_and_the_host_finishes(pairs):
    rng = np.random.default_rng(0)
    U, ends = rng.normal(size=(40, 3)).astype("f"), np.arange(2 * pairs).reshape(-1, 2)
    F = jb.ball(1.0) & jb.must_link(U, ends, 1.5)
    # The offset hides the sample from float32, so there the host has to do it all.
    samples = X, X + 1e5
    best, far = (jb.trace_bound(rows, F) for rows in samples)
    with pretending(TPU):
        guess = np.asarray(trace._guess(X, F, None))
        lowered = jax.jit(jb.trace_bound).lower(X, F)
        assert "spotrf" in lowered.as_text() and "dpotrf" not in lowered.as_text()
        bound = lowered.compile()
        np.testing.assert_allclose([bound(rows, F) for rows in samples], [best, far], rtol=1e-4)
    rows = np.vstack([np.eye(3), (U[ends[:, 0]] - U[ends[:, 1]]) / 1.5])
    A = rows.T * np.r_[np.full(2, guess[0]), guess] @ rows
    np.testing.assert_allclose(np.trace(X @ np.linalg.solve(A, X.T)) ** 0.5 / len(X), best, 1e-3)

"""How certificates print and combine, and what bad input is told."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbounds as jb
from tests.risk import oracles

X, Y = oracles.sample(0)
BETA, F = np.array([0.75, 0.125, 0]), jb.ball(2.0)


def test_the_printed_risk_is_rounded_up_and_the_features_come_first():
    certificate = dataclasses.replace(jb.risk_bound(0.1, 0.02, 500), risk=np.float32(0.140001))
    lines = str(certificate).splitlines()
    assert lines[0] == "With probability 1 − δ, the error rate is at most 0.1401 (δ = 0.05)."
    assert lines[3].startswith("  assumes  the features were not fitted to these rows")
    assert "vacuous" not in str(certificate)


def test_it_says_when_it_is_vacuous_for_its_own_loss():
    def bound(empirical):
        return jb.risk_bound(empirical, 0.0, 10**6, loss=jb.squared_loss(3.0))

    assert not bound(8.0).vacuous
    assert bound(9.0).vacuous
    assert "vacuous  the loss never exceeds 9" in str(bound(9.0))
    assert "clipped squared error (ceiling 9) is at most inf" in str(
        jb.risk_bound(1, np.inf, 9, loss=jb.squared_loss(3.0))
    )


def test_it_prints_as_a_table_and_when_traced():
    certificate = dataclasses.replace(jb.risk_bound(0.1, 0.02, 500), method="a < b")
    assert "a &lt; b</td>" in certificate._repr_html_()
    seen = []
    jax.eval_shape(lambda c: seen.append(str(c)), certificate)
    assert "at most (traced)" in seen[0]


def test_the_best_of_several_adds_their_deltas_and_keeps_a_nan():
    def best(empirical):
        several = [
            jb.risk_bound(empirical, 0.02, 500, delta=0.04),
            jb.risk_bound(0.3, 0.02, 500, delta=0.01, expected=True),
        ]
        return jb.best_of(several), several

    winner, (first, second) = jax.jit(jax.vmap(best))(np.array([0.1, 0.9, np.nan]))
    np.testing.assert_array_equal(winner.risk, [first.risk[0], second.risk[1], np.nan])
    np.testing.assert_allclose(winner.empirical[:2], [0.1, 0.3])
    np.testing.assert_allclose(winner.delta, 0.05, rtol=1e-6)


def test_the_best_of_two_traced_clips_is_nan_unless_they_agree():
    def best(clip):
        return jb.best_of(plain(loss=jb.absolute_loss(c)) for c in (clip, 10.0)).risk

    same, other = jax.jit(jax.vmap(best))(np.array([10.0, 1.0]))
    assert same == pytest.approx(float(plain(loss=jb.absolute_loss(10.0)).risk))
    assert np.isnan(other)


@pytest.mark.parametrize(
    "bound",
    [
        lambda X, y: jb.holdout_certificate(np.sign(X[0]), y).risk,
        lambda X, y: jb.pac_bayes(X, y, BETA).risk,
        lambda X, y: jb.certify(X, y, BETA, F).risk,
        lambda X, y: jb.ramp_loss()(X[0], y).mean(),
    ],
)
def test_indexes_that_disagree_are_refused_and_the_advice_works(bound):
    rows, y = pd.DataFrame(X), pd.Series(Y).sort_values()
    with pytest.raises(ValueError, match=r"different indexes.*\.loc\["):
        bound(rows, y)
    assert bound(rows, y.loc[rows.index]) == bound(rows, Y)


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: jb.fit(X, y, F, loss="hinge"),
        lambda X, y: jb.ridge(X, y, F),
        lambda X, y: jb.minimize_bound(X, y, F),
        lambda X, y: jb.margin_pac_bayes(X, y, BETA, margin=1.0),
        lambda X, y: jb.covering_bound(X, y, BETA, F, margin=0.5, row_norm=9.0),
        lambda X, y: jb.trace_bound(X, F, mask=y > 0),
    ],
)
def test_every_function_of_a_sample_refuses_them(call):
    with pytest.raises(ValueError, match="different indexes"):
        call(pd.DataFrame(X), pd.Series(Y).sort_values())


def plain(delta=0.05, loss=None):
    return jb.risk_bound(0.1, 0.02, 500, delta=delta, loss=loss)


def covering(F=F, row_norm=9.0):
    return jb.covering_bound(X, Y, BETA, F, margin=0.5, row_norm=row_norm)


BAD_INPUT = {
    r"y must be −1 or \+1, got 0.*2 \* y - 1": lambda: jb.certify(X, (Y + 1) / 2, BETA, F),
    r"y must be −1 or \+1.*np.where": lambda: jb.pac_bayes(X, Y > 0, BETA),
    "y must hold real numbers.*np.where": lambda: jb.certify(X, ["a"] * 200, BETA, F),
    "y must be a whole number from 0 to 1": lambda: jb.certify(X, Y, np.zeros((3, 2)), F),
    "y must be finite": lambda: jb.certify(X, Y * np.nan, BETA, F, loss=jb.squared_loss(1)),
    "y needs one label for each": lambda: jb.certify(X, Y[1:], BETA, F),
    "beta needs one entry": lambda: jb.certify(X, Y, BETA[1:], F),
    "beta must be a vector, or": lambda: jb.certify(X, Y, np.zeros((3, 1)), F),
    "beta is outside.*coefficient_bounds by 0.125": lambda: jb.certify(
        X, Y, BETA, F & jb.coefficient_bounds(-np.inf, [1, 0, 0])
    ),
    "beta is outside.*ball": lambda: jax.jit(lambda X: jb.certify(X, Y, 9 * BETA, F))(X),
    "beta must be a vector for halfspaces": lambda: jb.certify(
        X, Y > 0, np.zeros((3, 2)), F & jb.halfspaces(X, 1)
    ),
    "key needs a vector": lambda: jb.certify(X, Y > 0, np.zeros((3, 2)), F, key=jax.random.key(0)),
    "loss must come from": lambda: jb.certify(X, Y, BETA, F, loss="hinge"),
    "delta must be strictly": lambda: jb.certify(X, Y, BETA, F, delta=95),
    "margin must be finite and above 0": lambda: jb.ramp_loss(0),
    "clip must be": lambda: jb.absolute_loss(-1),
    "mistakes must be at most n, got 11": lambda: jb.holdout_bound(mistakes=11, n=10),
    "mistakes must be a whole.*not a rate": lambda: jb.holdout_bound(mistakes=0.1, n=10),
    "n must be a whole number from 1": lambda: jb.holdout_bound(mistakes=0, n=0),
    "mean_loss must be at most": lambda: jb.holdout_loss_bound(mean_loss=2, n=10),
    "error_rate must be between": lambda: jb.vc_bound(12, 100, 3),
    "must be at least 1, got 0.5·1": lambda: jb.hard_margin_bound(9, radius=0.5, row_norm=1),
    "budget must be at least 0": lambda: jb.kl_inverse(0.1, -1),
    "draws and mgf_bound together": lambda: jb.risk_bound(0.1, 0.1, 10, draws=5),
    "covariance must be positive definite.*identity": lambda: jb.pac_bayes(X, Y, BETA, -np.eye(3)),
    "covariance must be positive definite.*ball": lambda: jb.pac_bayes(
        X, Y, BETA, jb.energy([[1, 0, 0]], 1)
    ),
    "covariance must be a scalar or": lambda: jb.pac_bayes(X, Y, BETA, np.ones(2)),
    "gamma weighs": lambda: jb.pac_bayes(X, Y, BETA, gamma=0.5),
    "Pass randomized=False": lambda: jb.pac_bayes(X, Y, BETA, iid_unlabeled=X),
    "at most row_norm = 1": lambda: covering(row_norm=1),
    "needs an ℓ2 ball": lambda: covering(jb.ball(2.0, q=1)),
    "add up to less than 1": lambda: jb.best_of([plain(0.6), plain(0.6)]),
    "the same thing": lambda: jb.best_of([plain(), plain(loss=jb.squared_loss(3.0))]),
    r"same thing.*\(ceiling 1\).*\(ceiling 10\)": lambda: jb.best_of(
        plain(loss=jb.absolute_loss(clip)) for clip in (1, 10)
    ),
    "one or more of Certificate": lambda: jb.best_of([0.1, 0.2]),
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_is_named(message):
    with pytest.raises((ValueError, TypeError), match=message):
        BAD_INPUT[message]()

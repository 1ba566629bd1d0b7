"""Slopes in a small constant of an oblique constraint, against differences in mpmath."""

import jax
import mpmath as mp
import numpy as np
import pytest

import jaxbounds as jb
from tests.risk import oracles

X, Y = (part[:20].astype(np.float32) for part in oracles.sample(0))
ROW, BETA = np.float32([[3, -3, 0]]), np.float32([0.5, 0.5, 0.25])
KINDS = {
    "factor": lambda c: jb.energy(ROW, c),
    "matrix": lambda c: jb.ellipsoid(ROW.T @ ROW, c),
}


def exact(array):
    return mp.matrix(array.astype(float).tolist())


def penalty(c):
    return mp.eye(3) + exact(ROW.T @ ROW) / c


def gibbs_risk(c):
    A, beta = penalty(c) / 2, exact(BETA)
    rows = [exact(row) for row in X * Y[:, None]]
    q = sum(mp.ncdf(-(x.T * beta)[0] / mp.sqrt((x.T * A**-1 * x)[0])) for x in rows) / len(X)
    budget = ((beta.T * A * beta)[0] / 2 + mp.log(2 * mp.sqrt(len(X)) / 0.05)) / len(X)

    def excess(p):
        return q * mp.log(q / p) + (1 - q) * mp.log((1 - q) / (1 - p)) - budget

    return mp.findroot(excess, (q, 1 - mp.mpf(1e-9)), solver="anderson")


def last_ridge_weight(c):
    Z, H = exact(np.column_stack([X, np.ones(len(X))])), mp.eye(4)
    H[:3, :3] = penalty(c)
    return mp.lu_solve(Z.T * Z + H, Z.T * exact(Y))[2]


def slope_from_above(function, c):
    with mp.workdps(120):
        c, step = mp.mpf(c) + mp.mpf(1e-30), mp.mpf(1e-30)
        return float((function(c + step) - function(c)) / step)


@pytest.mark.parametrize("kind", KINDS)
def test_pac_bayes(kind):
    slope = jax.jit(
        jax.grad(lambda c: jb.pac_bayes(X, Y, BETA, jb.ball(1.0) & KINDS[kind](c)).risk)
    )
    for c in (1e-3, 1e-9, 0.0):
        assert slope(c) == pytest.approx(slope_from_above(gibbs_risk, c), rel=2e-3)
    assert np.isnan(slope(1e-15))


@pytest.mark.parametrize("kind", KINDS)
def test_ridge(kind):
    def weight(c):
        return jb.ridge(X, Y, jb.ball(1.0) & KINDS[kind](c), [1.0, 1.0]).beta[2]

    slope = jax.jit(jax.grad(weight))
    for c in (1e-3, 1e-9, 1e-13):
        assert slope(c) == pytest.approx(slope_from_above(last_ridge_weight, c), rel=1e-4)
    assert np.isnan(slope(1e-30))


def test_a_sample_of_zeros_has_slope_0_in_a_large_radius():
    assert jax.grad(lambda radius: jb.trace_bound(0 * X, jb.ball(radius), [1.0]))(1e9) == 0


def test_the_trace_at_a_given_gamma_keeps_its_slope_below_the_matrix_s_rounding():
    def trace(c):
        return 2 * sum((exact(X) * penalty(c) ** -1 * exact(X).T)[i, i] for i in range(len(X)))

    slope = jax.jit(
        jax.grad(lambda c: jb.trace_objective(X, jb.ball(1.0) & KINDS["matrix"](c), 0.5))
    )
    for c in (1e-6, 1e-13, 1e-20, 0.0):
        np.testing.assert_allclose(slope(c), slope_from_above(trace, c), rtol=1e-2)


def test_the_trace_bound_of_a_class_that_shrinks_to_0_grows_with_the_radius():
    def bound(radius):
        return jb.trace_bound(X, jb.ball(1.0) & jb.norm_constraint(np.eye(3), radius), 0.5)

    assert jax.grad(bound)(0.0) == pytest.approx(2**0.5 * np.linalg.norm(X) / len(X), rel=1e-3)


def test_the_trace_at_a_given_gamma_under_few_rows_of_many_features():
    rows, M = np.split(np.random.default_rng(0).normal(size=(23, 140)).astype(np.float32), [20])

    @jax.jit
    @jax.grad
    def slope(c):
        return jb.trace_objective(rows, jb.ball(1.0) & jb.energy(M, c), 0.5)

    expected = 2 * np.square(rows @ np.linalg.pinv(M.astype(float))).sum()
    np.testing.assert_allclose([slope(c) for c in (1e-6, 1e-20, 0.0)], expected, rtol=1e-4)

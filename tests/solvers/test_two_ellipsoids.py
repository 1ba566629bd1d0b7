import jax
import numpy as np
import pytest

import jaxbounds as jb
from tests import oracles


def symmetric(rng):
    return oracles.outer(*rng.normal(size=(2, 4))) + oracles.outer(*rng.normal(size=(2, 4)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["one", "semidefinite", "indefinite"])
def test_matches_clarabel(kind, dtype):
    rng = np.random.default_rng(0)
    for _ in range(4):
        first, second = (M.T @ M for M in (rng.normal(size=(6, 4)), rng.normal(size=(2, 4))))
        second = 30 * symmetric(rng) if kind == "indefinite" else 5 * second
        matrices, V = dtype([first] if kind == "one" else [first, second]), rng.normal(size=(4, 4))
        with jax.enable_x64(dtype is np.float64):
            F = jb.ellipsoid(matrices[0])
            if kind != "one":
                F &= (jb.quadratic if kind == "indefinite" else jb.ellipsoid)(matrices[1])
            result = jax.device_get(jb.support(F, dtype(V)))
        truth = np.array([oracles.least_root(v, matrices.astype(float)) for v in dtype(V)])
        assert result.converged.all()
        assert (result.lower <= truth * (1 + 1e-7)).all()
        assert (truth * (1 - 1e-7) <= result.upper).all()
        assert np.einsum("di,kij,dj->dk", result.beta, matrices, result.beta).max() <= 1 + 1e-6


def test_the_optimum_at_a_pole_has_a_part_along_the_null_vector(x64):
    F = jb.ball(1.0) & jb.quadratic(np.diag([4.0, -4.0]))
    result = jb.support(F, [1.0, 0.0])
    np.testing.assert_allclose([result.lower, result.upper], np.sqrt(5 / 8), rtol=1e-9)
    np.testing.assert_allclose(np.abs(result.beta), np.sqrt([5 / 8, 3 / 8]), rtol=1e-7)


def test_beta_meets_an_indefinite_constraint_that_the_upper_value_leaves_out():
    V, A = np.array([[1.0, 0.0], [0.0, 1.0]]), np.diag([4.0, -4.0])
    at_zero = jb.support(jb.ball(1.0) & jb.quadratic(A, 0.0), V)
    np.testing.assert_allclose([at_zero.lower, at_zero.upper], [[0, 1], [1, 1]], rtol=1e-4)
    assert at_zero.converged.tolist() == [False, True]
    assert jb.support(jb.ball(1.0) & jb.quadratic(A, -1.0), V).lower[0] == -np.inf


def test_a_direction_of_zero_and_a_bad_direction_leave_the_others_alone():
    def upper(V):
        return jb.support(jb.ball(2.0) & jb.energy([[1.0, 0.0]], 1.0), V).upper

    V = np.array([[0.0, 0.0], [np.nan, 1.0], [0.0, 1.0]], np.float32)
    values, pullback = jax.vjp(upper, V)
    np.testing.assert_allclose(values, [0, np.nan, 2], rtol=1e-5)
    np.testing.assert_allclose(
        pullback(np.ones(3, np.float32))[0][::2], [[0, 0], [0, 2]], atol=1e-4
    )

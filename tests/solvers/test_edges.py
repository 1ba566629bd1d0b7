"""Classes that are thin, barely empty or unbounded, whose values are known by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds._solvers.ellipsoids import diagonal
from jaxbounds._verified.feasible import feasible_points
from jaxbounds._verified.inequalities import Inequality
from tests.device.pretending import TPU, pretending
from tests.solvers.exact import rational

KEY = jax.random.key(0)


@pytest.mark.usefixtures("x64")
@pytest.mark.slow
def test_a_long_row_does_not_excuse_a_short_one():
    M = np.eye(2, 140) * [[1e15], [1.0]]
    result = jb.support(jb.ball(1.0) & jb.norm_constraint(M, 0.01), M[1])
    assert result.lower <= 0.01 <= result.upper
    for small in (1e-16, 1e-20):
        F = jb.ball(1.0) & jb.ellipsoid(np.diag([1, small]), 0.0) & jb.halfspaces([[1.0, 0]], 5.0)
        result = jb.support(F, [0.0, 1.0])
        assert result.lower <= 0 <= result.upper


@pytest.mark.usefixtures("x64")
def test_slack_for_a_cast_never_shortens_the_way_to_the_anchor():
    first_is_smaller = Inequality(None, jnp.array([[-1.0, 1.0]]), jnp.zeros(1), 2, False)
    B = jnp.array([[1e-9, 0.0], [1.0, 1 + 1e-9]])
    points = feasible_points([first_is_smaller], B, np.dtype(np.float32))
    first, second = rational(points.beta[0])
    assert points.found[0] and first <= second


@pytest.mark.usefixtures("x64")
def test_an_open_gap_is_not_converged():
    F = jb.ball(1e4) & jb.ellipsoid(np.diag([1, -1e-7]), 0.0)
    result = jb.support(F, np.eye(2)[0])
    assert result.converged.dtype == bool
    assert result.upper >= 3.162 and result.converged == (result.lower > 3.1)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("gap", [1e-9, 1e-14, 1e-20])
def test_a_barely_empty_class_is_refused(gap):
    F = jb.halfspaces([[1.0, 0], [-1, 0], [0, 1], [0, -1]], [0, -gap, 1, 1])
    with pytest.raises(ValueError, match="F is empty"):
        jb.support(F, [0.0, 1.0])


@pytest.mark.slow
def test_an_unbounded_indefinite_class_has_an_infinite_complexity():
    X = np.random.default_rng(0).normal(size=(3000, 2)).astype(np.float32)
    result = jb.rademacher_complexity(KEY, X, jb.quadratic(np.diag([1.0, -1.0])))
    assert result.mean == result.upper == np.inf


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("p", [2, 140])
def test_the_slope_at_an_equality_is_in_the_units_of_its_rows(p):
    def upper(c):
        F = jb.ball(1.0) & jb.norm_constraint(10 * np.eye(1, p), c)
        return jb.support(F, np.eye(2, p).sum(0)).upper

    np.testing.assert_allclose(jax.grad(upper)(0.0), 0.1, rtol=0.02)


def test_a_point_that_is_cut_back_has_no_derivative():
    F = jb.ball(1.0) & jb.quadratic(np.diag([1, -0.5]), 0.0)
    slope = jax.jit(jax.jacfwd(lambda t: jb.support(F, jnp.stack([t, 1.0])).beta[0]))
    assert np.isnan(slope(1.0))
    np.testing.assert_allclose(slope(0.1), 1.01**-1.5, rtol=1e-4)


def test_a_tpu_pays_for_sums_of_other_rows_and_has_a_gradient(monkeypatch):
    def halved(options, work, sound=diagonal.iterate):
        directions, integers = work
        return sound(options, (directions, integers // 2))

    def mean(X):
        return jb.rademacher_complexity(KEY, X, jb.ball(1.0)).mean

    monkeypatch.setattr(diagonal, "iterate", halved)
    with pretending(TPU):
        value, slope = jax.value_and_grad(mean)(np.ones((1, 1), np.float32))
        assert value >= 1 and slope > 0


@pytest.mark.parametrize("shape", [(2, 2), (2, 200)], ids=["diagonal", "span"])
@pytest.mark.parametrize("others", [0, 1], ids=["exact", "general"])
def test_an_equality_of_zeros_leaves_the_ball(shape, others):
    F = jb.ball(2.0) & jb.energy(np.zeros(shape), 0.0)
    F = F & jb.ball(3.0) if others else F
    result = jb.support(F, np.pad([3.0, 4.0], (0, shape[1] - 2)))
    assert 9.98 <= result.lower <= 10 <= result.upper <= 10.02
